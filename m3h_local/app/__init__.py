"""The page on which a person labels memes, and the server behind it."""
