"""Counts a command's results, so that each stage gets one line however often it is consulted."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from m3h_local.notices import count, log

# By stage and by whether they were computed, eight bytes of each key.
_keys: ContextVar[dict[str, dict[bool, bytearray]] | None] = ContextVar("keys", default=None)


def note(stage: str, keys: Collection[str], *, computed: bool) -> None:
    if keys and (noted := _keys.get()) is not None:
        noted[stage][computed] += bytes.fromhex("".join(key[:16] for key in keys))


@contextmanager
def tallied() -> Iterator[None]:
    noted = defaultdict[str, dict[bool, bytearray]](lambda: defaultdict(bytearray))
    token = _keys.set(noted)
    try:
        yield
    finally:
        _keys.reset(token)
    for stage, keys in noted.items():
        new, old = (np.unique(np.frombuffer(keys[computed], np.uint64)) for computed in (True, False))
        served = len(np.setdiff1d(old, new))
        log.info(f"{stage}: {count(len(new), 'result')} computed, and {served:,} from the cache.")
