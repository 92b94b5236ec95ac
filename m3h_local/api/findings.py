"""Takes the columns that a report asks for, and the predictions, to its findings."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np

from m3h_local.analysis.findings import Coefficient, Prevalence, RegressionModel
from m3h_local.analysis.formula import FUNCTIONS, Formula, Label, fit_formula
from m3h_local.analysis.prevalence import ANY_LABEL, Posts, numbered, prevalence, trend
from m3h_local.analysis.sample import Sample, check_sample, is_lopsided
from m3h_local.data.dates import DATE_NAMES, days_of, period_of
from m3h_local.data.strata import BLANK, PostColumns, as_name, with_rare_joined
from m3h_local.data.tables.cells import is_missing, mark_of
from m3h_local.errors import M3HError
from m3h_local.notices import count, log
from m3h_local.records import Post, Prediction
from m3h_local.reports.options import Report
from m3h_local.tasks import Task, fold

TIME = "time"
# Under `no_images`, a smaller part could give a post away.
FEWEST_NAMED = 5
MOSTLY_NUMBERS = 0.5
# A smaller category is no reference, since no coefficient could then have an interval.
FEWEST_IN_REFERENCE = 30
MOST_PERIODS, MOST_TREND_PARTS = 800, 6


def wanted_columns(options: Report) -> set[str]:
    by, variables = (
        options.split_by or "",
        Formula.parse(options.regress).factors.values() if options.regress else (),
    )
    dates = [options.date] if options.date else DATE_NAMES if options.over or options.regress else ()
    return {by, *by.split(","), options.cluster or "", *dates, *(name for _, name in variables)}


class Study:
    """Building one checks every column that the options name, so it can be done before the long work."""

    def __init__(self, options: Report, posts: Sequence[Post], task: Task) -> None:
        self.options, self.columns, self.task = (
            options,
            PostColumns(posts, hides_names=options.no_images),
            task,
        )
        self._fewest = FEWEST_NAMED if options.no_images else 1
        self.parts = self.columns.parts(options.split_by) if options.split_by else []
        self.periods = self._periods() if options.over else []
        self.formula = Formula.parse(options.regress) if options.regress else None
        self.labels, self.variables = dict[str, str](), dict[str, Any]()
        for factor, (function, name) in self.formula.factors.items() if self.formula else ():
            if (label := self._label(name)) and function:
                raise M3HError(f"{label} is a label, which is 1 or 0. Write it without {function}().")
            if label:
                self.labels[factor] = label
            else:
                self.variables[factor] = self._variable(function, name)
        self.clusters = self.columns.cells(options.cluster, "--cluster") if options.cluster else None

    def findings(self, rows: Sequence[Prediction], sample: Sample) -> Prevalence:
        options, posts = self.options, Posts.of(rows, self.task, sample.labels)
        if sample.labels and len(posts.places):
            check_sample(sample, posts)
            kept, sampled = (
                posts.places[~posts.sampling.is_known],
                posts.sampling.is_sampled[~posts.sampling.is_known],
            )
            for flag, names in (("--by", self.parts), ("--over", self.periods)):
                if names and sampled.any() and is_lopsided(sampled, [names[at] for at in kept]):
                    log.warning(
                        f"The labelled posts crowd into some parts of {flag}, so they seem not to be a "
                        "random sample of the whole. If they are not, the corrected estimates are wrong."
                    )
        result = prevalence(
            rows, posts, with_rare_joined(self.parts, self._fewest), options.width_as_fraction
        )
        result = replace(result, by=options.split_by, over=options.over)
        if options.over:
            shares = trend(posts, self.periods, with_rare_joined(self.parts, self._fewest, MOST_TREND_PARTS))
            undated = sum(not self.periods[at] for at in posts.places)
            if hidden := len({(own.split, own.period) for own in shares if own.n < self._fewest}):
                log.warning(
                    f"--no-images leaves out {count(hidden, 'point')} of the trend, which have under "
                    f"{FEWEST_NAMED} posts."
                )
            result = replace(result, trend=[own for own in shares if own.n >= self._fewest], undated=undated)
        return self._with_regression(result, posts, self.formula) if self.formula else result

    @cached_property
    def _days(self) -> list[date | None]:
        """A folder may hold the posts of several scrapers, each with a column of its own."""
        if not (
            names := [self.options.date]
            if self.options.date
            else list(filter(self.columns.field, DATE_NAMES))
        ):
            raise M3HError(
                "The posts have no column of dates, such as created_utc or date. Name it with --date COLUMN."
            )
        days: list[date | None] = [None] * len(self.columns.posts)
        for name in names:
            if rows := [row for row, day in enumerate(days) if day is None]:
                cells = self.columns.cells(name, "--date")
                for row, day in zip(
                    rows, days_of([cells[row] for row in rows], name, self.options.day_first), strict=True
                ):
                    days[row] = day
        if not any(days):
            raise M3HError(f"The column {names[0]} is empty. Name another with --date COLUMN.")
        return days

    def _periods(self) -> list[str]:
        assert self.options.over
        names = {day: period_of(day, self.options.over) if day else "" for day in set(self._days)}
        if (size := len(set(names.values()))) > MOST_PERIODS:
            raise M3HError(
                f"The posts fall in {size:,} periods, and {MOST_PERIODS} is the most. Give --over a "
                "longer one."
            )
        return list(map(names.__getitem__, self._days))

    def _label(self, name: str) -> str | None:
        label = ANY_LABEL if fold(name) == fold(ANY_LABEL) else self.task.canonical(name)
        # A task's abbreviation, such as ID, does not hide a column.
        is_hidden = label and fold(label) != fold(name) and self.columns.field(name)
        return label if label in (*self.task.labels, ANY_LABEL) and not is_hidden else None

    def _variable(self, function: str, name: str) -> Any:
        """Floats with NaN where one is missing, or else names."""
        import pandas

        if name == TIME and (not self.columns.field(name) or self.options.date == name):
            first = min(filter(None, self._days))
            values = pandas.Series(
                [(own - first).days / 365.25 if own else None for own in self._days], dtype=float
            )
        else:
            cells = self.columns.cells(name, "--regress a label, `time`, or")
            values = pandas.Series(list(map(as_name, cells)), dtype=object)
            values = values.mask(
                values.isin([own for own in values.unique() if own == BLANK or is_missing(own)])
            )
            distinct = values.dropna().unique()
            if None not in (numbers := {own: _number(own) for own in distinct}).values():
                values = values.map(numbers).astype(float)
            elif function != "C" and (function or values.map(numbers).notna().mean() > MOSTLY_NUMBERS):
                word = next(own for own in distinct if numbers[own] is None)
                raise M3HError(
                    f"{name} is to hold numbers, but has '{word[:60]}'. Correct or empty such cells, or "
                    f"write C({name}) for categories."
                )
        with np.errstate(all="ignore"):
            result = FUNCTIONS[function](values) if function else values
        if result.dtype == float and (lost := (~np.isfinite(result) & values.notna()).sum()):
            raise M3HError(
                f"{function}({name}) has no value for {count(lost, 'post')}. asinh() takes any number."
            )
        return result

    def _with_regression(self, result: Prevalence, posts: Posts, formula: Formula) -> Prevalence:
        import pandas

        table = pandas.DataFrame(self.variables, index=range(len(self.columns.posts))).iloc[posts.places]
        if not len(kept := np.flatnonzero(table.notna().all(axis=1))):
            raise M3HError("No post that was classified has all of the formula's variables. Drop some.")
        table, sampling = table.iloc[kept].reset_index(drop=True), posts.sampling.take(kept)
        references = {}
        for name in (name for name in table if table[name].dtype != float):
            sizes = table[name].value_counts().loc[lambda own: own > 0].sort_index()
            first = sizes.index[0] if sizes.iloc[0] >= FEWEST_IN_REFERENCE else sizes.idxmax()
            order = [first, *sizes.index.drop(first)]
            shown = [
                own if sizes[own] >= self._fewest else f"(small category {at})"
                for at, own in enumerate(order)
            ]
            table[name] = pandas.Categorical(table[name], order).rename_categories(shown)
            references[name] = str(shown[0])
        if self.clusters is not None:
            names = [self.clusters[at] for at in posts.places[kept]]
            pairs = zip(names, sampling.clusters.tolist(), strict=True)
            # A post whose author is gone belongs with its reposts alone.
            clusters = numbered(f"\0{group}" if _is_nobody(name) else as_name(name) for name, group in pairs)
            sampling = replace(sampling, clusters=clusters)
        columns = {factor: posts.labels.index(label) for factor, label in self.labels.items()}
        labels = {
            factor: Label(*(own[kept, column] for own in (posts.scores, posts.predicted, posts.truth)))
            for factor, column in columns.items()
        }
        are_exclusive = not self.task.multi_label and ANY_LABEL not in self.labels.values()
        fit = fit_formula(
            formula, table, labels, sampling, are_exclusive=are_exclusive, linear=self.options.linear
        )
        if left_out := len(posts.places) - len(kept):
            log.warning(
                f"The regression leaves out {count(left_out, 'post')} that lack one of its variables."
            )
        model = RegressionModel(
            formula=" ".join(str(self.options.regress).split()),
            kind="logistic" if fit.is_logistic else "linear",
            n=len(kept),
            left_out=left_out,
            labelled=int(sampling.is_sampled.sum()),
            clustered_by=self.options.cluster or "group of reposts",
            clusters=int(sampling.clusters.max()) + 1,
            references=references,
            has_time=TIME in self.variables and not self.columns.field(TIME),
            has_labels=bool(labels),
            corrected=bool(labels) and posts.can_correct,
        )
        has_p = model.corrected or not labels
        terms = [
            Coefficient(k, own.value, own.interval, own.p if has_p else None)
            for k, own in fit.estimates.items()
        ]
        return replace(result, regression=terms, regression_model=model)


def _number(text: str) -> float | None:
    """A comma before three digits may mark thousands or decimals, and is left to the user."""
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?\d+,(?!\d{3}$)\d+", text, re.IGNORECASE):
        return float(text.replace(",", "."))
    return float(bool(mark_of(text))) if text.lower() in ("true", "false") else None


def _is_nobody(name: object) -> bool:
    return is_missing(name) or name in ("[deleted]", "[removed]", "Anonymous")
