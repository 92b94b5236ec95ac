"""The cached function of a reasoner in this process, which records how long each meme took."""

import time
from collections.abc import Callable, Mapping, Sequence

from m3h_local.records import Meme, Sections
from m3h_local.stages.cache.function import CachedFunction, Earlier
from m3h_local.stages.cache.row_store import Result


def timed_reasoning(
    identity: Mapping[str, object],
    earlier: Sequence[Earlier],
    batch_size: int,
    content: Callable[[Meme], object],
    load: Callable[[], object],
    reason: Callable[[Sequence[Meme]], Sequence[Sections]],
) -> CachedFunction[Meme]:
    def compute(memes: Sequence[Meme]) -> list[Result]:
        load()
        start = time.monotonic()
        written = reason(memes)
        seconds = f"{(time.monotonic() - start) / len(memes):.4g}"
        return [{**sections._asdict(), "seconds": seconds} for sections in written]

    columns = dict.fromkeys((*Sections._fields, "seconds"), "string")
    return CachedFunction("reasoning", 1, identity, columns, batch_size, content, compute, earlier)
