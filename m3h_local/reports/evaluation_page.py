"""The report on a run's scores: how far to trust them, and where it goes wrong."""

from collections.abc import Sequence
from itertools import compress, permutations

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from m3h_local.analysis import metrics
from m3h_local.analysis.shares import wilson
from m3h_local.classifier.bart.training.history import BartFit
from m3h_local.label_space import describe_average
from m3h_local.records import Indicators
from m3h_local.reports.figures import BLUE, INK, ORANGE, Figures, name_rows, shortened
from m3h_local.reports.gallery import Collection, gallery
from m3h_local.reports.options import Report
from m3h_local.reports.pages import write_page

PAIRS_LISTED = 5


def write_evaluation_page(
    report: Report, collection: Collection, result: object, bart: BartFit | None
) -> None:
    task, is_ok = collection.task, [row.status == "ok" for row in collection.rows]
    rows, labels = list(compress(collection.rows, is_ok)), list(task.labels)
    truth = task.indicators(meme.labels for meme in compress(collection.memes, is_ok))
    predicted = task.indicators(row.labels for row in rows)
    probabilities = np.array([[row.scores.get(label, 0) for label in labels] for row in rows])
    matrix = mistaken_for(truth, predicted)
    figures = Figures(report.figure_folder, collection.notice)
    _draw_calibration(figures, truth, probabilities, task.multi_label)
    if report.figure_folder:
        _draw_matrix(figures, matrix, truth.sum(axis=0), labels)
    if bart:
        _draw_curves(figures, bart)
    draws = metrics.resampled_f1_by_label(truth, predicted, [row.group for row in rows])
    pairs = sorted(permutations(range(len(labels)), 2), key=lambda pair: -matrix[pair])[:PAIRS_LISTED]
    write_page(
        report.path,
        "evaluation.html",
        task=task,
        labels=labels,
        notice=collection.notice,
        result=result,
        describe_average=describe_average,
        label_intervals=list(map(metrics.interval, draws.T)),
        matrix=matrix.tolist(),
        pairs=[pair for pair in pairs if matrix[pair]],
        figures=figures.inline,
        gallery=gallery(collection, report, with_truth=True),
    )


def mistaken_for(truth: Indicators, predicted: Indicators) -> NDArray[np.int64]:
    """The confusion matrix. With several labels a meme, two that it rightly has are no confusion."""
    mistakes = metrics.confusion(truth & ~predicted, predicted & ~truth)
    return np.asarray(mistakes + np.diag((truth & predicted).sum(axis=0)))


def _draw_calibration(
    figures: Figures, truth: Indicators, scores: metrics.Numbers, multi_label: bool
) -> None:
    happened, claimed = (truth.ravel(), scores.ravel()) if multi_label else metrics.likeliest(truth, scores)
    bins = metrics.calibration_bins(claimed)
    with figures.drawing("calibration", "How often labels are right at each score", 3.6) as figure:
        axes, counts = figure.subplots(2, sharex=True, height_ratios=(4, 1))
        axes.plot((0, 100), (0, 100), ":", color=INK, lw=1)
        for number in np.unique(bins):
            size, rate = int((bins == number).sum()), float(happened[bins == number].mean())
            reach = 100 * abs(np.array(wilson(rate, size))[:, None] - rate)
            axes.errorbar(100 * claimed[bins == number].mean(), 100 * rate, reach, fmt="o", color=BLUE, ms=5)
        counts.hist(100 * claimed, np.linspace(0, 100, metrics.CALIBRATION_BINS + 1), color=BLUE, rwidth=0.9)
        axes.set_ylabel("Right, % (95% interval)")
        counts.set(xlabel="Score, %", ylabel="Scores" if multi_label else "Memes")


def _draw_matrix(
    figures: Figures, matrix: NDArray[np.int64], support: NDArray[np.int64], labels: Sequence[str]
) -> None:
    side = 2 + 0.5 * len(labels)
    with figures.drawing("confusion", "The confusion matrix", side, side) as figure:
        axes, steps = figure.subplots(), range(len(labels))
        shades = LinearSegmentedColormap.from_list("shades", ["white", BLUE])
        axes.pcolormesh(steps, steps, matrix / np.maximum(support, 1)[:, None], cmap=shades, vmin=0, vmax=1)
        for (row, column), memes in np.ndenumerate(matrix):
            axes.text(column, row, f"{memes:,}", ha="center", va="center")
        name_rows(axes, labels)
        axes.set_xticks(steps, list(map(shortened, labels)), rotation=40, ha="right", rotation_mode="anchor")
        axes.set(xlabel="Predicted", ylabel="True")


def _draw_curves(figures: Figures, bart: BartFit) -> None:
    epochs = range(1, len(bart.epochs) + 1)
    with figures.drawing("training", "BART's loss and validation score by epoch", 2.5) as figure:
        loss, score = figure.subplots(1, 2, sharex=True)
        loss.plot(epochs, [epoch.loss for epoch in bart.epochs], "o-", color=BLUE)
        score.plot(epochs, [100 * epoch.validation_macro_f1 for epoch in bart.epochs], "o-", color=ORANGE)
        score.axvline(bart.best_epoch, ls=":", color=INK, lw=1)
        loss.set(xlabel="Epoch", ylabel="Training loss")
        score.set(xlabel="Epoch", ylabel="Validation macro-F1")
        loss.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
