"""The paper's experiments, built from the same parts as `train` and `predict`."""
