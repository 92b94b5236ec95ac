"""Devices, ranks, and kernels for the CPU."""
