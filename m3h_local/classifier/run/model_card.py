"""A run's account of itself, for whoever is given it."""

import re
from collections.abc import Sequence

from jinja2 import Environment, StrictUndefined

from m3h_local.classifier.run.manifest import RunManifest
from m3h_local.files import RESOURCES, printable
from m3h_local.records import Meme
from m3h_local.tasks import Task

MODEL_CARD = "MODEL_CARD.md"


def model_card(manifest: RunManifest, outputs: Task, examples: Sequence[Meme]) -> str:
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, finalize=_as_plain_text)
    template = environment.from_string((RESOURCES / MODEL_CARD).read_text(encoding="utf-8"))
    starter_rows = sum(meme.is_invented for meme in examples)
    return (
        template.render(
            run=manifest,
            counts=dict.fromkeys(outputs.labels, 0) | manifest.label_counts,
            starter_rows=starter_rows,
            has_index=bool(examples),
            task=outputs,
        )
        + "\n"
    )


def _as_plain_text(value: object) -> str:
    """Labels and names are the user's, and must not turn into markup."""
    text = f"{value:,}" if isinstance(value, int) else " ".join(printable(str(value)).split())
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text)
