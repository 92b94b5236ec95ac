"""Fits one kernel ridge head to the views as they were given, and another to the text alone."""

import numpy as np

from m3h_local.features.retrieval import VOTES
from m3h_local.heads.linear.kernel_ridge import KernelRidgeHead
from m3h_local.heads.protocol import Fitted
from m3h_local.heads.training_set import TrainingSet
from m3h_local.runtime.distributed import ALONE, Ranks
from m3h_local.storage.files import digest

# The two heads, each before and after it learns the held-out rows.
REMEMBERED_FITS = 4


class LinearLearner:
    """An experiment's seeds and folds often share their training rows, so it remembers its last fits."""

    def __init__(self, penalty: float, ranks: Ranks = ALONE) -> None:
        self.penalty, self.ranks = penalty, ranks
        self._recent: dict[str, KernelRidgeHead] = {}

    def fit(self, rows: TrainingSet) -> Fitted[KernelRidgeHead] | None:
        if not self.ranks.is_first:
            return None
        heads, logits = [], np.zeros(rows.truth.shape, np.float32)
        for chosen in filter(np.any, (rows.view != "text", rows.view == "text")):
            validating = chosen & (rows.split == "validation")
            head = self._head(rows.where(chosen & ~validating))
            logits[validating] = head.logits(rows.where(validating).features)
            heads.append(self._head(rows.where(chosen)) if rows.is_held_out else head)
        return Fitted(heads[0], next(iter(heads[1:]), None), logits[rows.split == "validation"])

    def _head(self, rows: TrainingSet) -> KernelRidgeHead:
        content = zip(rows.memes, rows.truth.tolist(), rows.features.blocks[VOTES].tolist(), strict=True)
        key = digest(sorted([m.id, m.image_hash, m.ocr_text, m.sections, *rest] for m, *rest in content))
        # More views of the same memes are no more evidence.
        penalty = self.penalty * len(rows) / len(set(rows.origin))
        head = self._recent.pop(key, None) or KernelRidgeHead.fit(rows.features, rows.truth, penalty)
        self._recent = dict([*self._recent.items(), (key, head)][-REMEMBERED_FITS:])
        return head
