"""Our reasoner against `generate` as the model's card shows it: one image at a time, with its defaults."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
from transformers import AutoModelForImageTextToText, AutoProcessor

from benchmarks.speed import llama_cpp
from benchmarks.speed.limits import Limits, counting_products
from benchmarks.speed.measuring import Timing, apart, as_command, timed
from benchmarks.speed.stock_generate import generate, inputs_of
from m3h_local.data.groups import normalised_words
from m3h_local.records import Meme, Sections
from m3h_local.runtime.devices import choose_hardware
from m3h_local.settings import Settings
from m3h_local.stages.cache.retry import Attempts
from m3h_local.stages.reasoning.local import LocalReasoner
from m3h_local.stages.vlm.model import VisionModel

# A run of so many words, said three times in a section, is a loop.
LOOP_WORDS = 4


@dataclass(frozen=True)
class Written:
    sections: list[Sections]
    # What the model generated for a meme, on average.
    tokens: int
    floor_seconds: float


def compare(
    memes: Sequence[Meme], settings: Settings, limits: Limits, peers: Sequence[tuple[Path, Path]]
) -> Iterator[str]:
    ours = as_command(_ours, memes, settings, limits)
    tokens, floor = ours.output.tokens, ours.output.floor_seconds
    yield ours.describe("m3h", "meme")
    yield f"{tokens} tokens a meme"
    yield f"its linear layers need {floor:.3g} s, {floor / ours.typical:.0%} of the time"
    yield quality([section for sections in ours.output.sections for section in sections])
    stock = apart(_stock, memes, settings, tokens)
    yield stock.describe("stock", "meme")
    yield f"{stock.typical / ours.typical:.1f} times as fast"
    for model, projector in peers:
        peer = apart(llama_cpp.reason, memes, model, projector, tokens, settings.reasoner.batch_size)
        yield peer.describe(f"llama.cpp with {model.name} and {projector.name}", "meme")
        yield f"{peer.output:.0f} tokens a prompt; m3h is {peer.typical / ours.typical:.2f} times as fast"


def quality(sections: Sequence[str]) -> str:
    def loops(words: list[str]) -> bool:
        runs = Counter(zip(*(words[start:] for start in range(LOOP_WORDS)), strict=False))
        return max(runs.values(), default=0) >= 3

    ended = sum(section.rstrip("\"”’'").endswith((".", "!", "?")) for section in sections)
    return (
        f"{len(sections)} sections of {fmean(len(section.split()) for section in sections):.1f} words: "
        f"{ended} end at a sentence, {sum(loops(normalised_words(own)) for own in sections)} loop"
    )


def _ours(memes: Sequence[Meme], settings: Settings, limits: Limits) -> Timing[Written]:
    vision = VisionModel(settings)
    stage = LocalReasoner(vision).function()
    attempts = Attempts(stage.name, stage.compute, stage.batch_size)
    stage.compute(memes[:1])
    # The model is asked for logits once for each token that it writes.
    steps: list[int] = []
    vision.model.lm_head.register_forward_hook(lambda _, __, logits: steps.append(logits.shape[1]))

    def reason() -> Written:
        steps.clear()
        with counting_products() as products:
            rows = attempts.outcomes(memes)
        sections = []
        for row in rows:
            if isinstance(row, Exception):
                raise row
            sections.append(Sections(*(str(row[name]) for name in Sections._fields)))
        return Written(sections, round(sum(steps) / len(memes)), limits.floor(products) / len(memes))

    return timed(reason, len(memes))


def _stock(memes: Sequence[Meme], settings: Settings, tokens: int) -> Timing[None]:
    """It takes the meme of most ordinary cost, all three sections at once, and as many tokens as we did."""
    vision = VisionModel(settings)
    if settings.reasoner.quantization != "nf4":
        model = vision.stored.load(AutoModelForImageTextToText, dtype="float32")
        model.to(choose_hardware(settings).device)
    else:
        model = vision.model  # A 7B model in fp32 fits no V100.
    processor = AutoProcessor.from_pretrained(vision.stored.folder)
    # A prompt's length is mostly its picture's tiles.
    lengths = np.array([inputs_of(processor, meme)["input_ids"].shape[1] for meme in memes])
    meme = memes[abs(lengths - lengths.mean()).argmin()]

    def reason() -> None:
        generate(model, processor, meme, min_new_tokens=tokens, max_new_tokens=tokens)

    return timed(reason, 1)
