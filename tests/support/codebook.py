"""An invented codebook and captions, which an embedder that only counts words can match."""

import random

from m3h_local.classifier.definitions.wording import SUBJECTS
from m3h_local.tasks import Task, unrelated_captions

WORDS = {
    "sailing": ["mast", "harbour", "anchor", "keel", "regatta"],
    "baking": ["flour", "yeast", "dough", "crust", "whisk"],
    "chess": ["rook", "bishop", "gambit", "pawn", "checkmate"],
}
# Of the same subjects, and in no definition.
JARGON = {"sailing": "spinnaker", "baking": "banneton", "chess": "zugzwang"}
OTHER = ["tram", "ticket", "umbrella", "drizzle", "stapler", "ledger", "comet", "orbit", "violin", "tempo"]
FILLER = ["me", "when", "my", "again", "today", "that", "you"]
TASK = Task(
    name="hobbies", labels={label: f"The meme is about {' '.join(own)}." for label, own in WORDS.items()}
)


def vocabulary():
    distinct = [*WORDS, *(word for own in WORDS.values() for word in own), *JARGON.values(), *OTHER, *FILLER]
    return [*unrelated_captions(), *SUBJECTS, *TASK.labels.values()], distinct


def rows(per_label, labels=(*WORDS, "none"), seed=0):
    draws = random.Random(seed)
    return [
        {
            "id": f"{label}-{seed}-{number}",
            "text": " ".join(draws.sample(WORDS.get(label, OTHER), 3) + draws.sample(FILLER, 3)),
            "label": label,
        }
        for number in range(per_label)
        for label in labels
    ]
