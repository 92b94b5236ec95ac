"""The vision-language model, and the two ways of decoding its answers."""
