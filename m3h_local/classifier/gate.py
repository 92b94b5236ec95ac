"""The gate, which tells the labelled memes from off-topic ones.

The other heads never see the background, so it cannot change the order of the real labels.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from safetensors.numpy import load_file, save_file

from m3h_local.analysis.metrics import Numbers
from m3h_local.classifier.definitions.head import FILE as DEFINITIONS_FILE
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.retrieval import MOST_JUDGED, familiarity
from m3h_local.classifier.ridge.fitting import fit_head
from m3h_local.classifier.ridge.head import KernelRidgeHead
from m3h_local.classifier.training_set import TrainingSet
from m3h_local.records import Floats
from m3h_local.stages.features.blocks import PICTURE, TEXT_EMBEDDING, Features, unit

FILE = "gate.safetensors"
# The most of the labelled memes that the gate may turn away, when each is left out of its fit.
MOST_LOST = 0.07
PENALTY, LEAST_SPREAD, RARITY_WEIGHT = 0.6, 1e-4, 2.0
# The say of the linear head, of nearness to the labelled captions, and of the definitions.
SHARES = np.array([0.5, 0.35, 0.35])


@dataclass(frozen=True)
class Gate:
    """A linear head tells the two apart. Two more cues catch the memes that are like neither."""

    head: KernelRidgeHead
    definitions: DefinitionsHead | None = None
    # The first so many of the head's rows are the labelled memes.
    labelled: int = 0
    # Each cue's mean over the labelled memes, and the log-odds that a unit above it adds.
    means: Floats = field(default_factory=lambda: np.zeros(2, np.float32))
    slopes: Floats = field(default_factory=lambda: np.zeros(2, np.float32))

    @classmethod
    def fit(cls, rows: TrainingSet, background: Features, definitions: DefinitionsHead | None) -> "Gate":
        relevant = rows.where([m.labels != (rows.labels.outputs.catch_all,) for m in rows.memes]).features
        both = (relevant + background).without_reasoning()
        # The encoder's states show how a caption is written more than what it is about.
        has_pictures = relevant.have("picture").any() and background.have("picture").any()
        kept = {block: both.blocks[block] for block in (TEXT_EMBEDDING, *[PICTURE] * bool(has_pictures))}
        seen = Features(both.memes, kept)
        usable = np.flatnonzero(seen.have("text") | seen.have("picture"))
        is_relevant, groups = (
            usable < len(relevant.memes),
            np.array([both.memes[row].group for row in usable]),
        )
        head, logits = fit_head(seen.take(usable), is_relevant[:, None], groups, PENALTY, multi_label=True)

        gate = cls(head.scaled(np.array(SHARES[:1], np.float32)), definitions, int(is_relevant.sum()))
        judged = np.arange(gate.labelled)[:: 1 + gate.labelled // MOST_JUDGED]
        cues = gate._cues(both.take(usable[judged]), groups[judged, None] != groups[: gate.labelled])
        known, learnt = [own[~np.isnan(own)] for own in cues.T], logits[judged, 0]
        means, spreads = np.array(
            [(own.mean(), own.std()) if len(own) else (0, 0) for own in known], np.float32
        ).T
        # Among the labelled memes, each varies as much as the head does, times its share.
        slopes = SHARES[1:] * learnt.std() / np.where(spreads > LEAST_SPREAD, spreads, np.inf)
        gate = replace(gate, means=means.copy(), slopes=slopes.astype(np.float32))
        cutoff = np.quantile(SHARES[0] * learnt + gate._added(cues), MOST_LOST)
        # Invented captions are easier to tell from the labelled memes than real ones will be.
        if not all(meme.is_invented for meme in background.memes):
            even_odds = np.log(is_relevant.sum() / (~is_relevant).sum())
            cutoff = min(cutoff, even_odds - (1 - SHARES[0]) * learnt.mean())
        # Definitions that were adapted to a collection know if few of its memes are relevant.
        cutoff -= RARITY_WEIGHT * min(0, definitions.relevance_shift.item()) if definitions else 0
        return replace(gate, head=gate.head.lowered(np.array([cutoff], np.float32)))

    def log_odds(self, features: Features) -> Numbers:
        """That a meme is relevant, where both kinds are equally common. NaN if it has nothing to read."""
        features = features.without_reasoning()
        readable = features.have("text") | (features.have("picture") & ("no-picture" in self.head.fits))
        return np.where(readable, self.head.logits(features)[:, 0] + self.by_cues(features), np.nan)

    def by_cues(self, features: Features) -> Numbers:
        return self._added(self._cues(features))

    def _added(self, cues: Numbers) -> Numbers:
        return np.asarray(np.nan_to_num(cues - self.means) @ self.slopes.astype(np.float64))

    def _cues(self, features: Features, is_other: ArrayLike = True) -> Numbers:
        """NaN where a meme lacks what the cue reads."""
        cues, captions = np.full((len(features.memes), 2), np.nan), features.blocks[TEXT_EMBEDDING]
        if self.labelled and captions.any() and (name := TEXT_EMBEDDING.name) in self.head.anchors:
            centred = unit(captions - self.head.scaling[name][0])
            nearness = familiarity(centred, self.head.anchors[name][: self.labelled], is_other)
            cues[:, 0] = np.where(captions.any(axis=1), nearness, np.nan)
        if head := self.definitions:
            cues[:, 1] = np.where(head.reads(features), head.relevance(head.matches(features)), np.nan)
        return cues

    def save(self, folder: Path) -> None:
        self.head.save(folder)
        if self.definitions:
            self.definitions.save(folder)
        save_file(
            {"labelled": np.array([self.labelled]), "means": self.means, "slopes": self.slopes}, folder / FILE
        )

    @classmethod
    def load(cls, folder: Path, *, has_cues: bool) -> "Gate":
        head = KernelRidgeHead.load(folder)
        if not has_cues:
            return cls(head)
        arrays = load_file(folder / FILE)
        definitions = DefinitionsHead.load(folder) if (folder / DEFINITIONS_FILE).exists() else None
        return cls(head, definitions, arrays["labelled"].item(), arrays["means"], arrays["slopes"])
