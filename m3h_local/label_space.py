"""Which labels a classifier learns, which it scores, and which an average covers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from m3h_local.notices import count, some
from m3h_local.tasks import NO_LABEL, Task


@dataclass(frozen=True)
class LabelSpace:
    """A task's labels, and `none` after them where that is needed and no catch-all takes its place."""

    task: Task
    # Whether the heads have an output for it, and whether predictions have a score for it.
    learns_none: bool = False
    scores_none: bool = False

    @classmethod
    def of(cls, task: Task, label_sets: Iterable[Iterable[str]]) -> "LabelSpace":
        """For rows with these labels."""
        return cls.with_none(task) if any(NO_LABEL in labels for labels in label_sets) else cls(task)

    @classmethod
    def with_none(cls, task: Task) -> "LabelSpace":
        return cls(task, learns_none=not task.canonical(NO_LABEL)).gated()

    def gated(self) -> "LabelSpace":
        """Where a meme can have several labels, none is the empty set and has no score of its own."""
        return replace(self, scores_none=not (self.task.multi_label or self.task.canonical(NO_LABEL)))

    @cached_property
    def outputs(self) -> Task:
        """The heads' columns."""
        return self._plus_none if self.learns_none else self.task

    @cached_property
    def scored(self) -> Task:
        """The labels of a prediction."""
        return self._plus_none if self.scores_none else self.task

    @property
    def can_say_none(self) -> bool:
        return bool(self.scored.catch_all) or self.task.multi_label

    def averaged(self, label_sets: Iterable[Iterable[str]]) -> list[str]:
        """Macro-F1 covers the labels that some row has, so every system is scored on the same ones."""
        present = {label for labels in label_sets for label in labels}
        return [label for label in self.scored.labels if label in present]

    @property
    def _plus_none(self) -> Task:
        labels = self.task.labels | {NO_LABEL: "None of the other labels applies."}
        return Task.model_construct(None, **self.task.model_dump() | {"labels": labels})


def describe_average(averaged: Sequence[str], labels: Iterable[str]) -> str:
    lacking = [label for label in labels if label not in averaged]
    return f"averaged over {count(len(averaged), 'label')}" + f" (no row has {some(lacking)})" * bool(lacking)
