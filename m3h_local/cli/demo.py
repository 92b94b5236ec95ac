import textwrap
from pathlib import Path
from typing import Annotated

import typer

import m3h_local
from m3h_local.cli import options
from m3h_local.cli.console import exit_if_failed


def demo(
    flags: options.SettingFlags,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the memes, run and labels go.")] = Path(
        "demo"
    ),
) -> None:
    """Draw a few memes and take them through the whole method with real models.

    Example: m3h demo --out demo/
    """
    rows = m3h_local.demo(out, settings=flags.settings())
    for row in rows:
        if row.status == "error":
            continue
        print(f"\n{row.image}")
        fields = {
            "Label": ", ".join(f"{label} ({row.scores[label]:.0%})" for label in row.labels),
            "Text": row.ocr_text,
            "Cause-effect": row.cause_effect,
            "Figurative": row.figurative_understanding,
            "Mental state": row.mental_state,
            "Neighbours": "; ".join(
                f"{n.id} ({', '.join(n.labels)}, {n.similarity:.2f})" for n in row.neighbors
            ),
        }
        for name, text in fields.items():
            print(textwrap.fill(text or "-", 100, initial_indent=f"  {name:<14}", subsequent_indent=" " * 16))
    print(f"\nThe memes, the run and predictions.jsonl are in {out}. Labels describe posts, not people.")
    print(f"Open {out / 'report.html'} in a browser.")
    exit_if_failed({row.id: row.error for row in rows if row.error})
