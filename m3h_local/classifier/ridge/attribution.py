"""What in a meme moved the linear head towards a label. Its logits are sums over blocks and words."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from m3h_local.analysis.metrics import Numbers
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.ridge.head import KernelRidgeHead, fit_names
from m3h_local.data.lettering import plain_letters
from m3h_local.records import EVIDENCE_PARTS, Evidence, EvidenceShares
from m3h_local.stages.features.blocks import Block, Features

WORDS_LISTED = 5
_WORD = re.compile(r"\w+(?:['’]\w+)*")


@dataclass
class Attribution:
    """For one meme, what each part and each word of its text added, over all the heads that read it."""

    parts: dict[str, float] = field(default_factory=lambda: dict.fromkeys(EVIDENCE_PARTS, 0.0))
    words: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def evidence(self, coverage: float) -> Evidence:
        total = sum(map(abs, self.parts.values())) or 1
        ranked = sorted(self.words, key=lambda word: -self.words[word])[:WORDS_LISTED]
        return Evidence(
            shares=cast(
                EvidenceShares, {part: round(abs(own) / total, 3) for part, own in self.parts.items()}
            ),
            words=[word for word in ranked if self.words[word] > 0],
            coverage=round(coverage, 3),
        )


def add_evidence(
    head: KernelRidgeHead | DefinitionsHead,
    features: Features,
    directions: Numbers,
    attributions: list[Attribution],
) -> None:
    """A row of `directions` says how much each label's logit counts towards that meme's verdict."""
    added = [
        (own.reads if isinstance(own, Block) else own, amounts)
        for own, amounts in head.contributions(features).items()
    ]
    for part, amounts in added:
        for attribution, value in zip(attributions, (amounts * directions).sum(axis=1).tolist(), strict=True):
            attribution.parts[part if part in EVIDENCE_PARTS else "text"] += value
    if isinstance(head, KernelRidgeHead):
        _add_words(head, features, directions, attributions)
        if head.prior:
            add_evidence(head.prior.definitions, features, head.prior.weight * directions, attributions)


def _add_words(
    head: KernelRidgeHead, features: Features, directions: Numbers, attributions: list[Attribution]
) -> None:
    names = fit_names(features, head.fits)
    for block, matrix in head.terms.blocks(features.memes).items():
        for row in np.flatnonzero(matrix.getnnz(axis=1)) if block.reads == "text" else ():
            text = plain_letters(features.memes[row].ocr_text)
            span = slice(*matrix.indptr[row : row + 2])
            columns = matrix.indices[span]
            values = matrix.data[span] * (
                head.fits[names[row]].weights[block.name][columns] @ directions[row]
            )
            # TF-IDF cuts a word at its apostrophe.
            whole = {part: word for word in _WORD.findall(text.lower()) for part in re.split("['’]", word)}
            for part, value in head.terms.by_word(block, text, columns, values).items():
                attributions[row].words[whole.get(part, part)] += value
