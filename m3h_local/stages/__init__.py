"""The cached steps between an image and the classifier."""
