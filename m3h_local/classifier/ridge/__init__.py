"""The head on frozen features."""
