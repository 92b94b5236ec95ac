"""From the authors' release to the paper's tables, with every deviation stated."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from m3h_local.api.prepare import prepare
from m3h_local.data.loaded import Source
from m3h_local.errors import M3HError, ModelUnavailableError
from m3h_local.experiments.ablate import ablate
from m3h_local.experiments.results import Ablation
from m3h_local.experiments.table_formats import markdown
from m3h_local.runtime.storage.atomic import staged
from m3h_local.settings import Settings, load_settings

# For each task, its tables and their images: first the training split, then the one that is scored.
RELEASE = {
    "anxiety": [
        (f"anxiety_final/anxiety_{split}_gpt_new.csv", f"anxiety_final/anxiety_{split}_image")
        for split in ("train", "test")
    ],
    "depression": [
        (f"Depressive_Data/{split}.json", f"Depressive_Data/Images/depressive_image/{split}")
        for split in ("train", "val")
    ],
}
ALWAYS = (
    "The prompts' wording is our own, and examples are shortened so that the meme itself is never cut off.",
    "The paper names no checkpoints. The JSON tables give those used, with their revisions.",
    "Each fit runs in one process, where the paper's ran on three GPUs.",
    "Classifiers other than BART get LoRA on every linear layer, with BART's other settings.",
    "The image baseline is a head on frozen text and SigLIP features, not the network of Yadav et al.",
    "The rows with COMET's reasoning are not run.",
)
BY_TASK = {
    "anxiety": "AxiOM's release has no validation split, so each seed draws one from the training file.",
    "depression": "RESTORE's release has no test labels or GPT-4o reasoning. Its validation set is scored in "
    "two halves, each tuned on the other, and the components grid reads the local model's reasoning.",
}
TITLE = "# The paper's tables, reproduced\n"


@dataclass(frozen=True)
class Reproduction:
    tables: list[Ablation]
    deviations: list[str]


def reproduce(
    release: str | Path,
    *,
    out: str | Path,
    backbones: Sequence[str] = (),
    seeds: int = 3,
    settings: Settings | None = None,
    force: bool = False,
) -> Reproduction:
    """Run both grids on both datasets, and write them and `reproduction.md` into `out`. It resumes."""
    root, out = _find_root(Path(release).expanduser()), Path(out).expanduser()
    settings = settings or load_settings("paper")
    summary = out / "reproduction.md"
    if summary.exists() and not force and not summary.read_bytes().startswith(TITLE.encode()):
        raise M3HError(f"{summary} is not ours, and would be lost. Choose another --out, or add --force.")
    result = Reproduction([], [*ALWAYS, *_changed_settings(settings)])
    for task, splits in RELEASE.items():
        if missing := [table for table, _ in splits if not (root / table).is_file()]:
            result.deviations.append(f"The {task} tables are not run: the release lacks {missing[0]}.")
            continue
        result.deviations.append(BY_TASK[task])
        given = [
            Source(root / table, root / images if (root / images).is_dir() else None)
            for table, images in splits
        ]
        local = _reason_locally(task, given, out / task, settings, result.deviations)
        engine = settings.reasoner.engine
        name = "llava" if engine == "local" and "llava" in settings.reasoner.model.lower() else engine
        released = [("gpt-4o", source) for source in given] if task == "anxiety" else []
        ours = [(name, source) for source in local]
        for grid in ("components", "backbones"):
            table = ablate(
                given[0],
                task=task,
                grid=grid,
                out=out / task,
                test=given[1] if task == "anxiety" else None,
                validation=None if task == "anxiety" else given[1],
                sources=(released or ours) if grid == "components" else released + ours,
                backbones=backbones if grid == "backbones" else (),
                seeds=seeds,
                folds=2,
                # Reasoning comes from the sources alone, so that no row depends on having its image.
                settings=settings.updated({"reasoner.engine": "none"}),
                force=force,
            )
            result.tables.append(table)
    _write_summary(summary, result)
    return result


def _find_root(release: Path) -> Path:
    for root in (release, release / "M3H-Dataset"):
        if any((root / splits[0][0]).is_file() for splits in RELEASE.values()):
            return root
    expected = " nor ".join(splits[0][0] for splits in RELEASE.values())
    raise M3HError(f"{release} holds neither {expected}. Give the unpacked M3H-Dataset folder.")


def _changed_settings(settings: Settings) -> list[str]:
    ours, papers = settings.flat(), load_settings("paper").flat()
    defining = (
        "reasoner.model",
        "reasoner.adapter",
        "embedder.model",
        "retrieval.examples",
        "classifier.",
        "training.",
    )
    return [
        f"{key} is {value}, where the paper preset has {papers[key]}."
        for key, value in ours.items()
        if key.startswith(defining) and value != papers[key]
    ]


def _reason_locally(
    task: str, given: Sequence[Source], out: Path, settings: Settings, deviations: list[str]
) -> list[Source]:
    """The splits with the local model's reasoning, or none if that cannot be written."""
    if settings.reasoner.engine == "none" or not all(source.images for source in given):
        cause = "it was turned off" if settings.reasoner.engine == "none" else "the images are missing"
    else:
        folders = [out / "reasoning" / split for split in ("training", "scored")]
        afresh = settings.updated({"redo": ["reasoning"]})
        try:
            for source, folder in zip(given, folders, strict=True):
                prepare(source, task=task, out=folder, settings=afresh, force=True)
        except ModelUnavailableError as error:
            cause = str(error).rstrip(".")
        else:
            models = {"openai": settings.teacher.model, "comet": settings.comet.model}
            model = models.get(settings.reasoner.engine, settings.reasoner.model)
            deviations.append(f"The reasoning that the release lacks for {task} is written here, by {model}.")
            return list(map(Source, folders))
    deviations.append(f"The rows with the open model's reasoning are not run for {task}: {cause}.")
    return []


def _write_summary(path: Path, result: Reproduction) -> None:
    parts = [TITLE, "## Deviations\n", "".join(f"- {deviation}\n" for deviation in result.deviations)]
    for table in result.tables:
        parts += [f"## Table {4 if table.grid == 'components' else 2}: {table.task}\n", markdown(table)]
    with staged(path) as draft:
        draft.write_text("\n".join(parts), encoding="utf-8")
