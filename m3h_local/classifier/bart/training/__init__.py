"""The training loop, in one process or under DeepSpeed."""
