"""Shows and clears what the stages have stored."""

import errno
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from m3h_local.errors import M3HError, suggestion
from m3h_local.notices import log
from m3h_local.runtime.storage.leases import alone
from m3h_local.settings import Settings, load_settings
from m3h_local.stages.features.picture import PhraseEncoder
from m3h_local.stages.features.registry import EXTRACTORS

_FEATURES = (*(kind.name for kind in EXTRACTORS), PhraseEncoder.name)
# `retrieval` is listed so that what an earlier release cached there can still be cleared.
_MAPPED = ("ocr", "reasoning", "answers", *_FEATURES, "reposts", "retrieval", "classification")
# Nothing else in the cache folder is ever deleted: --cache may name a folder that holds more.
STAGE_FILES = {
    **{stage: (f"{stage}/rows.sqlite*", f"{stage}/maps") for stage in _MAPPED},
    "teacher": ("teacher/rows.sqlite*",),
    "training": ("bart-fits", "bart-checkpoints", "distill-checkpoints"),
    "ablation": ("ablation/rows.sqlite*",),
    "images": ("images/" + "[0-9a-f]" * 64,),
}


def cache_sizes(*, settings: Settings | None = None) -> dict[str, int]:
    """The bytes that each stage takes."""
    cache = (settings or load_settings()).cache
    return {stage: sum(map(_size, _paths(cache, stage))) for stage in STAGE_FILES}


def clear_cache(stages: Sequence[str], *, settings: Settings | None = None) -> None:
    """Delete what the named stages have stored. Runs and prepared data do not depend on it.

    `all` stands for every stage but `teacher`, whose replies were paid for.
    """
    cache = (settings or load_settings()).cache
    stages = [stages] if isinstance(stages, str) else stages
    for stage in stages:
        if stage not in (*STAGE_FILES, "all"):
            raise M3HError(
                f"The cache has no stage '{stage}'.{suggestion(stage, STAGE_FILES)} "
                f"Use all, or one of {', '.join(STAGE_FILES)}."
            )
    if "all" in stages:
        if "teacher" not in stages and _paths(cache, "teacher"):
            log.warning(
                "The teacher's replies are kept, as they were paid for. Name `teacher` to clear them."
            )
        stages = [stage for stage in STAGE_FILES if stage != "teacher" or stage in stages]
    for stage in stages:
        with alone(cache, stage) as is_alone:
            if not is_alone:
                log.warning(f"The stage {stage} is kept, because a running command needs it. Clear it later.")
            for path in _paths(cache, stage) if is_alone else ():
                _remove(path, cache)


def _remove(path: Path, cache: Path) -> None:
    try:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    except OSError as error:
        # A running command may remove or add a file meanwhile.
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
            raise M3HError(
                f"The cache {cache} cannot be cleared: {error.strerror}. Check its permissions."
            ) from None


def _paths(cache: Path, stage: str) -> list[Path]:
    return [path for pattern in STAGE_FILES[stage] for path in cache.glob(pattern)]


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):  # A running command renames its drafts.
        return sum(map(_size, path.iterdir())) if path.is_dir() else path.stat().st_size
    return 0
