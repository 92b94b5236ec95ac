"""Fits one kernel ridge head to the views as they were given, and another to the text alone."""

import numpy as np

from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.heads import Fitted
from m3h_local.classifier.retrieval import VOTES
from m3h_local.classifier.ridge.fitting import fit_head
from m3h_local.classifier.ridge.head import KernelRidgeHead
from m3h_local.classifier.ridge.prior import with_prior
from m3h_local.classifier.training_set import TrainingSet
from m3h_local.files import digest
from m3h_local.records import Floats
from m3h_local.settings import Settings

REMEMBERED_FITS = 2


class LinearLearner:
    """An experiment's seeds and folds often share their training rows, so it remembers its last fits."""

    def __init__(self, settings: Settings, prior: DefinitionsHead | None = None) -> None:
        self.prior, self.penalty = prior, settings.training.linear_penalty
        self.fixed_penalty = "training.linear_penalty" in settings.chosen
        self._recent: dict[str, tuple[KernelRidgeHead, Floats]] = {}

    def fit(self, rows: TrainingSet) -> Fitted[KernelRidgeHead]:
        """It leaves out one group at a time, so it needs no held-out rows and learns those too."""
        heads, logits, is_training = [], np.zeros(rows.truth.shape, np.float32), rows.split == "training"
        for chosen in filter(np.any, (rows.view != "text", rows.view == "text")):
            learnt = np.flatnonzero(chosen & (is_training | rows.is_held_out))
            # In an order that does not depend on the split.
            learnt = learnt[np.argsort(rows.group[learnt], kind="stable")]
            head, logits[learnt] = self._debiased(own := rows.where(learnt))
            if self.prior:
                head, logits[learnt] = with_prior(head, logits[learnt], self.prior, own.features, own.truth)
            if not rows.is_held_out:
                logits[chosen & ~is_training] = head.logits(rows.where(chosen & ~is_training).features)
            heads.append(head)
        bias = heads[0].prior.bias if heads[0].prior else None
        return Fitted(heads[0], next(iter(heads[1:]), None), logits[~is_training], logits[is_training], bias)

    def _debiased(self, rows: TrainingSet) -> tuple[KernelRidgeHead, Floats]:
        """Corrections to one label may not raise it for every meme that is written as they are.

        What they gain beyond the earlier rows of their label is due to their style, and comes off the bias.
        """
        head, logits = self._head(rows)
        if not rows.is_one_label_minority(rows.is_added):
            return head, logits
        earlier, added = rows.where(~rows.is_added), rows.where(rows.is_added)
        earlier_head, earlier_logits = self._head(earlier)
        # A label that only the corrections have can be learnt from nothing else.
        is_known = earlier.truth.any(axis=0)
        if not (
            alike := earlier.truth @ (added.truth.mean(axis=0) / earlier.truth.sum(axis=0).clip(1))
        ).any():
            return head, logits
        theirs = (logits[rows.is_added] - earlier_head.logits(added.features)).mean(axis=0)
        usual = np.average(logits[~rows.is_added] - earlier_logits, axis=0, weights=alike)
        excess = ((theirs - usual) * is_known).astype(np.float32)
        return head.lowered(excess), logits - excess * rows.is_added[:, None]

    def _head(self, rows: TrainingSet) -> tuple[KernelRidgeHead, Floats]:
        content = [[meme.id, meme.image_hash, meme.ocr_text, meme.sections] for meme in rows.memes]
        key = digest([content, rows.truth.tobytes(), rows.features.blocks[VOTES].tobytes()])
        fitted = self._recent.pop(key, None) or fit_head(
            rows.features,
            rows.truth,
            rows.group,
            self.penalty,
            multi_label=rows.labels.task.multi_label,
            fixed_penalty=self.fixed_penalty,
        )
        self._recent = dict([*self._recent.items(), (key, fitted)][-REMEMBERED_FITS:])
        return fitted
