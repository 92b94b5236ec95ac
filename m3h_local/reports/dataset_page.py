"""The report on labelled data: its labels, its reposts and its colours."""

from collections.abc import Mapping, Sequence
from colorsys import hsv_to_rgb

import numpy as np

from m3h_local.data.labels import label_counts
from m3h_local.records import Meme
from m3h_local.reports.colours import Colour, colours_by_picture, mean_colour
from m3h_local.reports.figures import BLUE, INK, Figures, name_rows
from m3h_local.reports.options import Report
from m3h_local.reports.pages import write_page
from m3h_local.reports.posts import post
from m3h_local.reports.thumbnails import thumbnails
from m3h_local.tasks import Task

GROUPS_SHOWN, COPIES_SHOWN = 50, 8
HUE_BINS = 18


def write_dataset_page(report: Report, task: Task, groups: Sequence[Sequence[Meme]], result: object) -> None:
    """`groups` come largest first, and hold only labels of the task."""
    memes = [meme for group in groups for meme in group]
    counts, colours = label_counts(memes, task), colours_by_picture(memes)
    members = {label: [meme for meme in memes if label in meme.labels] for label in task.labels}
    palettes = {
        name: [colours[picture] for picture in sorted(pictures)]
        for name, own in {**members, "(all)": memes}.items()
        if (pictures := {meme.image_hash for meme in own} & colours.keys())
    }
    figures = Figures(report.figure_folder)
    if any(counts.values()):
        _draw_counts(figures, counts)
    if palettes:
        _draw_colours(figures, palettes)
    reposts = [group for group in groups if len(group) > 1]
    conflicts = [group for group in reposts if len({meme.labels for meme in group}) > 1]
    agreeing = [group for group in reposts if len({meme.labels for meme in group}) == 1]
    # Copies that agree need only one of them to be seen.
    shown = [*map(_copies, conflicts[:GROUPS_SHOWN]), *(group[:1] for group in agreeing[:GROUPS_SHOWN])]
    addresses = thumbnails([] if report.no_images else [meme for own in shown for meme in own], report.path)
    write_page(
        report.path,
        "dataset.html",
        task=task,
        result=result,
        with_memes=not report.no_images,
        groups_by_label={label: len({meme.group for meme in own}) for label, own in members.items()},
        repeated_posts=sum(map(len, reposts)),
        conflicts=conflicts,
        agreeing=agreeing,
        posts={
            own[0].group: [
                post(meme, addresses.get(meme.image_hash)) | {"labels": meme.labels} for meme in own
            ]
            for own in shown
        },
        shown=GROUPS_SHOWN,
        colours={name: (len(own), mean_colour(own)) for name, own in palettes.items()},
        figures=figures.inline,
    )


def _copies(group: Sequence[Meme]) -> list[Meme]:
    """In a large group, each of its labels is shown before any is shown twice."""
    firsts = list({meme.labels: meme for meme in reversed(group)}.values())[::-1]
    return [*firsts, *(meme for meme in group if meme not in firsts)][: max(COPIES_SHOWN, len(firsts))]


def _draw_counts(figures: Figures, counts: Mapping[str, int]) -> None:
    with figures.drawing("labels", "Memes with each label", 0.7 + 0.32 * len(counts)) as figure:
        axes = figure.subplots()
        axes.bar_label(
            axes.barh(range(len(counts)), list(counts.values()), color=BLUE), fmt="{:,.0f}", padding=3
        )
        name_rows(axes, list(counts))
        axes.set_xlabel("Memes")
        axes.margins(x=0.12)


def _draw_colours(figures: Figures, palettes: Mapping[str, Sequence[Colour]]) -> None:
    height, line = 0.7 + 0.36 * len(palettes), {"color": INK}
    with figures.drawing("colours", "Hue, saturation and brightness by label", height, width=7) as figure:
        hues, *panels = figure.subplots(1, 3, sharey=True)
        # An angle has no quartiles, so hue gets a histogram.
        for row, own in enumerate(palettes.values()):
            angles = [colour.hue for colour in own if colour.hue is not None]
            pictures, edges = np.histogram(angles, HUE_BINS, (0, 360))
            tints = [hsv_to_rgb(edge / 360 + 0.5 / HUE_BINS, 0.7, 0.85) for edge in edges[:-1]]
            heights = -0.8 * pictures / max(1, pictures.max())
            hues.bar(edges[:-1], heights, 360 / HUE_BINS, row + 0.4, align="edge", color=tints)
        hues.set(xlabel="Hue, degrees", xlim=(0, 360), xticks=(0, 120, 240, 360))
        for axes, measure in zip(panels, ("saturation", "brightness"), strict=True):
            axes.boxplot(
                [[100 * getattr(colour, measure) for colour in own] for own in palettes.values()],
                positions=range(len(palettes)),
                orientation="horizontal",
                widths=0.55,
                whis=(5, 95),
                showfliers=False,
                boxprops=line,
                whiskerprops=line,
                capprops=line,
                medianprops={"color": BLUE, "lw": 2.5},
            )
            axes.set(xlabel=f"{measure.title()}, %", xlim=(-3, 103))
        name_rows(hues, list(palettes))
