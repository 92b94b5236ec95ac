"""Takes a meme from its picture to its text, reasoning and features."""
