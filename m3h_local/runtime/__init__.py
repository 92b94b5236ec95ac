"""The machine: its devices, ranks, models and disk."""
