"""What in a meme moved the linear head towards a label. Its logits are sums, so this is exact."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from m3h_local.features.blocks import Features
from m3h_local.heads.linear.kernel_ridge import KernelRidgeHead, fit_names
from m3h_local.metrics import Numbers
from m3h_local.records import EVIDENCE_PARTS, Evidence

WORDS_LISTED = 5
_WORD = re.compile(r"\w+(?:['’]\w+)*")


@dataclass
class Tally:
    """For one meme, what each part and each word of its text added, over all the heads that read it."""

    parts: dict[str, float] = field(default_factory=lambda: dict.fromkeys(EVIDENCE_PARTS, 0.0))
    words: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def evidence(self, coverage: float) -> Evidence:
        total = sum(map(abs, self.parts.values())) or 1
        ranked = sorted(self.words, key=lambda word: -self.words[word])[:WORDS_LISTED]
        return Evidence(
            shares={part: round(abs(added) / total, 3) for part, added in self.parts.items()},
            words=[word for word in ranked if self.words[word] > 0],
            coverage=round(coverage, 3),
        )


def add_evidence(
    head: KernelRidgeHead, features: Features, directions: Numbers, tallies: list[Tally]
) -> None:
    """A row of `directions` says how much each label's logit counts towards that meme's verdict."""
    for block, added in head.contributions(features).items():
        for tally, value in zip(tallies, (added * directions).sum(axis=1).tolist(), strict=True):
            tally.parts[block.reads if block.reads in EVIDENCE_PARTS else "text"] += value
    names = fit_names(features, head.fits)
    for block, matrix in head.terms.blocks(features.memes).items():
        for row in np.flatnonzero(matrix.getnnz(axis=1)) if block.reads == "text" else ():
            text = features.memes[row].ocr_text
            span = slice(*matrix.indptr[row : row + 2])
            columns = matrix.indices[span]
            values = matrix.data[span] * (
                head.fits[names[row]].weights[block.name][columns] @ directions[row]
            )
            # TF-IDF cuts a word at its apostrophe.
            whole = {part: word for word in _WORD.findall(text.lower()) for part in re.split("['’]", word)}
            for part, value in head.terms.by_word(block, text, columns, values).items():
                tallies[row].words[whole.get(part, part)] += value
