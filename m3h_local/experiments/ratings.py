"""Sums up what people made of the memes: their ratings of reasoning, or their labels."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from pydantic import ValidationError
from sklearn.metrics import cohen_kappa_score

from m3h_local.analysis.metrics import known_mean
from m3h_local.data.groups import by_id
from m3h_local.data.labels import known_label
from m3h_local.data.loaded import Source
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.errors import M3HError, describe_invalid
from m3h_local.notices import count, log, some
from m3h_local.records import Sections
from m3h_local.reports.rating_page import KIND, SavedRatings
from m3h_local.runtime.storage.manifests import check_version
from m3h_local.settings import load_settings
from m3h_local.tasks import Task, fold

Item = TypeVar("Item", bound=Hashable)
Value = TypeVar("Value")
SCALE = range(1, 6)
# It knows no label, so each counts as it is spelled.
ANY_LABELS = Task.model_construct(name="any", labels={})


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


@dataclass(frozen=True)
class LabellerPair:
    raters: tuple[str, str]
    # The memes that both labelled, and the mean over them of shared labels among all given.
    n: int
    iou: float
    # Cohen's; with several labels a meme, its mean over labels.
    kappa: float | None


@dataclass(frozen=True)
class LabelAgreement:
    raters: list[str]
    pairs: list[LabellerPair]
    # Means over pairs.
    iou: float
    kappa: float | None


def ratings(
    files: Sequence[str | Path],
    *,
    task: str | Path | Task | None = None,
    columns: Mapping[str, str] | None = None,
) -> Ratings | LabelAgreement:
    """Read files saved from a comparison's rating page, or two or more people's tables of labels.

    With a `task`, its aliases and one-column-a-label tables are understood, and other labels refused.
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
    labels = {str(path): _read_labels(Source(path, columns=columns or {}), known) for path in paths}
    if task is None:
        _notice_lone_labels(labels)
    return _label_agreement(labels)


def _notice_lone_labels(given: Mapping[str, Mapping[str, frozenset[str]]]) -> None:
    """With no task to check against, a slip of the keyboard would pass as a disagreement."""
    used = {name: frozenset().union(*own.values()) for name, own in given.items()}
    users = Counter(label for own in used.values() for label in own)
    for name, own in used.items():
        if len(used) > 1 and (lone := sorted(label for label in own if users[label] == 1)):
            log.warning(
                f"Only {name} uses {some(lone)}. If that is misspelt, correct it; --task checks labels."
            )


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
    for raters, one, other in _shared(given):
        gaps = [abs(a - b) for a, b in zip(one, other, strict=True)]
        kappa = _kappa(one, other, labels=list(SCALE), weights="quadratic")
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


def _read_labels(source: Source, task: Task) -> dict[str, frozenset[str]]:
    table = load(source, task, load_settings("cpu"), ids_suffice=True)
    table.require_ids()
    table.require_labels()
    if blank := sum(not meme.labels for meme in table.memes):
        log.warning(f"{table.name} has no label in {count(blank, 'row')}; those are not compared.")
    return {
        key: frozenset(
            known_label(name, meme, task, table.name) if task.labels else fold(name) for name in meme.labels
        )
        for key, meme in by_id(table.memes, table.name).items()
        if meme.labels
    }


def _label_agreement(given: Mapping[str, Mapping[str, frozenset[str]]]) -> LabelAgreement:
    is_multiple = any(len(labels) > 1 for own in given.values() for labels in own.values())
    pairs = []
    for raters, one, other in _shared(given):
        iou = fmean(len(a & b) / len(a | b) for a, b in zip(one, other, strict=True))
        if is_multiple:
            names = sorted(frozenset().union(*one, *other))
            kappa = known_mean(_kappa([n in a for a in one], [n in b for b in other]) for n in names)
        else:
            kappa = _kappa(list(map(min, one)), list(map(min, other)))
        pairs.append(LabellerPair(raters, len(one), iou, kappa))
    if not pairs:
        raise M3HError(
            "Agreement needs two tables that label some of the same ids. Give each person's table."
        )
    return LabelAgreement(list(given), pairs, fmean(p.iou for p in pairs), known_mean(p.kappa for p in pairs))


def _shared(
    given: Mapping[str, Mapping[Item, Value]],
) -> Iterator[tuple[tuple[str, str], list[Value], list[Value]]]:
    """For each two people with items in common, what each gave those."""
    for one, other in combinations(given, 2):
        if keys := [key for key in given[one] if key in given[other]]:
            yield (one, other), [given[one][key] for key in keys], [given[other][key] for key in keys]


def _kappa(one: Sequence[Hashable], other: Sequence[Hashable], **options: Any) -> float | None:
    return float(cohen_kappa_score(one, other, **options)) if len({*one, *other}) > 1 else None
