"""Features in, scores out."""
