"""The figure of each label's share over time."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from m3h_local.analysis.findings import Prevalence, Share
from m3h_local.analysis.metrics import Numbers
from m3h_local.reports.figures import BLUE, ORANGE, Figures, shortened

COLOURS = (BLUE, ORANGE, "#2f9e77", "#b5569c", "#8a6d3b", "#c9b400", "#888888")
MOST_MARKED = 40


def draw_trend(figures: Figures, result: Prevalence) -> None:
    """A panel for each label, with a line for each part. A period with no post leaves a gap."""
    lines = defaultdict[str, dict[str | None, list[Share]]](lambda: defaultdict(list))
    has_parts = any(share.split for share in result.trend)
    for share in (own for own in result.trend if bool(own.split) == has_parts):
        lines[share.label][share.split].append(share)
    periods = np.array(sorted({str(share.period) for share in result.trend}), "datetime64")
    step = 7 if result.over == "week" else 1
    everyone, rows = np.arange(periods[0], periods[-1] + step, step), -(-len(lines) // 2)
    with figures.drawing("trend", "Each label's share over time", 0.7 + 1.7 * rows, width=7) as figure:
        panels = figure.subplots(rows, 2, squeeze=False).ravel()
        for axes, (label, parts) in zip(panels, lines.items(), strict=False):
            for shares, colour in zip(parts.values(), COLOURS, strict=False):
                points = np.full((len(everyone), 3), np.nan)
                places = np.searchsorted(everyone, np.array([own.period for own in shares], "datetime64"))
                points[places] = 100 * np.array([_point(own, result.is_corrected) for own in shares])
                _draw_line(axes, everyone.astype("datetime64[D]"), points, colour)
            axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
            axes.set_title(shortened(label), size="medium")
            axes.set_ylim(bottom=0)
        for axes in panels[len(lines) :]:
            axes.remove()
        kind = "Corrected" if result.is_corrected else "Uncorrected"
        figure.supylabel(f"{kind} share, % (95% band)", size="medium")
        if result.is_corrected and not all(
            own.corrected_interval for own in result.trend if bool(own.split) == has_parts
        ):
            figure.supxlabel("A hollow mark has too few sampled posts for an interval.", size="small")
        if has_parts:
            names = [shortened(str(part)) for part in next(iter(lines.values()))]
            figure.legend(panels[0].lines, names, loc="outside upper center", ncols=4)


def _draw_line(axes: Axes, days: Any, points: Numbers, colour: str) -> None:
    """A share that has no interval is a hollow mark off the line, so that it does not look certain."""
    has_band, size = ~np.isnan(points[:, 1]), 3 if len(days) <= MOST_MARKED else 1
    axes.plot(days, np.where(has_band, points[:, 0], np.nan), color=colour, marker="o", ms=size, lw=1.2)
    axes.scatter(
        days[~has_band], points[~has_band, 0], s=4 * size, facecolors="none", edgecolors=colour, lw=0.7
    )
    axes.fill_between(days, points[:, 1], points[:, 2], color=colour, alpha=0.2, lw=0)
    beside = np.pad(has_band, 1)
    alone = has_band & ~beside[2:] & ~beside[:-2]
    axes.vlines(days[alone], points[alone, 1], points[alone, 2], color=colour, alpha=0.35, lw=size + 1)


def _point(share: Share, is_corrected: bool) -> tuple[float, ...]:
    if is_corrected and share.corrected is not None:
        return share.corrected, *(share.corrected_interval or (np.nan, np.nan))
    return share.share, *share.interval
