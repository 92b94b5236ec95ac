"""Keeps a vector in one byte a dimension, which is a quarter of its size in floats."""

import numpy as np

from m3h_local.records import Floats

LEVELS, SCALE_BYTES = 127, 4


def to_bytes(vector: Floats) -> bytes:
    """A few dimensions are far larger than the rest, so the square roots are rounded. The length is kept."""
    roots = np.sign(vector) * np.sqrt(np.abs(vector, dtype=np.float64))
    levels = np.round(LEVELS * roots / (np.abs(roots).max() or 1))
    scale = np.linalg.norm(vector.astype(np.float64)) / (np.linalg.norm(levels**2) or 1)
    return np.array(scale, "<f4").tobytes() + bytes(levels.astype(np.int8))


def from_bytes(stored: bytes) -> Floats:
    levels = np.frombuffer(stored, np.int8, offset=SCALE_BYTES).astype(np.float32)
    return np.asarray(levels * np.abs(levels) * np.frombuffer(stored, "<f4", count=1))
