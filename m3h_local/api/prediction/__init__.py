"""Takes memes through the stages to a classifier, and makes predictions of its scores."""
