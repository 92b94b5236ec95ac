"""Reading and writing memes: tables, images, labels, groups and splits."""
