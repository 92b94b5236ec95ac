"""Times each stage beside its baseline. Without data, it uses the demo's memes and the starter examples.

make bench
make bench FLAGS='--images memes/ --reference text.jsonl --run runs/anxiety --rows test.csv'
"""

import argparse
import platform
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import torch

import m3h_local
from benchmarks.speed import bart, job, ocr, reasoning
from benchmarks.speed.limits import measure_limits
from benchmarks.speed.measuring import apart, as_command
from benchmarks.speed.random_llava import write_random_llava
from m3h_local.classifier.run.continuation import settings_to_predict
from m3h_local.cli.console import route_notices
from m3h_local.data.labels import LeftOut, resolve_labels
from m3h_local.data.loaded import Source
from m3h_local.data.samples import draw_samples
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.records import Meme
from m3h_local.runtime.devices import choose_hardware, uses_int8
from m3h_local.stages.features.blocks import Features
from m3h_local.stages.pipeline import Pipeline
from m3h_local.tasks import starter_table

STAGES = ("ocr", "reasoning", "training", "classifying", "job")


class Bench:
    """Makes each input when a stage first needs it, and keeps it in the cache."""

    def __init__(self, flags: argparse.Namespace) -> None:
        self.flags, self.task = flags, load_task("anxiety")
        overrides = dict(text.split("=", 1) for text in flags.set)
        self.settings = m3h_local.load_settings(flags.preset, flags.config, overrides)
        self.folder = self.settings.cache / "bench"
        self.images = flags.images or draw_samples(self.folder / "memes")[0].parent
        self.limits = as_command(measure_limits, self.settings)

    def describe(self) -> str:
        hardware = choose_hardware(self.settings)
        name = torch.cpu.get_capabilities().get("cpu_name", platform.machine())
        gpu = f", {torch.cuda.get_device_name(hardware.device)}" if hardware.device.type == "cuda" else ""
        return (
            f"{name}, {torch.get_num_threads()} threads{gpu}, {hardware.precision}, "
            f"torch {torch.__version__}: "
            f"{self.limits.operations / 1e9:,.0f} GFLOP/s, {self.limits.bandwidth / 1e9:,.0f} GB/s"
        )

    @cached_property
    def memes(self) -> list[Meme]:
        return load(self.images, self.task, self.settings, with_labels=False).memes

    @cached_property
    def work(self) -> bart.Work:
        folder = self.flags.run or self._starter_run()
        run = m3h_local.load_run(folder)
        settings = settings_to_predict(run, self.settings).updated({"classifier.head": "bart"})
        rows = Source(self.flags.rows or starter_table(run.task), limit=self.flags.row_limit)
        loaded = load(rows, run.task, settings)
        pipeline, retriever = Pipeline(settings), run.classifier.retriever
        pipeline.find_models()
        memes = pipeline.read(resolve_labels(loaded.memes, run.task, loaded.name, LeftOut()))
        features, depth = pipeline.features(memes), settings.retrieval.examples
        nearest = retriever.search(features, depth) if retriever else [[]] * len(memes)
        return bart.Work(folder, Features(memes, neighbors=nearest), settings)

    def ocr(self) -> Iterator[str]:
        return ocr.compare(self.memes, self.flags.reference, self.settings)

    def reasoning(self) -> Iterator[str]:
        settings = self.settings
        memes = Pipeline(settings.updated({"reasoner.engine": "none"})).read(self.memes, quiet=True)
        if layers := self.flags.random_llava:
            folder = apart(write_random_llava, self.folder / f"random-llava-{layers}", layers)
            settings = settings.updated({"reasoner.model": str(folder), "reasoner.quantization": "nf4"})
        limits = self.limits
        if uses_int8(settings.reasoner.quantization, settings):
            limits = as_command(measure_limits, settings, int8=True)
        return reasoning.compare(memes, settings, limits, self.flags.gguf)

    def training(self) -> Iterator[str]:
        return bart.compare_training(self.work, self.limits)

    def classifying(self) -> Iterator[str]:
        return bart.compare_classifying(self.work, self.limits)

    def job(self) -> Iterator[str]:
        return job.compare(self.images, self.flags.run, self.settings)

    def _starter_run(self) -> Path:
        out, settings = self.folder / "bart", self.settings.updated({"classifier.head": "bart"})
        m3h_local.train(starter_table(self.task), task=self.task, out=out, settings=settings, force=True)
        return out


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", action="append", choices=STAGES)
    parser.add_argument("--images", type=Path, help="A folder of memes.")
    parser.add_argument("--reference", type=Path, help="Their text, as for ocr_quality.py.")
    parser.add_argument("--run", type=Path, help="A run. Training and classifying need it to have BART.")
    parser.add_argument("--rows", type=Path, help="A labelled table with text and reasoning, for that run.")
    parser.add_argument("--row-limit", type=int, default=200)
    parser.add_argument(
        "--gguf",
        nargs=2,
        action="append",
        default=[],
        type=Path,
        metavar=("MODEL", "MMPROJ"),
        help="For llama-server.",
    )
    parser.add_argument(
        "--random-llava",
        nargs="?",
        type=int,
        const=32,
        metavar="LAYERS",
        help="Reason with a random 7B, in NF4.",
    )
    parser.add_argument("--preset")
    parser.add_argument("--config", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    flags = parser.parse_args(arguments)
    route_notices()
    bench = Bench(flags)
    print(bench.describe())
    for name in flags.only or STAGES:
        print(f"\n{name}", flush=True)
        stage: Callable[[], Iterator[str]] = getattr(bench, name)
        try:
            for line in stage():
                print(f"  {line}", flush=True)
        except m3h_local.M3HError as error:
            print(f"  not run: {error}")


if __name__ == "__main__":
    main()
