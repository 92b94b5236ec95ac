"""Memes whose colour gives their label away, and a tiny reasoner that has been taught to see that."""

import random

import torch
from PIL import Image

from m3h_local.stages.answers.local import OPENING
from m3h_local.stages.answers.questions import CONTROL, question_of
from m3h_local.stages.reasoning.prompt import context
from m3h_local.stages.vlm.model import VisionModel
from m3h_local.stages.vlm.prompts import Question
from tests.support.codebook import FILLER, TASK, WORDS, rows

COLOURS = {"sailing": (30, 30, 220), "baking": (220, 30, 30), "chess": (30, 220, 30), "none": (120, 120, 120)}
QUESTIONS = {label: question_of(label, definition) for label, definition in TASK.labels.items()}


def coloured(folder, per_label, seed=0):
    """Every third caption has a word of its label and a word of another, so the words cannot decide."""
    data, draws = rows(per_label, seed=seed), random.Random(seed)
    folder.mkdir(exist_ok=True)
    for number, row in enumerate(data):
        if number % 3 == 0 and row["label"] in WORDS:
            rival = draws.choice([label for label in WORDS if label != row["label"]])
            words = [draws.choice(WORDS[own]) for own in (row["label"], rival)]
            row["text"] = " ".join(words + draws.sample(FILLER, 4))
        picture = Image.frombytes("RGB", (32, 32), draws.randbytes(3 * 32 * 32))
        row["image"] = str(folder / f"{row['id']}.png")
        Image.blend(Image.new("RGB", (32, 32), COLOURS[row["label"]]), picture, 0.15).save(row["image"])
    return data


def teach(settings, folder):
    vision, lessons = VisionModel(settings), coloured(folder, 12, seed=99)
    model, prompter, draws = vision.model.requires_grad_().train(), vision.prompter, random.Random(0)
    yes, no = (prompter.first_tokens(OPENING, word) for word in ("Yes", "No"))
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    pictures, captions = (
        [Image.open(row["image"]) for row in lessons],
        [context(row["text"]) for row in lessons],
    )
    asked = {
        label: prompter.encode(pictures, captions, Question(question, OPENING))
        for label, question in (QUESTIONS | {"": CONTROL}).items()
    }
    for _ in range(150):
        batch = draws.sample(range(len(lessons)), 6)
        for label, inputs in asked.items():
            logits = model(**{name: own[batch] for name, own in inputs.items()}, logits_to_keep=1).logits[
                :, 0
            ]
            log_odds = logits[:, yes].logsumexp(1) - logits[:, no].logsumexp(1)
            wanted = torch.tensor([3.0 if lessons[row]["label"] == label else -3.0 for row in batch])
            torch.nn.functional.mse_loss(log_odds, wanted).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder / "taught")
    prompter.processor.save_pretrained(folder / "taught")
    return str(folder / "taught")
