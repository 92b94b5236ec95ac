"""A meme as every page shows it. `templates/posts.js` draws it."""

from collections.abc import Iterable, Mapping

from m3h_local.data.sensitive_words import names_self_harm, speaks_of_death
from m3h_local.records import Meme, Prediction, Sections

# A run's own score for self-harm from which a meme is blurred.
SCORE_LIMIT = 0.2


def post(meme: Meme, picture: str | None = None, is_blurred: bool | None = None) -> dict[str, object]:
    """Unless it is told whether to blur the meme, it judges by the words alone."""
    texts = (meme.ocr_text, meme.unparsed_reasoning, *meme.sections)
    blurred = _is_blurred(texts, meme.labels, {}, is_blurred)
    return {"id": meme.id, "text": meme.ocr_text, "picture": picture, "blurred": blurred}


def is_blurred(row: Prediction) -> bool:
    texts = (row.ocr_text, *(getattr(row, name) for name in Sections._fields))
    return _is_blurred(texts, row.labels, row.scores, row.sensitive)


def _is_blurred(
    texts: Iterable[str], labels: Iterable[str], scores: Mapping[str, float], screened: bool | None
) -> bool:
    likely = (label for label, score in scores.items() if score >= SCORE_LIMIT)
    if names_self_harm((*labels, *likely)):
        return True
    texts = list(texts)
    return names_self_harm(texts) or speaks_of_death(texts) if screened is None else screened
