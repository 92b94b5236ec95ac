"""BART with LoRA, which reads a meme beside its nearest labelled examples."""
