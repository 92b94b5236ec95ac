"""What the benchmarks on labelled data share: its flags, its rows, and runs trained on some of them."""

import argparse
import logging
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import datasets
import numpy as np

import m3h_local as m3h
from m3h_local.analysis.metrics import f1_scores
from m3h_local.cli.options import column_names
from m3h_local.data.task_files import load_task
from m3h_local.experiments.corpus import Corpus
from m3h_local.records import Indicators, Meme
from m3h_local.tasks import Task


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--task", required=True)
    parser.add_argument("--column", action="append", metavar="FIELD=NAME")
    parser.add_argument("--sample", type=int)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    return parser


@dataclass(frozen=True)
class Labelled:
    memes: list[Meme]
    task: Task
    settings: m3h.Settings

    @classmethod
    def read(cls, flags: argparse.Namespace, reasoner: str = "none") -> "Labelled":
        logging.getLogger("m3h").setLevel(logging.ERROR)
        datasets.disable_progress_bars()
        overrides = {"classifier.head": "linear", "reasoner.engine": reasoner}
        settings = m3h.load_settings(
            "cpu", overrides=overrides | dict(own.split("=", 1) for own in flags.set)
        )
        source = m3h.Source(flags.data, columns=column_names(flags.column), sample=flags.sample)
        corpus = Corpus.read({"training": source}, task := load_task(flags.task), settings)
        return cls(corpus.memes, corpus.labels(task).scored, settings)

    @property
    def truth(self) -> Indicators:
        return self.task.indicators(meme.labels for meme in self.memes)

    def table(self, rows: Iterable[int]) -> list[dict[str, Any]]:
        fields = ("id", "image", "ocr_text", "ocr_source", "reasoning_source", "labels")
        memes = (self.memes[row] for row in rows)
        return [{name: getattr(meme, name) for name in fields} | meme.sections._asdict() for meme in memes]

    def split(self, size: int, seed: int, most_scored: int) -> tuple[list[int], list[int]]:
        """A random draw to train on, and other rows that repost none of it."""
        order = np.random.default_rng(seed).permutation(len(self.memes)).tolist()
        groups = {self.memes[row].group for row in order[:size]}
        return order[:size], [row for row in order if self.memes[row].group not in groups][:most_scored]

    def train(self, data: Any, **options: Any) -> m3h.Run:
        with tempfile.TemporaryDirectory() as folder:
            run = m3h.train(data, task=self.task, out=folder, settings=self.settings, **options)
        assert run is not None
        return run

    def predict(self, run: m3h.Run, data: Any) -> Sequence[m3h.Prediction]:
        return m3h.predict(data, run=run, settings=self.settings)

    def macro_f1(self, rows: Sequence[int], predictions: Sequence[m3h.Prediction]) -> float:
        return (
            100
            * f1_scores(self.truth[rows], self.task.indicators(own.labels for own in predictions)).macro_f1
        )
