"""The paper's text-only baseline: what COMET-BART infers from a caption."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from m3h_local.records import Meme, Sections
from m3h_local.runtime.devices import choose_hardware, chosen_precision
from m3h_local.runtime.models.store import without_control_tokens
from m3h_local.runtime.pool import ModelPool
from m3h_local.settings import Settings
from m3h_local.stages.cache.function import CachedFunction, Earlier
from m3h_local.stages.reasoning.timed import timed_reasoning

# For each section, its ATOMIC relations and the words that introduce their inferences. ATOMIC has no
# relation for figures of speech; what a person means and seems comes nearest.
RELATIONS = (
    {"xNeed": "Before this, the person needed", "xEffect": "As a result, the person"},
    {"xIntent": "The person means", "xAttr": "The person is seen as"},
    {"xReact": "The person feels", "xWant": "The person wants"},
)
CAPTION_WORDS, CAPTION_CHARACTERS, INFERENCE_TOKENS = 60, 400, 24


class CometReasoner:
    def __init__(self, settings: Settings, pool: ModelPool) -> None:
        self.settings, self.stored = settings, pool.find("comet", settings)
        self._loaded = partial(pool.loaded, "comet", self._load)
        self.source = f"comet:{self.stored.title}"

    def function(self) -> CachedFunction[Meme]:
        identity = {
            "revision": self.stored.revision,
            "relations": RELATIONS,
            "beams": self.settings.comet.beams,
            "precision": chosen_precision(self.settings),
        }
        earlier = Earlier(1, identity | {"precision": self.settings.precision})
        batch_size = self.settings.reasoner.batch_size
        return timed_reasoning(identity, [earlier], batch_size, _event, self._loaded, self._reason)

    def _reason(self, memes: Sequence[Meme]) -> list[Sections]:
        tokenizer, model = self._loaded()
        queries = [
            f"{without_control_tokens(_event(meme), tokenizer, '[GEN]')} {relation} [GEN]"
            for meme in memes
            for section in RELATIONS
            for relation in section
        ]
        tokens = model.generate(
            **tokenizer(queries, padding=True, return_tensors="pt").to(model.device),
            num_beams=self.settings.comet.beams,
            max_new_tokens=INFERENCE_TOKENS,
            # Checkpoints carry the lengths of BART's summaries.
            min_length=0,
            do_sample=False,
        )
        inferences = iter(tokenizer.batch_decode(tokens, skip_special_tokens=True))
        return [
            Sections(*(section_of({own: next(inferences) for own in part.values()}) for part in RELATIONS))
            for _ in memes
        ]

    def _load(self) -> tuple[Any, Any]:
        from transformers import AutoModelForSeq2SeqLM

        tokenizer, hardware = self.stored.tokenizer(), choose_hardware(self.settings)
        return tokenizer, self.stored.load(AutoModelForSeq2SeqLM, dtype=hardware.dtype).to(hardware.device)


def section_of(inferences: dict[str, str]) -> str:
    """A sentence for each inference, after its opening. COMET says "none" where a relation does not apply."""
    tails = {opening: " ".join(tail.split()).rstrip(". ") for opening, tail in inferences.items()}
    return " ".join(
        f"{opening} {tail}." for opening, tail in tails.items() if tail.lower() not in ("", "none")
    )


def _event(meme: Meme) -> str:
    return " ".join(meme.ocr_text.split()[:CAPTION_WORDS])[:CAPTION_CHARACTERS]
