"""The heads, their training and the run that stores them."""
