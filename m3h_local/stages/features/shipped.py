"""The default models' vectors for the captions and phrases that ship, which are most of a short job's work.

`scripts/embed_shipped.py` makes the file. Whatever it lacks is computed as any other text is.
"""

from functools import cache

from safetensors.numpy import load_file

from m3h_local.files import RESOURCES, digest
from m3h_local.records import VectorKey

FILE = RESOURCES / "vectors.safetensors"


def name_of(stage: str, version: int, key: VectorKey) -> bytes:
    return bytes.fromhex(digest([stage, version, *key]))


@cache
def vectors() -> dict[bytes, bytes]:
    """By name, each as `rounding` stores it."""
    arrays = load_file(FILE)
    return dict(zip(map(bytes, arrays["names"]), map(bytes, arrays["vectors"]), strict=True))
