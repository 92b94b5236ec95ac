"""What the classifier will want of each picture, which is worked out while OCR has it decoded."""

from collections.abc import Sequence

from m3h_local.records import Meme
from m3h_local.stages.features.registry import Extractors
from m3h_local.stages.pipeline import Pipeline
from m3h_local.stages.reposts import thumbnails_of


def pipeline_for(extractors: Extractors, *, keep_models: bool = False) -> Pipeline:
    def look(memes: Sequence[Meme]) -> None:
        extractors.cache_pictures(memes)
        thumbnails_of(memes, extractors.settings.cache)

    return Pipeline(extractors.settings, keep_models=keep_models, onlooker=look)
