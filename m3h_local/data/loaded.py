"""Data as a user names it, and the memes that come of reading it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from PIL import Image

from m3h_local.errors import M3HError
from m3h_local.notices import count
from m3h_local.records import PREDICTED, UNSETTLED, Meme
from m3h_local.tasks import Task

if TYPE_CHECKING:
    from datasets import Dataset
    from pandas import DataFrame
else:  # They are slow to import, and `typing.get_type_hints` must still find the names.
    Dataset, DataFrame = type("Dataset", (), {}), type("DataFrame", (), {})

Picture: TypeAlias = str | Path | Image.Image
Data: TypeAlias = Picture | Sequence[Picture] | Sequence[Mapping[str, Any]] | Dataset | DataFrame


@dataclass(frozen=True)
class Source:
    """Data, with options for reading it. `columns` maps a field to the column that holds it."""

    data: Data
    images: str | Path | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    limit: int | None = None
    sample: int | None = None


@dataclass(frozen=True)
class Loaded:
    name: str
    memes: list[Meme]
    # Why there are no labels, for the commands that need them.
    unlabelled: M3HError | None = None
    labels_from_folders: bool = False
    # Why its ids are only row numbers, by which no table should be joined.
    unnamed: M3HError | None = None

    def require_ids(self) -> None:
        if self.unnamed:
            raise self.unnamed

    def require_labels(self) -> None:
        if self.unlabelled:
            raise self.unlabelled

    def require_true_labels(self) -> None:
        """A run agrees with its own predictions, whatever they are worth."""
        self.require_labels()
        if unsettled := sum(meme.review == UNSETTLED for meme in self.memes):
            raise M3HError(
                f"{self.name} has {count(unsettled, 'disagreement')} still to settle, and without those "
                "it holds only the easy memes. Repeat `m3h label --settle`."
            )
        if any(meme.review == PREDICTED for meme in self.memes):
            raise M3HError(
                f"{self.name} holds predictions, which cannot stand for true labels. Draw a sample with "
                "`m3h label --blind`. If a person has checked every row, pass --column labels=labels."
            )

    def is_labelled(self, task: Task) -> bool:
        """Subfolders of a scrape name its origin, not its labels."""
        names = {name for meme in self.memes for name in meme.labels}
        if self.labels_from_folders:
            return any(map(task.named, names))
        return bool(names) or any(meme.rejection for meme in self.memes)
