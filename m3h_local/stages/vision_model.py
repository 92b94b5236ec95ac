"""LLaVA-1.5, LLaVA-NeXT or SmolVLM behind one interface, loaded on first use."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

from PIL import Image

from m3h_local.data.framing import pad_to_square
from m3h_local.devices import choose_hardware, release_memory
from m3h_local.models.store import DATA_ONLY, StoredModel, find_model, without_control_tokens
from m3h_local.notices import log
from m3h_local.packing import pack_weights
from m3h_local.settings import Settings

# Quantising these saves little memory and blurs what the model sees.
FULL_PRECISION_MODULES = [
    "model.vision_tower",
    "model.multi_modal_projector",
    "model.vision_model",
    "model.connector",
    "lm_head",
]
# LLaVA's templates mark turns with ordinary text.
TURN_MARKERS = ("USER:", "ASSISTANT:", "[INST]", "[/INST]")


@dataclass(frozen=True)
class Question:
    text: str
    # The first words of the answer, written for the model: small ones ignore instructions but follow these.
    opening: str


@dataclass(frozen=True)
class Style:
    max_tokens: int
    is_complete: Callable[[str], bool]
    min_tokens: int = 0
    repetition_penalty: float = 1.0
    no_repeat_ngram: int = 0


class VisionModel:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._adapted: Any = None

    @cached_property
    def stored(self) -> StoredModel:
        return find_model("reasoner.model", self.settings)

    @property
    def identity(self) -> dict[str, object]:
        reasoner = self.settings.reasoner
        return {
            "revision": self.stored.revision,
            "quantization": reasoner.quantization,
            "tiling": reasoner.tiling,
            # As set, so that a cache made under "auto" serves any machine.
            "precision": self.settings.precision,
        }

    def answer(
        self,
        images: Sequence[Image.Image],
        contexts: Sequence[str],
        questions: Sequence[Question],
        style: Style,
        adapter: StoredModel | None = None,
    ) -> list[list[str]]:
        """Ask every question about every image; each answer continues its question's opening."""
        from m3h_local.stages.decoding import Rules, decode_branches

        tokenizer = self.processor.tokenizer
        forks = [self.forked([image], [own], questions) for image, own in zip(images, contexts, strict=True)]
        branches = forks[0][1]

        def text(tokens: list[int]) -> str:
            return str(tokenizer.decode(tokens, skip_special_tokens=True))

        ends = self.model.generation_config.eos_token_id
        ends = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}
        rules = Rules(
            max_tokens=style.max_tokens,
            end_tokens=ends,
            banned_tokens={*tokenizer.all_special_ids, self.model.config.image_token_id} - ends,
            is_complete=lambda tokens: style.is_complete(text(tokens)),
            min_tokens=style.min_tokens,
            repetition_penalty=style.repetition_penalty,
            no_repeat_ngram=style.no_repeat_ngram,
        )
        with self._under(adapter):
            pack_weights(self.model)
            written = decode_branches(self.model, [inputs for inputs, _ in forks], branches, rules)
        # Decoded after the opening's last token, since tokenizers drop a text's leading space.
        return [
            [
                text([branch[-1], *tokens]).removeprefix(text([branch[-1]]))
                for branch, tokens in zip(branches, answers, strict=True)
            ]
            for answers in written
        ]

    def forked(
        self, images: Sequence[Image.Image], contexts: Sequence[str], questions: Sequence[Question]
    ) -> tuple[Any, list[list[int]]]:
        """The inputs that the questions share, and each question's own tokens from there."""
        branches = self._branches(questions)
        inputs = self.encode(images, contexts, questions[0])
        for name in ("input_ids", "attention_mask"):
            inputs[name] = inputs[name][:, : -len(branches[0])]
        return inputs, branches

    def encode(self, images: Sequence[Image.Image], contexts: Sequence[str], question: Question) -> Any:
        if self.model.config.model_type == "llava":
            # LLaVA-1.5 crops to the centre, which would cut the captions off a tall meme.
            images = [pad_to_square(image) for image in images]
        conversations = [
            _conversation({"type": "image", "image": image}, self.as_text(context), question)
            for image, context in zip(images, contexts, strict=True)
        ]
        inputs = self.processor.apply_chat_template(
            conversations,
            continue_final_message=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs={"padding": True, "padding_side": "left"},
        )
        return inputs.to(self.model.device, self.model.dtype)

    def as_text(self, text: str) -> str:
        return without_control_tokens(text, self.processor.tokenizer, *TURN_MARKERS)

    def unload(self) -> None:
        self._adapted = None
        if self.__dict__.pop("model", None) is not None:
            release_memory()

    @cached_property
    def processor(self) -> Any:
        from transformers import AutoProcessor

        with self.stored.loading() as folder:
            processor = AutoProcessor.from_pretrained(folder, **DATA_ONLY)
            if not hasattr(processor, "image_processor") or not processor.chat_template:
                raise ValueError("it has no image processor with a chat template")
        images = processor.image_processor
        if not self.settings.reasoner.tiling and hasattr(images, "do_image_splitting"):
            images.do_image_splitting = False
            images.size = images.max_image_size
        return processor

    @cached_property
    def model(self) -> Any:
        from transformers import AutoModelForImageTextToText, BitsAndBytesConfig

        from m3h_local.attention import fastest_attention

        hardware = choose_hardware(self.settings)
        log.info(f"Loading {self.stored.title} on {hardware.device} in {hardware.precision}.")
        quantization = None
        if self.settings.reasoner.quantization == "nf4":
            quantization = BitsAndBytesConfig(
                load_in_4bit=True,
                bnb_4bit_quant_type="nf4",
                bnb_4bit_use_double_quant=True,
                bnb_4bit_compute_dtype=hardware.dtype,
                llm_int8_skip_modules=FULL_PRECISION_MODULES,
            )
        return self.stored.load(
            AutoModelForImageTextToText,
            dtype=hardware.dtype,
            device_map={"": hardware.device},
            quantization_config=quantization,
            attn_implementation={"vision_config": fastest_attention(hardware)},
        )

    def _under(self, adapter: StoredModel | None) -> AbstractContextManager[object]:
        """The adapter is never merged, since the same weights must go on transcribing without it."""
        if adapter is None:
            return self._adapted.disable_adapter() if self._adapted else nullcontext()
        if self._adapted is None:
            model = self.model
            from peft import PeftModel

            with adapter.loading() as folder:
                self._adapted = PeftModel.from_pretrained(model, folder, autocast_adapter_dtype=False)
        return nullcontext()

    def _branches(self, questions: Sequence[Question]) -> list[list[int]]:
        """The tokens of each question's prompt from the point at which the prompts part."""
        prompts = [
            self.processor.apply_chat_template(
                _conversation({"type": "image"}, "", question), continue_final_message=True
            )
            for question in questions
        ]
        tokens = self.processor.tokenizer(prompts, add_special_tokens=False).input_ids
        columns = zip(*(row[:-1] for row in tokens), strict=False)
        shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
        return [row[shared:] for row in tokens]


def _conversation(image: dict[str, Any], context: str, question: Question) -> list[dict[str, Any]]:
    return [
        {"role": "user", "content": [image, {"type": "text", "text": f"{context}\n{question.text}"}]},
        {"role": "assistant", "content": [{"type": "text", "text": question.opening}]},
    ]
