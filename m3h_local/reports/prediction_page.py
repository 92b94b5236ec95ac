"""The report on a collection: how common each label is, and every meme with its reasons."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from m3h_local.analysis.findings import Prevalence, Share
from m3h_local.analysis.metrics import Interval
from m3h_local.records import HOW_TO_READ
from m3h_local.reports.estimates import UNCORRECTED, readable
from m3h_local.reports.figures import BLUE, ORANGE, Figures, name_rows, shortened
from m3h_local.reports.gallery import Collection, gallery
from m3h_local.reports.options import Report
from m3h_local.reports.pages import write_page
from m3h_local.reports.trend import draw_trend

BASES = {
    ("post", True): "Posts",
    ("group", True): "Groups",
    ("post", False): "Familiar posts",
    ("group", False): "Familiar groups",
}
SPLITS_DRAWN = 12


def write_prediction_page(report: Report, collection: Collection, result: Prevalence, picked: bool) -> None:
    # By base and then by split, the share of each label.
    tables: dict[str, dict[str | None, list[Share]]] = defaultdict(lambda: defaultdict(list))
    for share in result.shares:
        tables[BASES[share.unit, share.with_unfamiliar]][share.split].append(share)
    figures = Figures(report.figure_folder, collection.notice)
    if result.shares:
        _draw_whole(figures, tables["Posts"][None])
        if result.by is not None:
            _draw_splits(figures, [own for split, own in tables["Posts"].items() if split is not None])
    if result.trend:
        draw_trend(figures, result)
    if report.out is None:
        return
    kinds = defaultdict(list)
    for finding in result.main_findings():
        kinds["trend" if finding.period else finding.kind].append(finding)
    for share in result.any_label:
        tables[BASES[share.unit, share.with_unfamiliar]][share.split].append(share)
    write_page(
        report.path,
        "predictions.html",
        task=collection.task,
        notice=collection.notice,
        result=result,
        unfamiliar=sum(bool(row.unfamiliar) for row in collection.rows),
        wholes={base: splits.pop(None) for base, splits in tables.items()},
        splits=tables,
        picked=picked,
        how_to_read=HOW_TO_READ,
        findings={kind: [row[1:] for row in readable(own)] for kind, own in kinds.items()},
        uncorrected=UNCORRECTED,
        width=report.width_as_fraction,
        figures=figures.inline,
        gallery=gallery(collection, report, with_truth=False),
    )


def _draw_whole(figures: Figures, shares: Sequence[Share]) -> None:
    with figures.drawing("prevalence", "Each label's share of posts", 0.9 + 0.34 * len(shares)) as figure:
        axes = figure.subplots()
        _plot(axes, shares)
        name_rows(axes, [share.label for share in shares])
        axes.set_xlabel(f"Share of {shares[0].n:,} posts, % (95% interval)")
        if shares[0].corrected is not None:
            figure.legend(loc="outside upper right", ncols=2)


def _draw_splits(figures: Figures, splits: Sequence[Sequence[Share]]) -> None:
    largest = sorted(splits, key=lambda own: -own[0].n)[:SPLITS_DRAWN]
    drawn = sorted(largest, key=lambda own: str(own[0].split))
    rows = -(-len(drawn[0]) // 3)
    height = 0.4 + rows * (0.7 + 0.3 * len(drawn))
    with figures.drawing("prevalence-by", "Each label's share in each part", height, width=7) as figure:
        panels = figure.subplots(rows, 3, sharex=True, sharey=True, squeeze=False).ravel()
        for axes, shares in zip(panels, zip(*drawn, strict=True), strict=False):
            _plot(axes, shares)
            name_rows(axes, [str(share.split) for share in shares])
            axes.set_title(shortened(shares[0].label), size="medium")
            axes.tick_params(labelbottom=True)
        for axes in panels[len(drawn[0]) :]:
            axes.remove()
        figure.supxlabel("Share of posts, % (95% interval)", size="medium")
        if any(own[0].corrected is not None for own in drawn):
            figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)


def _plot(axes: Axes, shares: Sequence[Share]) -> None:
    def series(points: dict[float, tuple[float, Interval]], name: str, mark: str, colour: str) -> None:
        values, ends = (100 * np.array(column) for column in zip(*points.values(), strict=True))
        axes.errorbar(
            values, list(points), xerr=abs(ends.T - values), fmt=mark, color=colour, label=name, ms=5
        )

    corrected = {
        row + 0.15: (share.corrected, share.corrected_interval)
        for row, share in enumerate(shares)
        if share.corrected is not None and share.corrected_interval
    }
    lift = 0.15 if corrected else 0
    series(
        {row - lift: (own.share, own.interval) for row, own in enumerate(shares)}, "As classified", "o", BLUE
    )
    if corrected:
        series(corrected, "Corrected", "s", ORANGE)
    axes.grid(axis="x", alpha=0.3)
    axes.update_datalim([(0, 0)])
    axes.autoscale_view()
