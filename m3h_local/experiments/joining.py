"""Joins several sources' tables by id, into memes that differ in their reasoning alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from m3h_local.data.groups import by_id
from m3h_local.data.labelled import check_labels
from m3h_local.data.labels import LeftOut, resolve_labels
from m3h_local.data.loaded import Data, Loaded, Source
from m3h_local.data.posts import require_post_text, with_post_text
from m3h_local.data.sources import load
from m3h_local.errors import M3HError
from m3h_local.experiments.corpus import Corpus, memes_for
from m3h_local.records import Meme
from m3h_local.settings import Settings
from m3h_local.stages.reposts import grouped
from m3h_local.stages.supplied import as_supplied
from m3h_local.tasks import Task

NONE = "none"
Tables = Mapping[str, Data | Source]


def join(splits: Mapping[str, Tables], text_from: str, task: Task, settings: Settings) -> dict[str, Corpus]:
    """A corpus for each source, and one without reasoning. The first source gives the labels."""
    left_out = LeftOut()
    rows: list[dict[str, Meme]] = []
    numbers = {}
    for split, tables in splits.items():
        loaded = {name: _supplied(name, table, task, settings) for name, table in tables.items()}
        first = next(iter(tables.values()))
        is_sample = isinstance(first, Source) and bool(first.limit or first.sample)
        joined = _matching(split, loaded, task, left_out, is_sample)
        numbers[split] = list(range(len(rows), len(rows) + len(joined)))
        rows += joined
    left_out.announce()
    for split, own in numbers.items():
        if not own:
            raise M3HError(f"The sources' {split} tables share no labelled meme. Give them the same ids.")
    plain = with_post_text([_plain(row, text_from) for row in rows], settings.post_text)
    require_post_text(plain, settings.post_text, f"the source {text_from}")
    plain = grouped(plain, settings.cache)
    if not any(meme.ocr_text for meme in plain):
        raise M3HError(f"The source {text_from} has no text. Name one that has with --text-from.")
    check_labels([plain[row] for row in numbers["training"]], "what the sources share")

    def reasoned(meme: Meme, name: str, own: Meme) -> Meme:
        source = name if any(own.sections) else ""
        return replace(
            meme, sections=own.sections, reasoning_source=source, refused=own.refused, cost=own.cost
        )

    memes = {
        name: [reasoned(meme, name, row[name]) for meme, row in zip(plain, rows, strict=True)]
        for name in rows[0]
    }
    return {name: Corpus(own, numbers, left_out) for name, own in (memes | {NONE: plain}).items()}


def _supplied(name: str, table: Data | Source, task: Task, settings: Settings) -> Loaded:
    loaded = load(table, task, settings)
    loaded.require_ids()
    # A missing picture is no fault here, where no model looks at one.
    memes = as_supplied([replace(meme, image_error="") for meme in loaded.memes])
    if not any(any(meme.sections) for meme in memes):
        raise M3HError(
            f"The source {name} ({loaded.name}) has no reasoning. Write some with `m3h prepare`, or name its "
            "column with --column reasoning=NAME."
        )
    return replace(loaded, memes=memes)


def _matching(
    split: str, tables: Mapping[str, Loaded], task: Task, left_out: LeftOut, is_sample: bool
) -> list[dict[str, Meme]]:
    (first, main), *others = tables.items()
    found = {name: by_id(table.memes, f"The source {name}") for name, table in tables.items()}
    labels = {
        name: {meme.id: meme.labels for meme in resolve_labels(table.memes, task, table.name, LeftOut())}
        for name, table in others
        if table.is_labelled(task)
    }
    rows = []
    for meme in memes_for(split, main, task, left_out):
        row = {name: own[meme.id] for name, own in found.items() if meme.id in own} | {first: meme}
        faults = [f"not in {name}" for name in tables if name not in row]
        faults += [f"in {name}, {own.error}" for name, own in row.items() if own.error]
        faults += [
            f"labelled otherwise in {n}"
            for n, own in labels.items()
            if own.get(meme.id, meme.labels) != meme.labels
        ]
        if faults:
            left_out.add(faults[0], meme)
        else:
            rows.append(row)
    strays = {key: meme for own in found.values() for key, meme in own.items() if key not in found[first]}
    for meme in () if is_sample else strays.values():
        left_out.add(f"not in {first}", meme)
    return rows


def _plain(row: Mapping[str, Meme], text_from: str) -> Meme:
    memes: Sequence[Meme] = list(row.values())
    pictured = next((meme for meme in memes if meme.image_hash), memes[0])
    return Meme(
        id=memes[0].id,
        place=memes[0].place,
        labels=memes[0].labels,
        image=pictured.image,
        image_hash=pictured.image_hash,
        group=pictured.group,
        ocr_text=row[text_from].ocr_text,
        ocr_source=row[text_from].ocr_source,
        post=row[text_from].post,
        vectors={key: own for meme in memes for key, own in meme.vectors.items()},
    )
