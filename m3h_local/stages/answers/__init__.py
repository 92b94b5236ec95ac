"""Asks the reasoner a yes-or-no question for each label."""
