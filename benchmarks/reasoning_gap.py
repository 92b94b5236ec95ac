"""Scores one run on the same drawn captions with each source's reasoning, and with none.

    python -m benchmarks.reasoning_gap --run RUN untuned=prepared/ distilled=prepared-with-adapter/

Drawn captions have no picture, so it also counts the reasoning that describes one.
"""

import argparse
import re
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

import numpy as np

from m3h_local import Prediction, load_run, load_settings, predict
from m3h_local.analysis import metrics
from m3h_local.data.groups import assign_groups
from m3h_local.data.sources import load
from m3h_local.experiments.results import Measurement
from m3h_local.reports.pages import points

WEIGHTS = (0.4, 1)
SEEN = re.compile(
    r"\b(?:(?:picture|image|photo|drawing) of (?!the (?:text|word|phrase))|facial|body language|posture|panel"
    r"|cartoon|imagery|visual|(?:\w[’']s|their|his|her|exaggerated) (?:\w+ )?(?:expression|face|eyes)\b"
    r"|expression on|in the (?:image|picture)\b)",
    re.IGNORECASE,
)


def reasoning_of(row: Prediction) -> str:
    return " ".join((row.cause_effect, row.figurative_understanding, row.mental_state))


def invents_a_picture(row: Prediction) -> bool:
    return any(found[0].lower() not in row.ocr_text.lower() for found in SEEN.finditer(reasoning_of(row)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", metavar="NAME=DATA")
    parser.add_argument("--run", required=True)
    parser.add_argument("--general", action="append", default=[], help="Prepared memes on other subjects.")
    parser.add_argument("--config", type=Path)
    arguments = parser.parse_args()
    run, sources = load_run(arguments.run), dict(text.split("=", 1) for text in arguments.sources)
    first = next(iter(sources.values()))
    memes = assign_groups(load(first, run.task, load_settings("cpu", arguments.config)).memes)
    truth, groups = run.task.indicators(meme.labels for meme in memes), [meme.group for meme in memes]

    def labelled(data: str, overrides: Mapping[str, object]) -> list[Prediction]:
        rows = predict(data, run=run, settings=load_settings("cpu", arguments.config, overrides))
        if [row.id for row in rows if not row.error] != [meme.id for meme in memes]:
            raise SystemExit(f"{data} does not give a label for each meme of {first}, in order.")
        return rows

    def report(name: str, rows: list[Prediction], others: Mapping[str, Measurement]) -> Measurement:
        own = Measurement.of(truth, [run.task.indicators(row.labels for row in rows)], groups)
        loss = -np.log(np.array([list(row.scores.values()) for row in rows])[truth]).mean()
        parts = [
            f"{name}: {with_interval(own.by_seed[0, 0], metrics.interval(own.draws))}, log loss {loss:.3f}"
        ]
        gains = (own.minus(other, against) for against, other in others.items())
        print(
            *parts,
            *(f"over {gain.against} {with_interval(gain.macro_f1, gain.interval)}" for gain in gains),
            sep="; ",
        )
        return own

    none = report("none", labelled(first, {"reasoner.engine": "none"}), {})
    for weight in WEIGHTS:
        others = {"none": none}
        for name, data in sources.items():
            others[name] = report(f"{name} at {weight}", labelled(data, {"reasoning_weight": weight}), others)
    for name, data in sources.items():
        rows = labelled(data, {})
        named = fmean(run.task.name in reasoning_of(row).lower() for row in rows)
        invented = fmean(map(invents_a_picture, rows))
        print(f"{name} invents a picture in {invented:.0%}, and names the topic in {named:.0%}.")
    for data in arguments.general:
        general = load(data, run.task, load_settings("cpu"), with_labels=False).memes
        naming = sum(run.task.name in meme.sections.text.lower() for meme in general)
        print(f"{data} names the topic for {naming} of {len(general)} memes.")


def with_interval(value: float, interval: metrics.Interval) -> str:
    return f"{points(value)} ({points(interval[0])} to {points(interval[1])})"


if __name__ == "__main__":
    main()
