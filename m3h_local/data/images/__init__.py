"""Finding, decoding and resizing pictures."""
