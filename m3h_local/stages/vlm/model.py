"""Any image-text-to-text model of transformers behind one interface, loaded on first use."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

from PIL import Image

from m3h_local.notices import log
from m3h_local.runtime.devices import choose_hardware, reasoner_precision
from m3h_local.runtime.memory import batch_that_fits
from m3h_local.runtime.models.store import DATA_ONLY, StoredModel
from m3h_local.runtime.pool import ModelPool
from m3h_local.settings import Settings
from m3h_local.stages.cache.function import Earlier
from m3h_local.stages.vlm.architecture import Architecture, full_precision_layers
from m3h_local.stages.vlm.prompts import Prompter, Question
from m3h_local.stages.vlm.rules import Decoding, Rules, check_finite

# A rough allowance, as each model has its own needs. A batch that still runs out of memory is halved.
STOCK_BYTES_A_MEME = 500_000_000
IN_FLOATS = {"quantization": "none"}
QUANTIZED: dict[object, str] = {"int8": "eight bits", "nf4": "NF4"}
# By meme, then by question.
Written = list[list[list[int]]]


class VisionModel:
    def __init__(self, settings: Settings, pool: ModelPool | None = None, *, in_floats: bool = False) -> None:
        self.settings, self.pool, self._in_floats = settings, pool or ModelPool(), in_floats

    @cached_property
    def stored(self) -> StoredModel:
        return self.pool.find("reasoner", self.settings)

    @cached_property
    def architecture(self) -> Architecture:
        return Architecture.of(self.stored.folder)

    @property
    def identity(self) -> dict[str, object]:
        # `auto` rounds only the kinds of model whose real weights have been tried so.
        used = reasoner_precision(self.settings, may_round=self.architecture.takes_trees)
        is_spared = self._in_floats and used["quantization"] == "int8"
        return self.earlier_identity | used | (IN_FLOATS if is_spared else {})

    def exact_results(self, asked: Mapping[str, object]) -> list[Earlier]:
        """`auto` rounds to save time, so it takes what is already cached in floats."""
        is_rounded = self.is_int8 and self.settings.reasoner.quantization == "auto"
        return [Earlier(1, {**self.identity, **IN_FLOATS, **asked})] * is_rounded

    @property
    def earlier_identity(self) -> dict[str, object]:
        """Earlier releases named the precision as it was set, and not as it was used."""
        reasoner = self.settings.reasoner
        return {
            "revision": self.stored.revision,
            "quantization": reasoner.quantization_in_earlier_keys,
            "precision": self.settings.precision,
            "tiling": reasoner.tiling,
            # A cache may hold what the tree decoder wrongly wrote for such a model, under a key without it.
            **({} if self.architecture.takes_trees else {"decoder": "generate"}),
        }

    @property
    def is_int8(self) -> bool:
        return self.identity["quantization"] == "int8"

    def answer(
        self,
        images: Sequence[Image.Image],
        contexts: Sequence[str],
        questions: Sequence[Question],
        decoding: Decoding,
        adapter: StoredModel | None = None,
    ) -> list[list[str]]:
        """Ask every question about every image; each answer continues its question's opening."""
        tokenizer = self.prompter.tokenizer
        rules = Rules(decoding, self.model, tokenizer)
        with self._under(adapter):
            written = (
                self._as_trees(images, contexts, questions, rules) if self.architecture.takes_trees else None
            )
            written = written or self._by_generate(images, contexts, questions, rules)
        # Decoded after a token of the opening, since tokenizers drop a text's leading space.
        openings = tokenizer([own.opening for own in questions], add_special_tokens=False)
        return [
            [
                rules.text([*opening[-1:], *tokens]).removeprefix(rules.text(opening[-1:]))
                for opening, tokens in zip(openings.input_ids, answers, strict=True)
            ]
            for answers in written
        ]

    def log_odds_of_yes(
        self, image: Image.Image | None, context: str, questions: Sequence[Question]
    ) -> list[float]:
        """Against No, as the next word after each question's opening. They must all have the same one."""
        prompter = self.small_prompter
        with self._under(None):
            logits = self._next_logits(prompter, image, context, questions).float()
        check_finite(logits)
        yes, no = (prompter.first_tokens(questions[0].opening, word) for word in ("Yes", "No"))
        return list((logits[:, yes].logsumexp(dim=1) - logits[:, no].logsumexp(dim=1)).tolist())

    def placed(self, inputs: Any) -> Any:
        return inputs.to(self.model.device, self.model.dtype)

    @cached_property
    def prompter(self) -> Prompter:
        return Prompter(self.stored, self.architecture, self.settings.reasoner.tiling)

    @cached_property
    def small_prompter(self) -> Prompter:
        return Prompter(self.stored, self.architecture, tiling=False, is_small=True)

    @property
    def model(self) -> Any:
        return self.pool.loaded("reasoner", self._load, self.is_int8)

    def _load(self) -> Any:
        from transformers import AutoConfig, AutoModelForImageTextToText, BitsAndBytesConfig

        from m3h_local.runtime.cpu_attention import fastest_attention
        from m3h_local.runtime.weight_packing import pack_weights

        hardware, options = choose_hardware(self.settings), dict[str, Any]()
        weights = QUANTIZED.get(self.identity["quantization"], hardware.precision)
        log.info(f"Loading {self.stored.title} on {hardware.device} in {weights}.")
        if self.settings.reasoner.quantization == "nf4":
            with self.stored.loading() as folder:
                unquantised = full_precision_layers(AutoConfig.from_pretrained(folder, **DATA_ONLY))
            options["quantization_config"] = BitsAndBytesConfig(
                load_in_4bit=True,
                bnb_4bit_quant_type="nf4",
                bnb_4bit_use_double_quant=True,
                bnb_4bit_compute_dtype=hardware.dtype,
                llm_int8_skip_modules=unquantised,
            )
        if self.architecture.takes_trees:
            options["attn_implementation"] = {"vision_config": fastest_attention(hardware)}
        # Widening a whole checkpoint, only to round it, would take three times its size.
        is_widened_later = self.is_int8 and hardware.precision == "fp32" and self.architecture.takes_trees
        options |= {
            "dtype": "auto" if is_widened_later else hardware.dtype,
            "device_map": {"": hardware.device},
        }
        model = self.stored.load(AutoModelForImageTextToText, **options)
        if is_widened_later:
            pack_weights(model, int8=True, dtype=hardware.dtype)
        return model

    def _as_trees(
        self,
        images: Sequence[Image.Image],
        contexts: Sequence[str],
        questions: Sequence[Question],
        rules: Rules,
    ) -> Written | None:
        from m3h_local.runtime.inference import speed_up
        from m3h_local.stages.vlm.tree_decoding import decode_branches

        forks = [self.prompter.forked(*meme, questions) for meme in zip(images, contexts, strict=True)]
        prompts, branches = [self.placed(inputs) for inputs, _ in forks], forks[0][1]
        if not self._fits_window(prompts, max(map(len, branches)) + rules.decoding.max_tokens):
            return None
        speed_up(self.model, int8=self.is_int8)
        return decode_branches(self.model, prompts, branches, rules)

    def _fits_window(self, prompts: Sequence[Any], more_tokens: int) -> bool:
        """The tree decoder has no sliding window, so it must not pass the end of the model's."""
        window = getattr(self.model.get_decoder().config, "sliding_window", None)
        return not window or max(own["input_ids"].shape[1] for own in prompts) + more_tokens <= window

    def _next_logits(
        self, prompter: Prompter, image: Image.Image | None, context: str, questions: Sequence[Question]
    ) -> Any:
        import torch

        from m3h_local.runtime.inference import speed_up
        from m3h_local.runtime.weight_packing import pack_weights
        from m3h_local.stages.vlm.stock_decoding import next_logits
        from m3h_local.stages.vlm.tree_decoding import branch_logits

        # A codebook's words are text too.
        questions = [Question(prompter.as_text(own.text), own.opening) for own in questions]
        if self.architecture.takes_trees:
            inputs, branches = prompter.forked(image, context, questions)
            if self._fits_window([inputs], max(map(len, branches))):
                speed_up(self.model, int8=self.is_int8)
                return branch_logits(self.model, self.placed(inputs), branches)
        if self.is_int8:
            pack_weights(self.model, int8=True)
        prompts = (prompter.encode([image] if image else [], [context], own) for own in questions)
        return torch.cat([next_logits(self.model, self.placed(own)) for own in prompts])

    def _by_generate(
        self,
        images: Sequence[Image.Image],
        contexts: Sequence[str],
        questions: Sequence[Question],
        rules: Rules,
    ) -> Written:
        from m3h_local.runtime.weight_packing import pack_weights
        from m3h_local.stages.vlm.stock_decoding import generate

        if self.is_int8:
            pack_weights(self.model, int8=True)
        size = batch_that_fits(self.model.device, STOCK_BYTES_A_MEME, len(images))
        written: Written = [[] for _ in images]
        for part in (slice(start, start + size) for start in range(0, len(images), size)):
            for question in questions:
                inputs = self.placed(self.prompter.encode(images[part], contexts[part], question))
                answers = generate(self.model, inputs, rules)
                for own, answer in zip(written[part], answers, strict=True):
                    own.append(answer)
        return written

    def _under(self, adapter: StoredModel | None) -> AbstractContextManager[object]:
        """The adapter is never merged, since the same weights must go on transcribing without it."""
        variant = ("adapted", self.is_int8)
        if adapter is None and not self.pool.holds("reasoner", variant):
            return nullcontext()

        def adapt() -> Any:
            assert adapter
            model = self.model
            from peft import PeftModel

            with adapter.loading() as folder:
                return PeftModel.from_pretrained(
                    model, folder, autocast_adapter_dtype=False, torch_device="cpu"
                )

        adapted = self.pool.loaded("reasoner", adapt, variant)
        return nullcontext() if adapter else adapted.disable_adapter()
