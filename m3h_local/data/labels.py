"""Reads label cells, and sorts rows into those that can be trained or scored on and those left out."""

import ast
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from m3h_local.data.tables.cells import as_code, as_text, is_missing, mark_of
from m3h_local.data.tables.labelling_tools import choices
from m3h_local.errors import M3HError, suggestion
from m3h_local.notices import count, log, some
from m3h_local.records import SOUGHT, LeftOutRow, Meme
from m3h_local.tasks import NO_LABEL, Task

# Bounded, or an unclosed quotation mark in a long cell would take minutes.
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.){0,200}+'|"(?:[^"\\]|\\.){0,200}+\"""")
_SEPARATORS = re.compile(r"[;|,#\n\t]")
# These are as often part of a misspelt name, so they separate only names that the task knows.
_LOOSE_SEPARATORS = re.compile(r"[/+& ]")
MOST_PARTS_IN_A_NAME = 12


@dataclass
class LeftOut:
    by_reason: dict[str, list[Meme]] = field(default_factory=lambda: defaultdict(list))
    _sought: dict[Meme, str] = field(default_factory=dict)

    def add(self, reason: str, meme: Meme) -> None:
        reason, _, sought = reason.partition(SOUGHT)
        self.by_reason[reason].append(meme)
        if sought:
            self._sought[meme] = sought

    def keep_usable(
        self, memes: Iterable[Meme], fault: Callable[[Meme], str] = lambda meme: meme.error
    ) -> list[Meme]:
        usable = []
        for meme in memes:
            if reason := fault(meme):
                self.add(reason, meme)
            else:
                usable.append(meme)
        return usable

    @property
    def counts(self) -> dict[str, int]:
        return {reason: len(memes) for reason, memes in self.by_reason.items()}

    @property
    def rows(self) -> list[LeftOutRow]:
        return [LeftOutRow(m.id, m.place, reason) for reason, memes in self.by_reason.items() for m in memes]

    def announce(self) -> None:
        for reason, memes in self.by_reason.items():
            names = [
                meme.reference
                + (f" as '{own}'" if (own := self._sought.get(meme, meme.id)) != meme.id else "")
                for meme in memes
            ]
            log.warning(f"Left out {count(len(memes), 'row')}, {reason}: {some(names)}.")


def split_label_cell(cell: object, task: Task) -> tuple[str, ...]:
    """The spellings in a list, a Python-style list, separated text, or an answer from Label Studio."""
    if isinstance(cell, str) and re.match(r"""\s*\[?\s*\{\s*["'](choices|taxonomy)["']""", cell):
        with suppress(SyntaxError, ValueError, RecursionError):
            cell = json.loads(cell) if '"' in cell[:8] else ast.literal_eval(cell.strip())
    cell = choices(cell)
    if isinstance(cell, list | tuple):
        return tuple(name for item in cell for name in split_label_cell(item, task))
    if not (text := as_text(cell)):
        return ()
    if task.canonical(text):
        return (text,)
    if task.canonical(as_code(text)) and not task.canonical(text.partition(",")[2]):
        return (as_code(text),)
    # Quoted items first: numpy prints its lists without commas.
    if text[0] in "[({" and (quoted := _QUOTED.findall(text)):
        try:
            return split_label_cell([ast.literal_eval(item) for item in quoted], task)
        except (SyntaxError, ValueError):
            return (text,)
    names: list[str] = []
    for name in () if _is_unlabelled(text, task) else _names_in(text.strip("[]"), _SEPARATORS, task):
        parts = [name] if task.canonical(name) else list(_names_in(name, _LOOSE_SEPARATORS, task))
        names += parts if parts and all(map(task.canonical, parts)) else [name]
    return tuple(name for name in names if not _is_unlabelled(name, task))


def _is_unlabelled(text: str, task: Task) -> bool:
    return is_missing(text) and not task.named(text)


def _names_in(text: str, separators: re.Pattern[str], task: Task) -> Iterator[str]:
    """The parts between separators, except that the longest name that the task knows is kept whole."""
    cuts, at = [-1, *(found.start() for found in separators.finditer(text)), len(text)], 0
    while ends := cuts[at + 1 : at + 1 + MOST_PARTS_IN_A_NAME]:
        spans = [text[cuts[at] + 1 : end].strip() for end in ends]
        longest = max((n for n, span in enumerate(spans) if task.canonical(span)), default=0)
        if name := spans[longest]:
            yield name if task.canonical(name) else as_code(name)
        at += longest + 1


def is_marked(cell: object, where: str) -> bool:
    mark = False if is_missing(cell) else mark_of(cell)
    if mark is None:
        raise M3HError(f"{where}: expected 0 or 1 in a label's column, but found '{cell}'. Correct the cell.")
    return mark


def resolve_labels(memes: Sequence[Meme], task: Task, origin: str, left_out: LeftOut) -> list[Meme]:
    """The memes with a label of the task or with `none`, spelled its way. An unknown label is an error."""
    labelled = []
    for meme in memes:
        names = {known_label(spelling, meme, task, origin) for spelling in meme.labels}
        labels = tuple(label for label in task.labels if label in names)
        if len(labels) > 1 and not task.multi_label:
            raise M3HError(
                f"{origin}, {meme.place}: the task '{task.name}' takes one label, but found "
                f"{', '.join(labels)}. Keep one, or use a task with multi_label = true."
            )
        if not labels and NO_LABEL in names and not task.canonical(NO_LABEL):
            labels = (NO_LABEL,)
        if labels:
            labelled.append(replace(meme, labels=labels))
        elif names:
            left_out.add(f"ignored label {', '.join(sorted(names))}", meme)
        else:
            left_out.add(meme.rejection or "no label", meme)
    return labelled


def label_counts(memes: Iterable[Meme], task: Task) -> dict[str, int]:
    counts = Counter(label for meme in memes for label in meme.labels)
    return {label: counts[label] for label in task.labels}


def known_label(spelling: str, meme: Meme, task: Task, origin: str) -> str:
    if name := task.named(spelling):
        return name
    advice = "Correct it, or use a task file that lists it under labels or ignore."
    if meme.review:
        advice = (
            f'If it was renamed or merged, add "{spelling[:80]}" = "NEW" under [aliases] in the task '
            "file. If it was split or dropped, repeat the `m3h label` command that made the file, which "
            "serves its memes again."
        )
    elif spelling.isdecimal():
        advice = f'Say what it stands for under [aliases] in a task file, as in {spelling[:9]} = "NAME".'
    raise M3HError(
        f"{origin}, {meme.place}: '{spelling[:80]}' is not a label of the task '{task.name}', which has "
        f"{', '.join(task.labels)}.{suggestion(spelling, task.labels)} "
        f"{advice}"
    )
