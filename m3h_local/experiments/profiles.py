"""What a source's reasoning is like, before any classifier reads it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from m3h_local.analysis.metrics import known_mean
from m3h_local.data.labels import label_counts
from m3h_local.records import Meme, Sections
from m3h_local.tasks import Task


@dataclass(frozen=True)
class Profile:
    # Shares of all rows: with every section, and with each.
    complete: float
    sections: dict[str, float]
    # Of the rows with reasoning: its mean length, and the share that names the topic.
    words: float
    names_topic: float
    # Rows without reasoning, by label.
    refusals: dict[str, int]
    missing: dict[str, int]
    # Means over the rows for which they are known.
    seconds: float | None
    tokens: float | None

    @classmethod
    def of(cls, memes: Sequence[Meme], task: Task, topic: Sequence[str]) -> "Profile":
        texts = [meme.sections.text for meme in memes if any(meme.sections)]
        mention = re.compile("|".join(rf"(?<!\w){re.escape(word)}" for word in topic), re.IGNORECASE)
        return cls(
            complete=fmean(all(meme.sections) for meme in memes),
            sections={
                name: fmean(bool(getattr(m.sections, name)) for m in memes) for name in Sections._fields
            },
            words=known_mean(len(text.split()) for text in texts) or 0.0,
            names_topic=known_mean(bool(mention.search(text)) for text in texts) or 0.0,
            refusals=label_counts((meme for meme in memes if meme.refused), task),
            missing=label_counts(
                (meme for meme in memes if not meme.refused and not any(meme.sections)), task
            ),
            seconds=known_mean(meme.cost.seconds for meme in memes),
            tokens=known_mean(meme.cost.tokens for meme in memes),
        )
