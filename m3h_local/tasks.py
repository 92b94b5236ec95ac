"""A task: the labels to choose among, and whether a meme can have several."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from operator import not_
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from m3h_local.errors import M3HError
from m3h_local.files import RESOURCES, read_rows, read_toml

BUILT_IN = ("anxiety", "depression")
# For a meme that has none of a task's labels. Both spellings are one thing, in any letter case.
NO_LABEL = "none"
NO_LABEL_SPELLINGS = (NO_LABEL, "none_of_these")
# What codebooks call a label that is defined by what it is not.
CATCH_ALL_NAMES = (
    "other",
    "others",
    "neither",
    "unrelated",
    "irrelevant",
    "off_topic",
    "miscellaneous",
    "misc",
)


def fold(name: str) -> str:
    """The form in which labels and headers are compared: case, spaces, hyphens and underscores aside."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip()).casefold()


class Task(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    multi_label: bool = False
    ignore: tuple[str, ...] = ()
    labels: dict[str, str] = Field(min_length=2)
    aliases: dict[str, str] = {}
    # By label, some captions that would have it.
    examples: dict[str, tuple[str, ...]] = {}
    # The labels that definitions should give only on a strong match.
    cautious: tuple[str, ...] = ()
    # By label, what the reasoner is asked in place of a question made from the definition.
    questions: dict[str, str] = Field(default={}, exclude_if=not_)

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        folded = [fold(name) for name in (*self.labels, *self.ignore, *self.aliases)]
        for name in folded:
            if not name or folded.count(name) > 1:
                raise ValueError(f"'{name}' is blank or occurs twice among labels, ignore and aliases")
        for alias, label in self.aliases.items():
            if label not in self.labels and label not in self.ignore:
                raise ValueError(f"the alias '{alias}' points to '{label}', which is not a label")
        for label in (*(own for own in self.examples if fold(own) not in NO_LABEL_SPELLINGS), *self.cautious):
            if label not in self.labels:
                raise ValueError(f"'{label}', under examples or cautious, is not a label")
        for label, captions in self.examples.items():
            if not all(map(str.strip, captions)):
                raise ValueError(f"an example of '{label}' is blank")
        for label, question in self.questions.items():
            if label not in self.defined_labels:
                cause = "is given when no other applies" if label in self.labels else "is not a label"
                raise ValueError(f"'{label}', under questions, {cause}")
            if list(self.questions.values()).count(question) > 1:
                raise ValueError(f"the question of '{label}' is also another label's")
            if not question.strip():
                raise ValueError(f"the question of '{label}' is blank")
        return self

    @cached_property
    def _spellings(self) -> dict[str, str]:
        names = {name: name for name in (*self.labels, *self.ignore)} | self.aliases
        folded = {fold(spelling): name for spelling, name in names.items()}
        none = next((folded[own] for own in NO_LABEL_SPELLINGS if own in folded), self._other)
        return (dict.fromkeys(NO_LABEL_SPELLINGS, none) if none else {}) | folded

    @property
    def _other(self) -> str | None:
        return next((label for label in self.labels if fold(label) in CATCH_ALL_NAMES), None)

    @property
    def catch_all(self) -> str | None:
        """Its label for the memes that match no definition: `none`, or one such as `other` in its place."""
        return name if (name := self.canonical(NO_LABEL)) in self.labels else self._other

    @property
    def defined_labels(self) -> dict[str, str]:
        return {label: definition for label, definition in self.labels.items() if label != self.catch_all}

    def canonical(self, spelling: str) -> str | None:
        """The label, or ignored label, that a user's spelling stands for."""
        return self._spellings.get(fold(spelling))

    def named(self, spelling: str) -> str | None:
        """The same, or `none`, which may be written under any task."""
        return self.canonical(spelling) or (NO_LABEL if fold(spelling) in NO_LABEL_SPELLINGS else None)

    def indicators(self, label_sets: Iterable[Sequence[str]]) -> NDArray[np.bool_]:
        rows = [[name in labels for name in self.labels] for labels in label_sets]
        return np.array(rows, dtype=bool).reshape(-1, len(self.labels))


@cache
def built_in_task(name: str) -> Task:
    return Task.model_validate(read_toml(RESOURCES / "tasks" / f"{name}.toml"))


def has_starter(task: Task) -> bool:
    return task.name in BUILT_IN and task.labels.keys() - {NO_LABEL} == built_in_task(task.name).labels.keys()


def starter_table(task: Task) -> Path:
    if not has_starter(task):
        raise M3HError(
            f"Only {' and '.join(BUILT_IN)} have starter examples. For '{task.name}', train on memes that "
            "you have labelled, or pass --task to `m3h predict`, which needs none."
        )
    return RESOURCES / "starter" / f"{task.name}.jsonl"


def background_table() -> Path:
    """Invented captions on other subjects. Like the starter, they are model-written."""
    return RESOURCES / "starter" / "background.jsonl"


@cache
def unrelated_captions() -> tuple[str, ...]:
    """The background, and harmless captions that sound like a symptom's. Those would blunt a gate."""
    tables = background_table(), RESOURCES / "starter" / "everyday.jsonl"
    return tuple(row["ocr_text"] for table in tables for row in read_rows(table))
