"""The classifiers that a run blends, and the table that they learn from."""
