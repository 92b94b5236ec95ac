"""The rows of the paper's two tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from m3h_local.experiments import paper
from m3h_local.settings import Settings
from m3h_local.stages.features.blocks import BOTH, NEITHER, REASONING, TEXT, Parts

NO_RETRIEVAL = {"retrieval.examples": 0, "retrieval.votes": 0}
# For a row with retrieval, where the settings have none.
EXAMPLES, VOTES = 2, 10
ANSWERS = "+answers"


@dataclass(frozen=True)
class Arm:
    """One row of a table."""

    name: str
    reads: Parts
    overrides: Mapping[str, object]
    reported: paper.Reported | None = None
    searches_by: Parts = NEITHER
    # Whose reasoning it reads; by default, that of the training and test tables themselves.
    source: str | None = None
    sees_picture: bool = False
    # The row that differs from it in one thing.
    against: str | None = None
    # Whether it runs however many rows lack reasoning.
    allows_gaps: bool = False
    # Whether it adds the reasoner's answers to the codebook's questions.
    asks: bool = False

    def with_answers(self) -> "Arm":
        reads, colon, model = self.name.partition(": ")
        name = f"{reads}{ANSWERS}{colon}{model}"
        return replace(self, name=name, reported=None, against=self.name, asks=True)


def component_arms(settings: Settings) -> list[Arm]:
    """Table 4: the text (OCR) and the reasoning (FCS), each with and without retrieval by it (RAG)."""
    retrieval = {
        "retrieval.examples": settings.retrieval.examples or EXAMPLES,
        "retrieval.votes": settings.retrieval.votes or VOTES,
    }
    searches = {TEXT: [TEXT], REASONING: [REASONING], BOTH: [REASONING, TEXT, BOTH]}
    arms = []
    for reads, choices in searches.items():
        plain = _name(reads, NEITHER)
        against = None if reads == TEXT else _name(TEXT, NEITHER)
        arms.append(Arm(plain, reads, NO_RETRIEVAL, paper.COMPONENTS[plain], against=against))
        for by in choices:
            name = _name(reads, by)
            arms.append(Arm(name, reads, retrieval, paper.COMPONENTS[name], by, against=plain))
    return arms + [arm.with_answers() for arm in arms if arm.reads.text and arm.searches_by == NEITHER]


def backbone_arms(models: Sequence[str], sources: Sequence[str | None], image_model: str) -> list[Arm]:
    """Table 2: each classifier on the text alone and with each source's reasoning, without retrieval."""
    short = {model: paper.BACKBONES.get(model, Path(model).name) for model in models}
    titles = short if len(set(short.values())) == len(short) else {model: model for model in models}
    tuned = {model: NO_RETRIEVAL | {"classifier.head": "bart", "classifier.model": model} for model in titles}
    arms = [
        Arm(f"ocr: {titles[model]}", TEXT, tuned[model], paper.backbone_figures(model, ""))
        for model in titles
    ]
    for source in sources:
        arms += [
            Arm(
                f"ocr+{source or 'fcs'}: {titles[model]}",
                BOTH,
                tuned[model],
                paper.backbone_figures(model, source) if source else None,
                source=source,
                against=f"ocr: {titles[model]}",
            )
            for model in titles
        ]
    linear = NO_RETRIEVAL | {"classifier.head": "linear", "encoder.model": "", "picture.model": image_model}
    asking = [arm.with_answers() for arm in arms[:: len(titles)]]  # For the first classifier alone.
    return [*arms, Arm(paper.PICTURE_ROW, TEXT, linear, paper.YADAV, sees_picture=True), *asking]


def _name(reads: Parts, searches_by: Parts) -> str:
    present = {
        "ocr": reads.text,
        "ocr-rag": searches_by.text,
        "fcs": reads.reasoning,
        "fcs-rag": searches_by.reasoning,
    }
    return "+".join(name for name, is_present in present.items() if is_present)
