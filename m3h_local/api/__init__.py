"""One module for each operation of the public API."""
