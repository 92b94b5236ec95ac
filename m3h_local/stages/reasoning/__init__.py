"""Three sections of reasoning about a meme: writing them, and parsing those that others wrote."""
