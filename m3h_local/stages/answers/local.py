"""Answers from the vision-language model in this process."""

from collections.abc import Sequence
from itertools import groupby

from m3h_local.data.images.decode import whole_picture
from m3h_local.stages.answers.questions import Asked
from m3h_local.stages.cache.function import CachedFunction
from m3h_local.stages.cache.row_store import Result
from m3h_local.stages.vlm.model import VisionModel
from m3h_local.stages.vlm.prompts import Question

NAME, OPENING = "answers", "Answer:"
# A meme whose questions fall into two batches has its picture read twice.
QUESTIONS_A_BATCH = 256


def local_answers(vision: VisionModel) -> CachedFunction[Asked]:
    def compute(items: Sequence[Asked]) -> list[Result]:
        found: list[float] = []
        for (_, text), same in groupby(items, lambda own: own.content[:2]):
            memes, questions = zip(*same, strict=True)
            picture = whole_picture(memes[0]) if memes[0].image_hash else None
            found += vision.log_odds_of_yes(picture, text, [Question(own, OPENING) for own in questions])
        return [{"log_odds": f"{own:.3f}"} for own in found]

    asked: dict[str, object] = {"tiling": False, "opening": OPENING}
    identity, columns, exact = vision.identity | asked, {"log_odds": "string"}, vision.exact_results(asked)
    return CachedFunction(
        NAME, 1, identity, columns, QUESTIONS_A_BATCH, lambda own: own.content, compute, exact
    )
