import json
from dataclasses import asdict

import m3h_local
from m3h_local.cli.console import exit_if_failed
from m3h_local.cli.options import DataArgument, DataFlags, JsonOption, RunOption, SettingFlags, StarterOption
from m3h_local.notices import count


def evaluate(
    flags: SettingFlags,
    reading: DataFlags,
    data: DataArgument,
    run: RunOption = None,
    task: StarterOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a run on labelled memes.

    Example: m3h evaluate test.csv --run runs/anxiety
    """
    result = m3h_local.evaluate(reading.source(data), run=run, task=task, settings=flags.settings())
    if as_json:
        print(json.dumps(asdict(result), indent=2))
    else:
        print(
            f"{count(result.n, 'row')}: macro-F1 {100 * result.macro_f1:.1f}, "
            f"weighted F1 {100 * result.weighted_f1:.1f}, micro-F1 {100 * result.micro_f1:.1f}"
        )
        print(f"  {'F1':>5}  {'rows':>6}")
        for label, score in result.per_label.items():
            print(f"  {100 * score.f1:5.1f}  {score.support:6,}  {label}")
    exit_if_failed(result.failed)
