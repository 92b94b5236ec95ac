"""A run's scores beside those of simple baselines, as a table for a paper."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from m3h_local.analysis import metrics
from m3h_local.errors import M3HError
from m3h_local.records import Indicators
from m3h_local.reports.tables import as_csv, as_latex, as_markdown, percent
from m3h_local.runtime.storage.atomic import check_writable, staged
from m3h_local.tasks import Task

SUFFIXES = (".csv", ".md", ".tex")


def checked_table(table: str | Path, data: object) -> Path:
    path = Path(table).expanduser()
    if path.suffix.lower() not in SUFFIXES or path.is_dir():
        raise M3HError(f"Cannot write a table to {path}. Give --table a {', '.join(SUFFIXES)} file.")
    if isinstance(data, str | Path) and Path(data).expanduser().resolve() == path.resolve():
        raise M3HError(f"{path} is the input, and its labels would be lost. Choose another --table.")
    if path.suffix.lower() == ".csv" and path.exists() and b"Model,Macro-F1," not in path.read_bytes()[:20]:
        raise M3HError(f"{path} holds another table, which would be lost. Choose another --table.")
    check_writable(path.resolve().parent, "--table")
    return path


def write_score_table(
    path: Path,
    task: Task,
    truth: Indicators,
    systems: Mapping[str, Indicators],
    groups: Sequence[str],
    notice: str,
) -> None:
    is_csv = path.suffix.lower() == ".csv"
    bounds = ["Macro-F1 low", "Macro-F1 high"] if is_csv else []
    rows = [["Model", "Macro-F1", *bounds, "Weighted F1", "Micro-F1", *(f"F1: {own}" for own in task.labels)]]
    for name, predicted in systems.items():
        macro, *others = vars(metrics.f1_scores(truth, predicted)).values()
        interval = metrics.interval(metrics.resampled_f1(truth, predicted, groups)[:, 0])
        first = list(map(percent, (macro, *interval))) if is_csv else [percent(macro, interval)]
        # A label that no row has is in no average, and has no F1.
        pairs = zip(metrics.f1_by_label(truth, predicted), truth.T, strict=True)
        by_label = [f1 if column.any() else None for f1, column in pairs]
        rows.append([name, *first, *map(percent, (*others, *by_label))])
    caption = (
        f"F1 in percent for {task.name}, on {len(truth):,} memes. Brackets hold 95% bootstrap intervals over "
        f"groups of reposts. The baselines were fitted to the run's training rows. {notice}"
    ).strip()
    text = (
        as_csv(rows) if is_csv else (as_markdown if path.suffix.lower() == ".md" else as_latex)(caption, rows)
    )
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8-sig" if is_csv else "utf-8")
