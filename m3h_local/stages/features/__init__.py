"""Named blocks of features, and retrieval by them."""
