"""The head that needs no labelled meme."""
