"""From tables to the rows that a classifier is fitted to."""
