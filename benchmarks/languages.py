"""The share of English captions' labels that their translations keep, under definitions alone.

The table has `text`, a language's code in `written_in`, and in `meme` what joins a caption's translations.

python -m benchmarks.languages multi3hate.csv --task topics.toml --task others.toml
"""

import argparse
import logging
import tempfile
from typing import Any

import datasets
import pandas

import m3h_local as m3h
from m3h_local.tasks import NO_LABEL


def labelled(table: Any, settings: m3h.Settings, **basis: Any) -> Any:
    rows = m3h.predict(table[["text"]], settings=settings, **basis)
    return table.assign(label=[row.labels[0] for row in rows], language=[row.language for row in rows])


def ways(table: Any, task: str, settings: m3h.Settings) -> dict[str, Any]:
    is_english = table.written_in == "en"
    with tempfile.TemporaryDirectory() as run:
        english = labelled(table[is_english], settings, task=task, save_run=run)
        bridged = labelled(table[~is_english], settings, run=run)
    apart = (labelled(own, settings, task=task) for _, own in table.groupby("written_in"))
    return {
        "The English embedder alone": labelled(
            table, settings.updated({"multilingual.model": ""}), task=task
        ),
        "One table": labelled(table, settings, task=task),
        "A table for each language": pandas.concat(apart),
        "A run made for English": pandas.concat([english, bridged]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--task", action="append", required=True)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    flags = parser.parse_args()
    logging.getLogger("m3h").setLevel(logging.ERROR)
    datasets.disable_progress_bars()
    overrides = {"reasoner.engine": "none", "flag_sensitive": False} | dict(
        own.split("=", 1) for own in flags.set
    )
    for task in flags.task:
        for way, found in ways(
            pandas.read_csv(flags.data), task, m3h.load_settings("cpu", overrides=overrides)
        ).items():
            labels = found.pivot(index="meme", columns="written_in", values="label")
            english, others = labels.pop("en"), labels
            kept = others.eq(english, axis=0)[english != NO_LABEL].mean()
            each = ", ".join(f"{code} {own:.0%}" for code, own in kept.items())
            given = (
                f"{(english != NO_LABEL).sum()} in English and {(others != NO_LABEL).sum().mean():.0f} else"
            )
            print(f"{task}, {way}: {kept.mean():.0%} kept ({each}). Labelled: {given}.")
    is_right, is_told = found.language == found.written_in, found.language.notna()
    print(
        f"The language is right for {is_right.mean():.1%}, and wrong for {(is_told & ~is_right).mean():.1%}."
    )


if __name__ == "__main__":
    main()
