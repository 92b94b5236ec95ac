"""Reads which labels each coder gave to each meme, from people's tables and from predictions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path

from m3h_local.data.exports import PREDICTION_MARK
from m3h_local.data.labels import LeftOut, known_label, split_label_cell
from m3h_local.data.loaded import Source
from m3h_local.data.predictions import parse_predictions, read_predictions_table
from m3h_local.data.sources import load, with_image_hashes
from m3h_local.data.table_reader import TableReader
from m3h_local.data.tables.cells import Table, as_text
from m3h_local.errors import M3HError
from m3h_local.notices import log, some
from m3h_local.records import PREDICTED, Meme
from m3h_local.settings import load_settings
from m3h_local.tasks import NO_LABEL, Task, fold

Answer = frozenset[str]
# By coder, and then by a meme's id and its picture's hash.
Answers = dict[str, dict[tuple[str, str], Answer]]
# Two swapped letters in a word of four.
MISSPELT = 0.75
_NAME_CODERS = "If one table holds several coders, name their column with --column coder=NAME."


@dataclass
class Codings:
    answers: Answers = field(default_factory=dict)
    classifiers: list[str] = field(default_factory=list)
    # A settled file repeats its coders' answers, so it is no further person.
    settled: list[str] = field(default_factory=list)
    left_out: LeftOut = field(default_factory=LeftOut)


def read_codings(paths: Sequence[Path], task: Task, columns: Mapping[str, str]) -> Codings:
    """A task that has no labels takes each as it is spelled."""
    codings, settings = Codings(), load_settings("cpu")
    reader = TableReader(Source([], columns=columns), task, settings, with_labels=True, ids_suffice=True)
    tables = {path: reader.table(path) for path in paths if not path.is_dir()}
    predicted = [path for path, table in tables.items() if _holds_predictions(table)]
    if "labels" in columns and len(predicted) == len(paths):
        predicted = []  # The flag can only be meant for these, so people have filled them in.
    memes: dict[Path, list[Meme]] = {}
    for path in (path for path in paths if path not in predicted):
        if table := tables.get(path):
            is_ours = "format_version" in table.columns
            loaded = (replace(reader, source=Source(path)) if is_ours else reader).memes(table, path.parent)
            codings.settled += [str(path)] * (is_ours and "coders" in table.columns)
        else:
            loaded = load(Source(path, columns=columns), task, settings, ids_suffice=True, with_hashes=False)
        loaded.require_ids()
        loaded.require_labels()
        names = set() if str(path) in codings.settled else {meme.coder for meme in loaded.memes} - {""}
        usual = min(names) if len(names) == 1 else str(path)
        # A hash that the row holds says what its coder saw, whatever lies at that path now.
        hashed = with_image_hashes([replace(m, image=None) if m.image_hash else m for m in loaded.memes])
        memes[path] = [replace(m, coder=m.coder if m.coder in names else usual) for m in hashed]
    coded = {meme.id for own in memes.values() for meme in own}
    for path in predicted:
        memes[path] = [meme for meme in _predicted_memes(path, task) if meme.id in coded or not coded]
    codings.classifiers = list(map(str, predicted))
    codings.answers = _by_coder(list(_answered(memes, task, codings.left_out)))
    codings.left_out.announce()
    if not task.labels:
        _notice_lone_labels(codings)
    return codings


def _holds_predictions(table: Table) -> bool:
    """We write a post's label as `post.label`, so a person has added any `label` column."""
    names = set(map(fold, table.columns))
    return {PREDICTION_MARK, "labels"} <= names and "label" not in names


def _predicted_memes(path: Path, task: Task) -> Iterator[Meme]:
    for row in parse_predictions(read_predictions_table(path, ()), None)[0]:
        meme = Meme(as_text(row.id), image_hash=row.image_hash or "", review=PREDICTED, coder=str(path))
        if row.status != "ok":
            yield replace(meme, rejection="the prediction failed")
        elif row.training_labels:
            yield replace(meme, rejection="the classifier was trained on the meme, which would flatter it")
        else:
            yield replace(meme, labels=split_label_cell(row.labels, task) or (NO_LABEL,))


def _answered(memes: Mapping[Path, Sequence[Meme]], task: Task, left_out: LeftOut) -> Iterator[Meme]:
    """The rows that hold an answer, with each label spelled in one way."""
    spellings: dict[str, str] = {}
    for path, meme in ((path, meme) for path, own in memes.items() for meme in own):
        names = {task.named(name) or spellings.setdefault(fold(name), name) for name in meme.labels}
        lost = sorted(name for name in names if task.labels and not task.named(name))
        for name in lost:
            if not meme.review and _looks_misspelt(name, task):  # Our own files are not typed.
                known_label(name, meme, task, str(path))
        labels = sorted(names - {*task.ignore})
        if labels and not lost:
            labels = [name for name in labels if name != NO_LABEL] or labels
            yield replace(meme, labels=tuple(labels), place=f"{path}, {meme.place}".removesuffix(", "))
        elif names:
            cause = f"'{task.name}' has no label {some(lost)}" if lost else f"ignored label {min(names)}"
            left_out.add(f"{cause} (in {path})", meme)
        else:
            left_out.add(f"{meme.rejection or 'no label'} (in {path})", meme)


def _looks_misspelt(name: str, task: Task) -> bool:
    """A name that several labels hold is that of a label that was split."""
    labels = list(map(fold, task.labels))
    was_split = sum(fold(name) in label for label in labels) > 1
    return name.isdecimal() or bool(get_close_matches(fold(name), labels, cutoff=MISSPELT) and not was_split)


def _by_coder(memes: Sequence[Meme]) -> Answers:
    pictures = defaultdict[str, set[str]](set)
    for meme in memes:
        pictures[meme.id] |= {meme.image_hash} - {""}
    if shared := [key for key, hashes in pictures.items() if len(hashes) > 1]:
        log.warning(f"The ids {some(shared)} each name several pictures, which count as different memes.")
    rows = defaultdict[str, dict[tuple[str, str], Meme]](dict)
    for meme in memes:
        key = meme.id, meme.image_hash if len(pictures[meme.id]) > 1 else ""
        if (first := rows[meme.coder].setdefault(key, meme)).labels != meme.labels:
            raise M3HError(
                f"{meme.coder} gives the meme '{meme.id}' two answers: {some(first.labels)} ({first.place}) "
                f"and {some(meme.labels)} ({meme.place}). Keep one. {_NAME_CODERS}"
            )
    if max(Counter(key for own in rows.values() for key in own).values(), default=0) < 2:
        raise M3HError(
            "Agreement needs two tables, or two coders, that label some of the same ids. "
            f"Give each person's table. {_NAME_CODERS}"
        )
    return {coder: {key: frozenset(meme.labels) for key, meme in own.items()} for coder, own in rows.items()}


def _notice_lone_labels(codings: Codings) -> None:
    """With no task to check against, a slip of the keyboard would pass as a disagreement."""
    used = {name: frozenset().union(*own.values()) for name, own in codings.answers.items()}
    users = Counter(label for own in used.values() for label in own)
    for name, own in used.items():
        if name not in codings.classifiers and (lone := sorted(label for label in own if users[label] == 1)):
            log.warning(
                f"Only {name} uses {some(lone)}. If that is misspelt, correct it; --task checks labels."
            )
