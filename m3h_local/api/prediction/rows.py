"""Makes a prediction of each meme and its verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import compress
from types import NoneType
from typing import Any, get_args

import numpy as np

from m3h_local.classifier.classifier import Classifier
from m3h_local.classifier.evidence import explained
from m3h_local.classifier.verdicts import Verdicts
from m3h_local.data.languages import meme_language
from m3h_local.records import Meme, Neighbor, Prediction
from m3h_local.stages.features.blocks import Features

# The fields that a prediction takes over from its meme, and whether an empty one becomes None.
_SHARED = {
    own.name: NoneType in get_args(own.type)
    for own in fields(Prediction)
    if own.name in Meme.__dataclass_fields__ and own.name not in ("labels", "error", "answers")
}
_FAILED = {"status": "error", "unfamiliar": None}


def prediction(meme: Meme, **outcome: Any) -> Prediction:
    shared: dict[str, Any] = {
        name: getattr(meme, name) or None if may_lack else getattr(meme, name)
        for name, may_lack in _SHARED.items()
    }
    return Prediction(**shared, **meme.sections._asdict(), language=meme_language(meme), **outcome)


def outcomes(
    classifier: Classifier, memes: Sequence[Meme], features: Features, verdicts: Verdicts, listed: int
) -> Iterator[dict[str, Any]]:
    """For each meme, the fields that the classifier decides. `features` are of what it was shown."""
    task = classifier.labels.scored
    basis = {"basis": classifier.basis, "calibrated": classifier.basis == "labels"}
    evidence, unfamiliar = explained(classifier, features, verdicts), classifier.unfamiliar(features)
    weights = classifier.reasoning_weights(features.memes)
    # Those of the view with reasoning, where a meme has both.
    nearest = {
        row: own
        for view in verdicts.views[::-1]
        for row, own in zip(view.rows, view.features.neighbors, strict=True)
    }

    def by_label(values: Any) -> dict[str, float]:
        return dict(zip(task.labels, values.round(6).tolist(), strict=True))

    for row, (meme, seen) in enumerate(zip(memes, features.memes, strict=True)):
        if failure := verdicts.failures.get(row):
            yield basis | _FAILED | {"error": str(failure), "labels": [], "scores": {}, "neighbors": []}
            continue
        # Definitions read the reasoning only in place of the text.
        weight = weights[row] if classifier.reasoning_sources else seen.ocr_text != meme.ocr_text
        yield basis | {
            "status": "ok",
            "error": None,
            "labels": list(compress(task.labels, verdicts.chosen[row])),
            "scores": by_label(verdicts.scores[row]),
            "thresholds": by_label(verdicts.cutoffs[row]) if task.multi_label else None,
            "relevance": None if np.isnan(own := verdicts.relevance[row]) else round(float(own), 6),
            "unfamiliar": unfamiliar[row],
            "neighbors": [
                Neighbor(m.id, list(m.labels), round(cosine, 4)) for m, cosine in nearest[row][:listed]
            ],
            "reasoning_weight": float(weight) if any(meme.sections) else None,
            "evidence": evidence[row],
        }
