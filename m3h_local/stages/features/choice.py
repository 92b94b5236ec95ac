"""Chooses between the English embedder and the multilingual one."""

from collections.abc import Sequence

from m3h_local.data.languages import is_foreign
from m3h_local.records import Meme
from m3h_local.settings import Settings
from m3h_local.tasks import Task

# With fewer foreign captions than this share and number, the bridge serves them.
FOREIGN_SHARE, FEWEST_FOREIGN = 0.2, 10
MOST_JUDGED = 2000


def why_multilingual(memes: Sequence[Meme], task: Task, settings: Settings) -> str:
    """Why the multilingual embedder should read everything. It is empty if it should not."""
    is_named = "embedder.model" in settings.chosen and "multilingual.model" not in settings.chosen
    if is_named or settings.multilingual.model in ("", settings.embedder.model):
        return ""
    if has_foreign_definitions(task):
        return "The definitions are not in English"
    captions = sorted({meme.text for meme in memes} - {""})
    judged = captions[:: 1 + len(captions) // MOST_JUDGED]
    if (foreign := sum(map(is_foreign, judged))) < max(FEWEST_FOREIGN, FOREIGN_SHARE * len(judged)):
        return ""
    return f"About {foreign / len(judged):.0%} of the captions are not in English"


def has_foreign_definitions(task: Task) -> bool:
    return is_foreign(" ".join(text or label for label, text in task.defined_labels.items()))
