"""Runs one of the paper's grids."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from m3h_local.analysis import metrics
from m3h_local.data.loaded import Data, Source
from m3h_local.data.task_files import load_task
from m3h_local.errors import M3HError, ModelUnavailableError, suggestion
from m3h_local.experiments import paper
from m3h_local.experiments.answers import CorpusAnswers
from m3h_local.experiments.arms import Arm, backbone_arms, component_arms
from m3h_local.experiments.corpus import Corpus, NotRun
from m3h_local.experiments.results import Ablation, AblationRow, Measurement, would_lose
from m3h_local.experiments.table_formats import write_tables
from m3h_local.experiments.trials import Trial
from m3h_local.files import digest
from m3h_local.notices import log
from m3h_local.runtime.devices import as_when_transcribing, reasoner_precision
from m3h_local.runtime.storage.atomic import check_writable
from m3h_local.settings import Settings, load_settings
from m3h_local.stages.features.registry import quantization_in_use
from m3h_local.tasks import BUILT_IN, Task


def ablate(
    data: Data | Source,
    *,
    task: str | Path | Task,
    grid: Literal["components", "backbones"],
    out: str | Path,
    test: Data | Source | None = None,
    validation: Data | Source | None = None,
    sources: Sequence[tuple[str, Data | Source]] = (),
    backbones: Sequence[str] = (),
    only: Sequence[str] = (),
    seeds: int = 3,
    folds: int = 5,
    settings: Settings | None = None,
    force: bool = False,
) -> Ablation:
    """Fit and score each row of a grid, and write its tables into `out`. Repeating a call resumes it.

    It scores `test`; without one, folds of `validation`; without that, folds of `data`. Each of `sources` is
    a name and a table of reasoning, joined by id; tables of one name count as one. `only` names rows to run.
    """
    task, settings, out = load_task(task), settings or load_settings(), Path(out).expanduser()
    names = list(dict.fromkeys(name for name, _ in sources))
    numbers = seed_numbers(seeds, folds, settings)
    arms = _selected(_arms(grid, names, backbones, settings), only)
    check_writable(out, "--out")
    given = {"training": data, "validation": validation, "test": test}
    corpus = Corpus.read(
        {split: table for split, table in given.items() if table is not None}, task, settings
    )
    corpora: dict[str | None, Corpus] = {None: corpus}
    for name in names:
        corpora[name] = corpus.with_reasoning(name, [t for own, t in sources if own == name], task, settings)
    # Every meme is reasoned about, whatever the default for predicting is.
    settings = settings.updated(
        {} if "reason_for" in settings.chosen else {"reason_for": "all"}, chosen=False
    )
    recipe, rows_read = settings.portable(), [[meme.id, meme.labels] for meme in corpus.memes]

    def requests_over(keys: Collection[str]) -> list[str]:
        """Today's, which names the precisions in use, and those of earlier releases."""
        named = [
            {"reasoner.quantization": used["quantization"], "precision": used["precision"]}
            | quantization_in_use(settings)
            for used in map(reasoner_precision, (settings, as_when_transcribing(settings)))
        ]
        earlier = {"reasoner.quantization": settings.reasoner.quantization_in_earlier_keys}
        return [
            digest([task.name, {key: asked[key] for key in keys}, folds, corpus.splits, rows_read])
            for asked in (recipe | own for own in (*named, earlier))
        ]

    request = requests_over(recipe)[0]
    files = [out / f"{grid}.{suffix}" for suffix in ("json", "md", "tex")]
    # Over the settings that the stored table knew: a later release has more.
    if not force and would_lose(files, lambda stored: requests_over(stored["settings"])):
        raise M3HError(
            f"{out} holds a {grid} table of other data or settings. Choose another --out, or add --force."
        )

    scored = [corpus.memes[row] for row in corpus.scored]
    truth = corpus.labels(task).scored.indicators(m.labels for m in scored)
    groups = corpus.scored_groups(settings)
    # A row reads what its name says, and no less.
    as_named = settings.updated({"training.any_source": False, "picture.model": "", "retrieval.index": True})
    answers = CorpusAnswers.of(corpus, task, settings) if any(arm.asks for arm in arms) else None
    arms = [arm for arm in arms if answers or only or not arm.asks]
    rows, measured = [], dict[str | None, Measurement]()
    for arm in arms:
        row = _blank_row(arm, task)
        try:
            trial = Trial(arm, corpora[arm.source], task, as_named, answers)
            own = measured[arm.name] = Measurement.of(
                truth, [trial.predicted(n, folds) for n in numbers], groups
            )
        except (NotRun, ModelUnavailableError) as reason:
            log.warning(f"{arm.name} is not run: {reason}")
            rows.append(replace(row, not_run=str(reason)))
            continue
        other = measured.get(arm.against)
        rows.append(
            replace(
                row,
                **dict(zip(metrics.AVERAGES, own.by_seed.mean(axis=0).tolist(), strict=True)),
                interval=metrics.interval(own.draws),
                macro_f1_by_seed=own.by_seed[:, 0].tolist(),
                difference=own.minus(other, str(arm.against)) if other else None,
                models=trial.revisions,
            )
        )
    protocol = corpus.protocol(task, folds)
    if grid == "components":
        protocol = f"the {settings.classifier.head} head on {protocol}"
    result = Ablation(
        grid, task.name, protocol, len(scored), numbers, rows, corpus.left_out.counts, recipe, request
    )
    write_tables(out, result)
    return result


def seed_numbers(seeds: int, folds: int, settings: Settings) -> list[int]:
    if seeds < 1 or folds < 2:
        raise M3HError("--seeds must be at least 1, and --folds at least 2. Correct the number.")
    return list(range(settings.seed, settings.seed + seeds))


def _arms(grid: str, sources: Sequence[str], backbones: Sequence[str], settings: Settings) -> list[Arm]:
    if grid == "backbones":
        image_model = (
            "picture.model" in settings.chosen and settings.picture.model
        ) or settings.baseline.image_model
        return backbone_arms(backbones or list(paper.BACKBONES), sources or [None], image_model)
    if grid != "components":
        raise M3HError(f"There is no grid '{grid}'. Use components or backbones.")
    if backbones or len(sources) > 1:
        raise M3HError(
            "The components grid takes one --source at most, and no --backbone. Use --grid backbones."
        )
    return [replace(arm, source=next(iter(sources), None)) for arm in component_arms(settings)]


def _selected(arms: list[Arm], only: Sequence[str]) -> list[Arm]:
    names = [arm.name for arm in arms]
    for name in only:
        if name not in names:
            raise M3HError(
                f"The grid has no row '{name}'.{suggestion(name, names)} Use one of {', '.join(names)}."
            )
    return [arm for arm in arms if not only or arm.name in only]


def _blank_row(arm: Arm, task: Task) -> AblationRow:
    is_papers = task.name in BUILT_IN and task.labels.keys() == load_task(task.name).labels.keys()
    if not is_papers or not arm.reported:
        return AblationRow(arm.name)
    pair = arm.reported[:2] if task.name == "depression" else arm.reported[2:]
    macro, weighted = (round(figure / 100, 4) for figure in pair)
    return AblationRow(arm.name, paper_macro_f1=macro, paper_weighted_f1=weighted)
