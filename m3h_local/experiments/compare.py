"""Measures what each source of reasoning is worth to the classifier."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import compress
from pathlib import Path

from m3h_local.analysis import metrics
from m3h_local.data.labels import label_counts
from m3h_local.data.task_files import load_task
from m3h_local.errors import M3HError, suggestion
from m3h_local.experiments.ablate import seed_numbers
from m3h_local.experiments.answers import CorpusAnswers
from m3h_local.experiments.arms import ANSWERS, Arm
from m3h_local.experiments.joining import NONE, Tables, join
from m3h_local.experiments.results import Measurement, would_lose
from m3h_local.experiments.trials import Trial
from m3h_local.experiments.verdicts import Comparison, Judgement, Profile
from m3h_local.files import digest
from m3h_local.records import Indicators, Meme
from m3h_local.reports.comparison_page import write_comparison_page
from m3h_local.reports.rating_page import write_rating_page
from m3h_local.runtime.storage.atomic import check_writable, staged
from m3h_local.settings import Settings, load_settings
from m3h_local.stages.features.blocks import BOTH, TEXT
from m3h_local.tasks import Task

RESULT, PAGE, RATING_PAGE = "comparison.json", "comparison.html", "ratings.html"


def compare(
    sources: Tables,
    *,
    task: str | Path | Task,
    out: str | Path,
    test: Tables | None = None,
    text_from: str | None = None,
    margin: float = 0.02,
    topic: Sequence[str] = (),
    rated: int = 20,
    seeds: int = 3,
    folds: int = 5,
    settings: Settings | None = None,
    force: bool = False,
) -> Comparison:
    """Train and score on each named source's reasoning, and write the result and two pages into `out`.

    The first source is the one to be replaced. Without `test`, which names a table for each source, it
    cross-validates. `rated` memes go on the page for raters. Repeating a call resumes it.
    """
    task, settings, out = load_task(task), settings or load_settings(), Path(out).expanduser()
    names, numbers = list(sources), seed_numbers(seeds, folds, settings)
    _check_names(names, test, text_from)
    _check_options(margin, rated, settings)
    check_writable(out, "--out")
    text_from, topic = text_from or names[0], [word for word in topic if word.strip()] or [task.name]
    splits = {"training": sources, **({"test": {name: test[name] for name in names}} if test else {})}
    corpora = join(splits, text_from, task, settings)
    plain = corpora[NONE]
    given_task, task = task, plain.labels(task).scored
    content = {
        name: [[m.id, m.labels, m.text, m.sections] for m in own.memes] for name, own in corpora.items()
    }
    request = digest([task.name, settings.classifier.head, names, plain.splits, content])
    if not force and would_lose([out / RESULT, out / PAGE, out / RATING_PAGE], lambda _: [request]):
        raise M3HError(
            f"{out} holds a comparison of other data or heads. Choose another --out, or add --force."
        )

    trials = {name: Trial(_arm(name), corpus, task, settings) for name, corpus in corpora.items()}
    predicted = {name: _cross_predict(name, trials, numbers, folds) for name in trials}
    scored = {name: [own.memes[row] for row in own.scored] for name, own in corpora.items()}
    truth, groups = task.indicators(m.labels for m in scored[NONE]), plain.scored_groups(settings)
    measured = {name: Measurement.of(truth, predicted[name][name], groups) for name in trials}
    first, *others = trials
    differences = {
        n: Judgement.of(measured[n].minus(measured[first], first), margin, len(truth)) for n in others
    }
    gains = {name: measured[name].minus(measured[NONE], NONE) for name in names}
    if answers := CorpusAnswers.of(plain, given_task, settings):
        for name, corpus in corpora.items():
            asking = Trial(arm := _arm(name).with_answers(), corpus, task, settings, answers)
            measured[arm.name] = Measurement.of(truth, [asking.predicted(n, folds) for n in numbers], groups)
            gains[arm.name] = measured[arm.name].minus(measured[name], name)
    protocol = plain.protocol(task, folds)
    sides = names if len(names) > 1 else [first, NONE]
    result = Comparison(
        n=len(truth),
        scores={name: float(own.by_seed[:, 0].mean()) for name, own in measured.items()},
        verdict=differences[others[0]].verdict,
        margin=margin,
        intervals={name: metrics.interval(own.draws) for name, own in measured.items()},
        differences=differences,
        gains=gains,
        matrix={name: {on: _macro_f1(truth, own) for on, own in predicted[name].items()} for name in names},
        sources={name: Profile.of(corpora[name].memes, task, topic) for name in names},
        labels=label_counts(plain.memes, task),
        topic=topic,
        disagreements=_disagreements(scored[NONE], {name: predicted[name][name][0] for name in sides}, task),
        task=task.name,
        protocol=f"the {settings.classifier.head} head on {protocol}",
        text_from=text_from,
        seeds=numbers,
        left_out=plain.left_out.counts,
        left_out_rows=plain.left_out.rows,
        models=trials[first].revisions,
        settings=settings.portable(),
        request=request,
    )
    with staged(out / RESULT) as draft:
        draft.write_text(json.dumps(asdict(result), indent=2) + "\n", encoding="utf-8")
    write_comparison_page(out / PAGE, result, result.disagreements, scored, numbers[0])
    write_rating_page(
        out / RATING_PAGE, {name: scored[name] for name in names}, rated, settings.seed, request
    )
    return result


def _arm(name: str) -> Arm:
    """A meme that a source refused stays in, so that the refusal counts against the source."""
    return Arm(name, TEXT if name == NONE else BOTH, {}, searches_by=BOTH, source=name, allows_gaps=True)


def _cross_predict(
    name: str, trials: Mapping[str, Trial], seeds: Sequence[int], folds: int
) -> dict[str, Sequence[Indicators]]:
    """By the arm tested on, each seed's labels. A fit without reasoning is shown none."""
    tested = [NONE] if name == NONE else list(trials)
    by_seed = [trials[name].predicted_on([trials[on] for on in tested], seed, folds) for seed in seeds]
    return dict(zip(tested, zip(*by_seed, strict=True), strict=True))


def _macro_f1(truth: Indicators, by_seed: Sequence[Indicators]) -> float:
    return sum(metrics.f1_scores(truth, predicted).macro_f1 for predicted in by_seed) / len(by_seed)


def _disagreements(
    memes: Sequence[Meme], predicted: Mapping[str, Indicators], task: Task
) -> dict[str, dict[str, list[str]]]:
    labels = {
        meme.id: {name: list(compress(task.labels, own[row])) for name, own in predicted.items()}
        for row, meme in enumerate(memes)
    }
    return {key: own for key, own in labels.items() if len(set(map(tuple, own.values()))) > 1}


def _check_names(names: Sequence[str], test: Tables | None, text_from: str | None) -> None:
    if not names or NONE in names:
        raise M3HError(f"Give each source as --source NAME=DATA. The arm '{NONE}' is added for you.")
    if any(name.endswith(ANSWERS) for name in names):
        raise M3HError(f"The arms that end in '{ANSWERS}' are added for you. Give the source another name.")
    if test and set(test) != set(names):
        raise M3HError(f"--test names {', '.join(test)}. Give it once for each of {', '.join(names)}.")
    if text_from and text_from not in names:
        raise M3HError(
            f"There is no source '{text_from}'.{suggestion(text_from, names)} "
            f"Give --text-from one of {', '.join(names)}."
        )


def _check_options(margin: float, rated: int, settings: Settings) -> None:
    if not 0 <= margin < 1:
        raise M3HError("--margin is a fraction of macro-F1, from 0 to below 1. For two points, give 0.02.")
    if rated < 1:
        raise M3HError("--rated counts memes. Give a number of at least 1.")
    if settings.redo or settings.reasoner.engine in ("openai", "comet"):
        raise M3HError(
            "compare reads reasoning and writes none. Give --reasoner and --redo to `m3h prepare`, and its "
            "output to --source."
        )
