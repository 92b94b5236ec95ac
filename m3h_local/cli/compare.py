from pathlib import Path
from typing import Annotated

import typer

import m3h_local
from m3h_local.cli import options
from m3h_local.errors import M3HError
from m3h_local.notices import count


def compare(
    flags: options.SettingFlags,
    reading: options.DataFlags,
    task: options.TaskOption,
    source: Annotated[
        list[str],
        typer.Option(metavar="NAME=DATA", help="Reasoning; repeatable. The first is the one to replace."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the result and its pages go.")],
    test: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DATA", help="Each source's test rows. Default: cross-validation."),
    ] = None,
    text_from: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose text every arm reads. Default: the first's.")
    ] = None,
    margin: Annotated[float, typer.Option(help="The loss in macro-F1 that you would accept.")] = 0.02,
    topic: Annotated[
        list[str] | None,
        typer.Option(metavar="WORD", help="A word, or its start, to count. Default: the task's name."),
    ] = None,
    rated: Annotated[int, typer.Option(metavar="N", help="Memes on the page for raters.")] = 20,
    head: options.HeadOption = None,
    seeds: options.SeedsOption = 3,
    folds: options.FoldsOption = 5,
    force: options.ForceOption = False,
) -> None:
    """Find out whether one source of reasoning can replace another. Repeat the command to resume.

    Example: m3h compare --task anxiety --source gpt4o=a.csv --source local=prepared/ --out result/
    """
    result = m3h_local.compare(
        _named("--source", source, reading),
        task=task,
        out=out,
        test=_named("--test", test or [], reading),
        text_from=text_from,
        margin=margin,
        topic=topic or (),
        rated=rated,
        seeds=seeds,
        folds=folds,
        settings=flags.settings({"classifier.head": head}),
        force=force,
    )
    _print_scores(result)
    for name, difference in result.differences.items():
        print(f"{difference.verdict.capitalize()}. {difference.explain(name, margin)}")
    for name, gain in result.gains.items():
        if name not in result.sources:
            low, high = (f"{100 * end:+.1f}" for end in gain.interval)
            change = f"{100 * gain.macro_f1:+.1f} points ({low} to {high})"
            print(f"The answers change the macro-F1 of {gain.against} by {change}.")
    print(f"Wrote comparison.html, comparison.json and ratings.html to {out}.")


def _named(flag: str, assignments: list[str], reading: options.DataFlags) -> dict[str, "m3h_local.Source"]:
    """--limit and --sample choose among the first source's rows, and the others follow."""
    tables: dict[str, m3h_local.Source] = {}
    for name, path in (options.assignment(flag, text) for text in assignments):
        if name in tables or not path:
            raise M3HError(f"{flag} takes one table for '{name}'. Give each a name of its own and a path.")
        tables[name] = reading.source(Path(path), whole=bool(tables) or flag != "--source")
    return tables


def _print_scores(result: "m3h_local.Comparison") -> None:
    width, tested = max(10, *map(len, result.scores)), next(iter(result.matrix.values()))
    print(f"Macro-F1 on {count(result.n, 'row')}, by {result.protocol}. Brackets hold 95% intervals.\n")
    print(f"{'trained on':{width}}{'':20}  tested on" + "".join(f"  {name:>5}" for name in tested))
    for name, score in result.scores.items():
        low, high = result.intervals[name]
        own = f"{100 * score:.1f} [{100 * low:.1f}, {100 * high:.1f}]"
        cells = (f"  {100 * f1:{max(5, len(on))}.1f}" for on, f1 in result.matrix.get(name, {}).items())
        print(f"{name:{width}}{own:>20}{'':11}{''.join(cells)}".rstrip())
    print()
