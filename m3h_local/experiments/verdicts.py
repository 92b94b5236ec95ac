"""What a comparison found, and whether one source can replace another."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Literal

import pandas

from m3h_local.analysis import metrics
from m3h_local.data.labels import label_counts
from m3h_local.experiments.results import Difference
from m3h_local.records import LeftOutRow, Meme, Sections
from m3h_local.reports.pages import points
from m3h_local.tasks import Task

Conclusion = Literal["replaceable", "worse", "inconclusive"]
# In standard errors: half a 95% interval, and what it takes to clear the margin four times in five.
HALF_INTERVAL, POWER = 1.96, 0.84
MOST_ROWS = 1_000_000


@dataclass(frozen=True)
class Judgement(Difference):
    verdict: Conclusion
    # For an inconclusive one, the scored rows that would settle it. None if over a million.
    rows_needed: int | None

    @classmethod
    def of(cls, difference: Difference, margin: float, rows: int) -> "Judgement":
        """A test of non-inferiority: is the whole interval on one side of a loss of `margin`?"""
        low, high = difference.interval
        if low > -margin:
            return cls(**vars(difference), verdict="replaceable", rows_needed=None)
        if high < -margin:
            return cls(**vars(difference), verdict="worse", rows_needed=None)
        reach = (high - low) / 2 * (HALF_INTERVAL + POWER) / HALF_INTERVAL
        needed = rows * max(1, reach / max(abs(difference.macro_f1 + margin), 1e-9)) ** 2
        rounded = int(float(f"{needed:.2g}")) if needed <= MOST_ROWS else None
        return cls(**vars(difference), verdict="inconclusive", rows_needed=rounded)

    def explain(self, name: str, margin: float) -> str:
        low, high = (points(end, "+") for end in self.interval)
        change = points(self.macro_f1, "+")
        found = (
            f"With {name} in place of {self.against}, macro-F1 changes by {change} points "
            f"({low} to {high}); the margin allows a loss of {points(margin)}."
        )
        if self.verdict != "inconclusive":
            return found
        if self.rows_needed is None:
            return f"{found} It lies so near the margin that a million rows would not settle it."
        return f"{found} If that difference holds, roughly {self.rows_needed:,} scored rows would settle it."


@dataclass(frozen=True)
class Profile:
    """What a source's reasoning is like, before any classifier reads it."""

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
            words=metrics.known_mean(len(text.split()) for text in texts) or 0.0,
            names_topic=metrics.known_mean(bool(mention.search(text)) for text in texts) or 0.0,
            refusals=label_counts((meme for meme in memes if meme.refused), task),
            missing=label_counts(
                (meme for meme in memes if not meme.refused and not any(meme.sections)), task
            ),
            seconds=metrics.known_mean(meme.cost.seconds for meme in memes),
            tokens=metrics.known_mean(meme.cost.tokens for meme in memes),
        )


@dataclass(frozen=True)
class Comparison:
    """Scores are macro-F1 as fractions, and means over seeds. The arm without reasoning is "none"."""

    n: int
    scores: dict[str, float]
    # That of the second source against the first; with a single source, that of none against it.
    verdict: Conclusion
    margin: float
    intervals: dict[str, metrics.Interval]
    # Every other arm against the first source, and every source against none. An arm such as
    # "none+answers" is only among the gains, against itself without the answers.
    differences: dict[str, Judgement]
    gains: dict[str, Difference]
    # The source trained on, then the source tested on.
    matrix: dict[str, dict[str, float]]
    # These two cover the training rows too.
    sources: dict[str, Profile]
    labels: dict[str, int]
    topic: list[str]
    # For each meme whose label depends on the source: its id, then each arm's labels with the first seed.
    disagreements: dict[str, dict[str, list[str]]]
    task: str
    protocol: str
    text_from: str
    seeds: list[int]
    left_out: dict[str, int]
    left_out_rows: list[LeftOutRow]
    # Name to revision.
    models: dict[str, str]
    settings: dict[str, object]
    # A digest of the data and the head, by which a command knows its own output.
    request: str
    format: str = "m3h-comparison"
    format_version: int = 1

    def to_pandas(self) -> pandas.DataFrame:
        """A row for each arm, with its difference from the first source."""
        rows: dict[str, dict[str, object]] = {
            name: {"source": name, "macro_f1": score, "interval": self.intervals[name]}
            for name, score in self.scores.items()
        }
        for name, difference in self.differences.items():
            rows[name]["difference"] = asdict(difference)
        return pandas.json_normalize(list(rows.values()))
