"""Invented memes that any working classifier can separate."""

import itertools
import json

from PIL import Image, ImageDraw, ImageFont

TOPICS = {
    "Nervousness": "phone call stranger",
    "Difficulty Relaxing": "bed awake night",
    "Impending Doom": "storm disaster coming",
}
SYMPTOMS = {"Feeling Down": "sad rain", "Sleeping Disorder": "bed awake", "Low Self-Esteem": "not enough"}
FILLERS = ["me", "again", "today", "when", "always", "my", "so", "this", "every", "just", "work", "home"]


def anxiety_rows(per_label=12):
    return [
        {
            "id": f"{label[0]}{number}",
            "text": f"{FILLERS[number % 12]} {topic} {FILLERS[number * 5 % 12]} {number}",
            "reasoning": f"Cause-Effect: A {topic}.\nFigurative Understanding: Irony.\nMental State: Tense.",
            "label": label,
        }
        for number in range(per_label)
        for label, topic in TOPICS.items()
    ]


def depression_rows(repeats=8):
    label_sets = [*itertools.combinations(SYMPTOMS, 1), *itertools.combinations(SYMPTOMS, 2)]
    return [
        {
            "sample_id": f"{kind}-{number}",
            "ocr_text": " ".join([FILLERS[number], *(SYMPTOMS[label] for label in labels), str(number)]),
            "meme_depressive_categories": list(labels),
        }
        for number in range(repeats)
        for kind, labels in enumerate(label_sets)
    ]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def draw_caption(path, caption, size=(360, 120)):
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).multiline_text((15, 20), caption, "black", ImageFont.load_default(30))
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


def source_rows(kind, per_label=12):
    """Captions that say nothing of the label, with reasoning that is `telling`, `vague` or `misleading`."""
    topics, rows = list(TOPICS.values()), anxiety_rows(per_label)
    for number, row in enumerate(rows):
        topic = {"telling": topics[number % 3], "vague": "thing", "misleading": topics[(number + 1) % 3]}[
            kind
        ]
        row["text"] = f"{FILLERS[number // 3 % 12]} post"
        row["reasoning"] = f"Cause-Effect: A {topic}.\nFigurative Understanding: Irony.\nMental State: Tense."
    return rows
