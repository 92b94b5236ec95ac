"""Which GPUs the machine has, and whether torch can use them."""
