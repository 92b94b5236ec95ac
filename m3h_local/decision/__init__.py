"""From the heads' logits to probabilities and labels."""
