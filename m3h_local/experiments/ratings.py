"""Sums up what people made of the memes: their ratings of reasoning, or their labels."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from pydantic import ValidationError

from m3h_local.analysis.agreement import cohen_kappa, paired
from m3h_local.analysis.metrics import known_mean
from m3h_local.data.task_files import load_task
from m3h_local.errors import M3HError, describe_invalid
from m3h_local.experiments.coders import read_codings
from m3h_local.experiments.label_agreement import LabelAgreement, label_agreement
from m3h_local.notices import count, log
from m3h_local.records import Sections
from m3h_local.reports.rating_page import KIND, SavedRatings
from m3h_local.runtime.storage.manifests import check_version
from m3h_local.tasks import Task

SCALE = range(1, 6)
# It knows no label, so each counts as it is spelled, and an empty list as `none`.
ANY_LABELS = Task.model_construct(name="any", labels={}, multi_label=True)


@dataclass(frozen=True)
class Distribution:
    n: int
    mean: float
    # How many gave 1, 2, 3, 4 and 5.
    counts: list[int]


@dataclass(frozen=True)
class RaterPair:
    raters: tuple[str, str]
    # The sections that both rated, and the shares on which they agree.
    n: int
    exact: float
    within_one: float
    # Cohen's, with quadratic weights. None where both gave one value throughout.
    kappa: float | None


@dataclass(frozen=True)
class Ratings:
    raters: list[str]
    # By source, then section.
    distributions: dict[str, dict[str, Distribution]]
    pairs: list[RaterPair]
    # The mean over pairs.
    kappa: float | None


def ratings(
    files: Sequence[str | Path],
    *,
    task: str | Path | Task | None = None,
    columns: Mapping[str, str] | None = None,
) -> Ratings | LabelAgreement:
    """Read files saved from a comparison's rating page, or coders' tables of labels and predictions.

    With a `task`, its aliases and one-column-a-label tables are understood, and its labels checked.
    """
    paths = list({Path(file).expanduser().resolve(): Path(file).expanduser() for file in files}.values())
    saved = {path: own for path in paths if (own := _read_saved(path))}
    if saved and len(saved) < len(paths):
        other = next(path for path in paths if path not in saved)
        raise M3HError(
            f"{other} holds no ratings, but other files do. Give ratings or label tables, not both."
        )
    if saved:
        return _sum_ratings(saved)
    known = ANY_LABELS if task is None else load_task(task)
    return label_agreement(read_codings(paths, known, columns or {}))


def _read_saved(path: Path) -> SavedRatings | None:
    if not path.exists():
        raise M3HError(f"{path} does not exist. Check the path.")
    try:
        content = json.loads(path.read_bytes()) if path.suffix.lower() == ".json" else {}
    except (ValueError, RecursionError):
        return None  # The table reader says what is wrong with it.
    if not isinstance(content, dict) or content.get("format") != KIND:
        return None
    check_version(content, SavedRatings, path)
    try:
        return SavedRatings.model_validate(content)
    except ValidationError as error:
        raise M3HError(
            f"{path} is damaged ({describe_invalid(error)}). Save it from the page again."
        ) from None


def _sum_ratings(saved: Mapping[Path, SavedRatings]) -> Ratings:
    given: dict[str, dict[tuple[str, str, str, str], int]] = {
        own.rater or str(path): {} for path, own in saved.items()
    }
    oldest_first = sorted(saved, key=lambda path: _age(path, saved[path]))
    latest = {(saved[path].rater, saved[path].draft or path): path for path in oldest_first}
    for path in oldest_first:
        if (newest := latest[(own := saved[path]).rater, own.draft or path]) != path:
            log.warning(f"{path} is not used, since {newest} is a later save of the same ratings.")
            continue
        rater = own.rater or str(path)
        items = {(own.comparison, item.id, item.source, item.section): item.rating for item in own.ratings}
        if again := len(items.keys() & given[rater].keys()):
            log.warning(f"{rater} rated {count(again, 'section')} twice; the ratings in {path} are kept.")
        given[rater].update(items.items())
    values: dict[tuple[str, str], list[int]] = defaultdict(list)
    for rated in given.values():
        for (_, _, source, section), rating in rated.items():
            values[source, section].append(rating)
    if not values:
        raise M3HError("The files hold no rating. Rate some sections in ratings.html, and save again.")
    distributions = {
        source: {
            name: _distribution(values[source, name]) for name in Sections._fields if (source, name) in values
        }
        for source in sorted({source for source, _ in values})
    }
    pairs = []
    for raters, one, other in paired(given):
        gaps = [abs(a - b) for a, b in zip(one, other, strict=True)]
        kappa = cohen_kappa(one, other, labels=list(SCALE), weights="quadratic")
        pairs.append(
            RaterPair(raters, len(gaps), fmean(g == 0 for g in gaps), fmean(g <= 1 for g in gaps), kappa)
        )
    return Ratings(list(given), distributions, pairs, known_mean(pair.kappa for pair in pairs))


def _age(path: Path, saved: SavedRatings) -> tuple[str, int, float]:
    """Version 1 holds no time. A browser numbers a later file of one name, as in `ratings (1).json`."""
    copy = re.search(r"\((\d+)\)$", path.stem)
    return saved.saved_at, int(copy[1]) if copy else 0, path.stat().st_mtime


def _distribution(values: Sequence[int]) -> Distribution:
    return Distribution(len(values), fmean(values), [values.count(rating) for rating in SCALE])
