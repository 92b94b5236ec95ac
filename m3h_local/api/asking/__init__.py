"""Decides what the reasoner is asked about which memes, and what its answers are worth."""
