from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import m3h_local
from m3h_local.cli import options
from m3h_local.cli.console import exit_if_failed, print_json
from m3h_local.notices import count

if TYPE_CHECKING:
    from m3h_local.api.evaluate import Scores

TITLES = ("macro-F1", "weighted F1", "micro-F1")


def evaluate(
    flags: options.SettingFlags,
    reading: options.DataFlags,
    page: options.PageFlags,
    data: options.DataArgument,
    run: options.RunOption = None,
    task: options.DefinitionsOption = None,
    reason_for: options.ReasonForOption = None,
    as_json: options.JsonOption = False,
    report: options.ReportOption = None,
    table: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the scores beside baselines: .csv, .md or .tex."),
    ] = None,
) -> None:
    """Score a run, or a task's definitions, on labelled memes.

    Example: m3h evaluate test.csv --run runs/anxiety --report evaluation.html
    """
    from m3h_local.label_space import describe_average
    from m3h_local.records import BY_DEFINITIONS

    result = m3h_local.evaluate(
        reading.source(data),
        run=run,
        task=task,
        settings=flags.settings({"reason_for": reason_for}),
        report=page.report(report),
        table=table,
    )
    if as_json:
        print_json(result)
    else:
        _print_summary("", result)
        if result.unseen and result.unseen.n < result.n:
            _print_summary(" unseen in training", result.unseen)
        print(f"Brackets hold 95% intervals. {count(result.unfamiliar, 'row')} flagged as unfamiliar.")
        print(f"Macro-F1 is {describe_average(result.averaged_labels, result.per_label)}.")
        if result.unseen and result.unseen.averaged_labels != result.averaged_labels:
            print(f"Unseen, it is {describe_average(result.unseen.averaged_labels, result.per_label)}.")
        print(f"{BY_DEFINITIONS}\n" if result.basis == "definitions" else "")
        _print_labels(result)
    exit_if_failed(result.failed)


def _print_summary(kind: str, scores: "Scores") -> None:
    parts = [
        f"{title} {100 * getattr(scores, name):.1f} [{100 * low:.1f}, {100 * high:.1f}]"
        for title, (name, (low, high)) in zip(TITLES, scores.intervals.items(), strict=True)
    ]
    parts.append(f"calibration error {scores.calibration_error:.3f}")
    print(f"{count(scores.n, 'row')}{kind}: {', '.join(parts)}")


def _print_labels(scores: "Scores") -> None:
    width = max(map(len, scores.per_label))
    numbers = "".join(f"{number:6}" for number in range(1, len(scores.per_label) + 1))
    print(f"{'':{width + 3}}    F1  precision  recall    rows  predicted as{numbers}")
    for number, (label, own) in enumerate(scores.per_label.items(), start=1):
        confused = "".join(f"{memes:6}" for memes in scores.confusion[label].values())
        print(
            f"{number:2} {label:{width}}{100 * own.f1:6.1f}{100 * own.precision:11.1f}"
            f"{100 * own.recall:8.1f}{own.support:8,}{'':14}{confused}"
        )
