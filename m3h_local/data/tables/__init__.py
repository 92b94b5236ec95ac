"""From a spreadsheet's cells to memes."""
