"""Turns pictures and questions into a model's inputs, by the model's own template."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from PIL import Image

from m3h_local.data.images.resize import pad_to_square, shrunk
from m3h_local.notices import log
from m3h_local.runtime.models.store import DATA_ONLY, StoredModel, check_vocabulary, without_control_tokens
from m3h_local.stages.vlm.architecture import Architecture

# LLaVA's templates mark turns with ordinary text.
TURN_MARKERS = ("USER:", "ASSISTANT:", "[INST]", "[/INST]")
# By `reasoner.tiling`. Qwen-VL has no tiles, and would spend 16,000 tokens on a photograph.
LONGEST_SIDE = {False: 896, True: 1344}
# InternVL's and Gemma 3's names for tiling.
TILING_SWITCHES = ("crop_to_patches", "do_pan_and_scan")
# Their picture towers take any size. At half the side they answer Yes or No as well, in half the time.
HALVING_MODELS = ("idefics3", "smolvlm")


@dataclass(frozen=True)
class Question:
    text: str
    # The first words of the answer, written for the model: small ones ignore instructions but follow these.
    opening: str


class Prompter:
    def __init__(
        self, stored: StoredModel, architecture: Architecture, tiling: bool, *, is_small: bool = False
    ) -> None:
        from transformers import AutoProcessor

        self.architecture, self.tiling = architecture, tiling
        with stored.loading() as folder:
            self.processor = processor = AutoProcessor.from_pretrained(folder, **DATA_ONLY)
            if not hasattr(processor, "image_processor") or not hasattr(processor, "tokenizer"):
                raise ValueError("it has no processor for both pictures and text")
            self.tokenizer = processor.tokenizer
            check_vocabulary(self.tokenizer)
            processor.chat_template = processor.chat_template or self.tokenizer.chat_template
            if not processor.chat_template and architecture.takes_trees:
                raise ValueError("it has no chat template")
        if not processor.chat_template:
            log.warning(f"{stored.title} has no chat template, so it is asked in plain text.")
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        images = processor.image_processor
        if not tiling and hasattr(images, "do_image_splitting"):
            images.do_image_splitting = False
            if is_small and architecture.model_type in HALVING_MODELS and processor.image_seq_len % 4 == 0:
                images.max_image_size = {"longest_edge": images.max_image_size["longest_edge"] // 2}
                processor.image_seq_len //= 4
            images.size = getattr(images, "max_image_size", images.size)
        self._options = {"padding": True, "padding_side": "left"}
        self._options |= {name: tiling for name in TILING_SWITCHES if hasattr(images, name)}

    def encode(self, images: Sequence[Image.Image], contexts: Sequence[str], question: Question) -> Any:
        """Without `images`, the model is given the texts alone."""
        if self.architecture.model_type == "llava":
            # LLaVA-1.5 crops to the centre, which would cut the captions off a tall meme.
            images = [pad_to_square(image) for image in images]
        elif not self.architecture.takes_trees:
            images = [shrunk(image, LONGEST_SIDE[self.tiling]) for image in images]
        contexts = list(map(self.as_text, contexts))
        if not self.processor.chat_template:
            # PaliGemma's and BLIP-2's processors put the picture's tokens in by themselves, and need one.
            images = images or [Image.new("RGB", (64, 64), "white")] * len(contexts)
            texts = [f"{context}\n{question.text}\n{question.opening}" for context in contexts]
            return self.processor(images=list(images), text=texts, return_tensors="pt", **self._options)
        conversations = [
            _conversation([{"type": "image", "image": own} for own in images[at : at + 1]], context, question)
            for at, context in enumerate(contexts)
        ]
        return self.processor.apply_chat_template(
            conversations,
            continue_final_message=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs=dict(self._options),
        )

    def forked(
        self, image: Image.Image | None, context: str, questions: Sequence[Question]
    ) -> tuple[Any, list[list[int]]]:
        """The inputs that the questions share, and each question's own tokens from there."""
        prompts = [
            self.processor.apply_chat_template(
                _conversation([{"type": "image"}], "", question), continue_final_message=True
            )
            for question in questions
        ]
        tokens = self.tokenizer(prompts, add_special_tokens=False).input_ids
        columns = zip(*(row[:-1] for row in tokens), strict=False)
        shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
        branches = [row[shared:] for row in tokens]
        inputs = self.encode([image] if image else [], [context], questions[0])
        for name in ("input_ids", "attention_mask"):
            inputs[name] = inputs[name][:, : -len(branches[0])]
        return inputs, branches

    def first_tokens(self, opening: str, word: str) -> list[int]:
        """Those with which an answer may begin to spell the word after its opening."""
        start = len(self.tokenizer(opening, add_special_tokens=False).input_ids)
        spelt = self.tokenizer([f"{opening} {word}", f"{opening} {word.lower()}"], add_special_tokens=False)
        # Some tokenizers give the space a token of its own.
        return sorted(
            {
                next(own for own in row[start:] if self.tokenizer.decode(own).strip())
                for row in spelt.input_ids
            }
        )

    def as_text(self, text: str) -> str:
        return without_control_tokens(text, self.tokenizer, *TURN_MARKERS)


def _conversation(images: list[dict[str, Any]], context: str, question: Question) -> list[dict[str, Any]]:
    return [
        {"role": "user", "content": [*images, {"type": "text", "text": f"{context}\n{question.text}"}]},
        {"role": "assistant", "content": [{"type": "text", "text": question.opening}]},
    ]
