"""Numbers from labels, with no model and no HTML."""
