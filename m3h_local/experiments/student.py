"""The vision-language model with LoRA, and its loss on a teacher's sections."""

from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from m3h_local.data.images.decode import whole_picture
from m3h_local.errors import M3HError
from m3h_local.records import Meme
from m3h_local.runtime.devices import choose_hardware
from m3h_local.settings import Settings
from m3h_local.stages.reasoning.adapter import WEIGHTS_FILE
from m3h_local.stages.reasoning.prompt import SECTION_QUESTIONS, context
from m3h_local.stages.reasoning.sentences import sentences
from m3h_local.stages.vlm.model import VisionModel
from m3h_local.stages.vlm.prompts import Question

# The vision tower has projections of the same names, and stays as it is.
LORA_TARGETS = r".*\.(language_model|text_model)\..*\.(q|k|v|o|gate|up|down)_proj"


def check_can_learn(vision: VisionModel) -> None:
    """The loss packs three answers behind one picture, as the tree decoder does."""
    if not vision.architecture.takes_trees:
        raise M3HError(
            f"{vision.stored.title} is a {vision.architecture} model, which `distill` cannot train. "
            "Give reasoner.model a LLaVA, LLaVA-NeXT or SmolVLM checkpoint."
        )


class Student:
    def __init__(self, vision: VisionModel, settings: Settings) -> None:
        self.vision, self.settings, self.hardware = vision, settings, choose_hardware(settings)
        base = vision.model
        from peft import LoraConfig, get_peft_model

        torch.manual_seed(settings.seed)
        self.lora = LoraConfig(
            r=settings.distill.lora_rank, lora_alpha=settings.distill.lora_alpha, target_modules=LORA_TARGETS
        )
        with vision.stored.loading():
            self.model: Any = get_peft_model(base, self.lora)
        self.lora.base_model_name_or_path = vision.stored.title
        if settings.reasoner.quantization == "nf4" or self.hardware.device.type == "cuda":
            base.get_decoder().activation_checkpointing_enable()
        for module in base.modules():
            # Once evaluated on such a CPU, bitsandbytes would switch to a kernel that passes no gradient.
            if hasattr(module, "support_avx512bf16_for_cpu"):
                module.support_avx512bf16_for_cpu = False

    def losses(self, meme: Meme) -> Tensor:
        """Of each token of the three answers, and of nothing else.

        The picture is read once: the answers follow it in one sequence, each masked from the others.
        """
        inputs, branches = self.vision.prompter.forked(
            whole_picture(meme), context(meme.ocr_text), SECTION_QUESTIONS
        )
        inputs = self.vision.placed(inputs)
        tokens = inputs["input_ids"][0].tolist()
        shared = len(tokens)
        owners, positions, scored = [0] * shared, list(range(shared)), list[int]()
        answers = map(self.answer_tokens, SECTION_QUESTIONS, meme.sections)
        for number, (branch, answer) in enumerate(zip(branches, answers, strict=True), start=1):
            scored += range(len(tokens) + len(branch), len(tokens) + len(branch) + len(answer))
            tokens += branch + answer
            owners += [number] * len(branch + answer)
            positions += range(shared, shared + len(branch + answer))
        ids, owner, position, targets = map(
            inputs["input_ids"].new_tensor, (tokens, owners, positions, scored)
        )
        visible = ((owner == owner[:, None]) | (owner == 0)).tril()
        mask = torch.where(visible, 0, torch.finfo(self.hardware.dtype).min).to(self.hardware.dtype)
        packed = {"input_ids": ids[None], "position_ids": position[None], "attention_mask": mask[None, None]}
        with self.hardware.autocast():
            logits = self.model(**{**inputs, **packed}, logits_to_keep=targets - 1, use_cache=False).logits
        return functional.cross_entropy(logits[0].float(), ids[targets], reduction="none")

    def answer_tokens(self, question: Question, section: str) -> list[int]:
        """As many whole sentences as the reasoner may write, and the end mark."""
        tokenizer, room = self.vision.prompter.tokenizer, self.settings.reasoner.section_tokens
        closed = section + "." * (section[-1].isalnum() or section[-1] == ")")
        # Tokenised after the opening, as the model will meet them.
        texts = accumulate(
            sentences(self.vision.prompter.as_text(closed)), "{} {}".format, initial=question.opening
        )
        opening, *answers = tokenizer(list(texts), add_special_tokens=False, verbose=False).input_ids
        answers = [answer[len(opening) :] for answer in answers]
        fitting = [[*answer, tokenizer.eos_token_id] for answer in answers if len(answer) < room]
        return fitting[-1] if fitting else list(answers[0][:room])

    def save(self, folder: Path) -> None:
        from peft import get_peft_model_state_dict

        self.lora.save_pretrained(str(folder))
        weights = get_peft_model_state_dict(self.model, save_embedding_layers=False)
        save_file({name: own.cpu() for name, own in weights.items()}, folder / WEIGHTS_FILE, {"format": "pt"})
