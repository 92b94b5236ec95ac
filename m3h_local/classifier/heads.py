"""What a classifier asks of each head, and of whatever trains one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from m3h_local.classifier.training_set import TrainingSet
from m3h_local.errors import RowError
from m3h_local.records import Floats
from m3h_local.stages.features.blocks import Features


class Head(Protocol):
    def logits(self, features: Features) -> Iterable[Floats | RowError]:
        """For each meme, a logit for each label, or why it has none."""


SomeHead = TypeVar("SomeHead", bound=Head, covariant=True)


@dataclass(frozen=True)
class Fitted(Generic[SomeHead]):
    head: SomeHead
    # For a meme's text alone, if the rows had such views. It may be the same head.
    text_head: SomeHead | None
    # For each validation row, from a head that had not learnt that row.
    validation_logits: Floats
    # The same for each training row, and calibrated, if the learner can give them.
    training_logits: Floats | None = None
    # For a head with a prior: taking this off its logits makes it divide the labels as the definitions do.
    prior_bias: Floats | None = None


class Learner(Protocol[SomeHead]):
    def fit(self, rows: TrainingSet) -> Fitted[SomeHead]: ...
