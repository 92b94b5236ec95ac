"""Reads a formula with `formulaic`, and takes posts to a regression. A formula runs no code."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from m3h_local.analysis.metrics import Numbers
from m3h_local.analysis.regression import Case, Estimate, design_based_regression
from m3h_local.analysis.sampling import Sampling, cross_fitted
from m3h_local.errors import M3HError, first_line
from m3h_local.records import Indicators

MOST_COEFFICIENTS, MOST_LABELS = 60, 7
# The sampled clusters that must have each label, and that must lack it.
FEWEST_EVENTS = 10
FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "C": lambda values: values.map(
        lambda own: f"{own:g}" if isinstance(own, float) else own, na_action="ignore"
    ).astype("category"),
    "log": np.log,
    "log1p": np.log1p,
    "asinh": np.arcsinh,
    "scale": lambda values: (values - values.mean()) / values.std(),
}
_CALL = re.compile(rf"`[^`]*`|(?<![\w.])({'|'.join(FUNCTIONS)})\(\s*`?([^`()]+?)`?\s*\)")


@dataclass(frozen=True)
class Label:
    """An entry for each post."""

    scores: Numbers
    is_given: Indicators
    is_true: Indicators


@dataclass(frozen=True)
class Formula:
    parsed: Any
    # By the name that stands in it, a function's name or nothing, and the variable.
    factors: Mapping[str, tuple[str, str]]

    @classmethod
    def parse(cls, text: str) -> "Formula":
        import formulaic

        calls: dict[str, tuple[str, str]] = {}

        def quoted(match: re.Match[str]) -> str:
            if not match[1]:
                return match[0]
            calls[name := f"{match[1]}({match[2]})"] = match[1], match[2]
            return f"`{name}`"

        advice = "Write it as 'score ~ Nervousness + subreddit', with _ for a space in a name."
        try:
            parsed: Any = formulaic.Formula(_CALL.sub(quoted, text))
            factors = [factor for term in (*parsed.lhs, *parsed.rhs) for factor in term.factors]
        except Exception as error:  # Its parser also lets Python's own errors through.
            cause = "it needs one ~" if isinstance(error, AttributeError) else first_line(error)
            raise M3HError(f"The formula cannot be read: {cause.rstrip('.')}. {advice}") from None
        names = [own.expr for own in factors if own.eval_method.value == "lookup"]
        if code := [own.expr for own in factors if own.expr not in (*names, "1")] + [
            own.expr for own in factors if own.eval_method.value == "python"
        ]:
            raise M3HError(
                f"A formula runs no code, such as {code[0]}. It may use names, + - : * and "
                f"{', '.join(FUNCTIONS)}."
            )
        if len(parsed.lhs) != 1 or len(parsed.lhs[0].factors) != 1 or not len(parsed.rhs):
            raise M3HError(f"The formula needs one outcome before the ~, and something after it. {advice}")
        if names[0] in names[1:]:
            raise M3HError(f"{names[0]} stands on both sides of the formula. Remove one.")
        return cls(parsed, {name: calls.get(name, ("", name)) for name in names})

    @property
    def outcome(self) -> str:
        return next(iter(self.factors))


@dataclass(frozen=True)
class Fit:
    estimates: dict[str, Estimate]
    is_logistic: bool


def fit_formula(
    formula: Formula,
    columns: Any,
    labels: Mapping[str, Label],
    sampling: Sampling,
    *,
    are_exclusive: bool,
    linear: bool = False,
) -> Fit:
    """`columns` is a DataFrame with the formula's other variables, and no gaps.

    With no labelled post, the classifier's labels stand for the true ones.
    """
    if len(labels) > MOST_LABELS or (len(labels) > 3 and not are_exclusive):
        raise M3HError(f"A formula may hold {MOST_LABELS} labels, or 3 that can go together. Drop some.")
    is_corrected = bool(labels and sampling.inverse_chances.any())
    if is_corrected and not (sampling.is_sampled.any() or sampling.is_known.all()):
        raise M3HError("No sampled post has all of the formula's variables. Label more, or drop some.")
    if not is_corrected:
        design, outcome = _matrices(
            formula, columns.assign(**{k: own.is_given * 1.0 for k, own in labels.items()})
        )
        everyone = np.ones(len(outcome), bool)
        cases, sampling = (
            [Case(design.to_numpy(), outcome, everyone * 1.0, everyone)],
            Sampling(sampling.clusters, ~everyone, everyone),
        )
    else:
        design, cases = _cases(formula, columns, labels, sampling, are_exclusive)
    products = sum((own.design.T * own.probabilities) @ own.design for own in cases)
    scales = np.sqrt(np.diagonal(products)).clip(1e-300)
    if np.linalg.matrix_rank(products / np.outer(scales, scales), tol=1e-10) < len(scales):
        raise M3HError(
            "Some of the formula's terms never vary, or follow from the others, as one label does from "
            "all the rest. Drop one."
        )
    is_logistic = not linear and all(np.isin(own.outcome, (0, 1)).all() for own in cases)
    estimates = design_based_regression(cases, sampling, logistic=is_logistic)
    if is_corrected and not all(has_events(own.is_true, sampling) for own in labels.values()):
        estimates = [Estimate(own.value, None, None) for own in estimates]
    return Fit(dict(zip(design.columns, estimates, strict=True)), is_logistic)


def _cases(
    formula: Formula, columns: Any, labels: Mapping[str, Label], sampling: Sampling, are_exclusive: bool
) -> tuple[Any, list[Case]]:
    """One for each combination of the labels that a person or the classifier has given."""
    is_labelled = sampling.is_sampled | sampling.is_known
    truth, given = (
        np.array([getattr(own, name) for own in labels.values()]) for name in ("is_true", "is_given")
    )
    codes = 2 ** np.arange(len(labels)) @ np.hstack([truth[:, is_labelled], given])
    combinations = [[bool(code >> at & 1) for at in range(len(labels))] for code in np.unique(codes)]
    matrices = [
        _matrices(formula, columns.assign(**dict(zip(labels, map(float, own), strict=True))))
        for own in combinations
    ]
    plain, outcome = matrices[0]
    others = plain.loc[:, plain.std() > 0].to_numpy()
    told = None if formula.outcome in labels else outcome
    chances = np.array(
        [cross_fitted(own.scores, own.is_true, sampling, told, others) for own in labels.values()]
    )
    chances /= chances.sum(axis=0).clip(1) if are_exclusive else 1
    cases = []
    for combination, (design, outcome) in zip(np.array(combinations)[..., None], matrices, strict=True):
        probabilities = np.where(combination, chances, 1 - chances).prod(axis=0)
        if are_exclusive:
            probabilities = chances[combination.argmax()] if combination.any() else 1 - chances.sum(axis=0)
        cases.append(Case(design.to_numpy(), outcome, probabilities, (truth == combination).all(axis=0)))
    total = np.sum([own.probabilities for own in cases], axis=0).clip(1e-12)
    return plain, [replace(own, probabilities=own.probabilities / total) for own in cases]


def _matrices(formula: Formula, columns: Any) -> tuple[Any, Numbers]:
    if columns[formula.outcome].dtype != float:
        raise M3HError(
            f"The outcome {formula.outcome} is not a number or a label. Correct its cells, or choose another."
        )
    sizes = {name: columns[name].nunique() if columns[name].dtype != float else 1 for name in formula.factors}
    terms = ([sizes.get(own.expr, 1) for own in term.factors] for term in formula.parsed.rhs)
    if sum(map(math.prod, terms)) > MOST_COEFFICIENTS:
        largest = max(sizes, key=sizes.__getitem__)
        raise M3HError(
            f"The formula has over {MOST_COEFFICIENTS} coefficients, and {largest} is read as "
            f"{sizes[largest]:,} categories. If it holds numbers, correct the cells that do not. If it holds "
            "dates, write `time`. Otherwise join some, or drop it."
        )
    design = formula.parsed.rhs.get_model_matrix(columns, context={}).astype(float)
    return design, columns[formula.outcome].to_numpy()


def has_events(is_true: Indicators, sampling: Sampling) -> bool:
    counted = sampling.is_sampled | (sampling.is_known & (sampling.is_sampled | sampling.is_known).all())
    return all(
        len(set(sampling.clusters[counted & (is_true == own)])) >= FEWEST_EVENTS for own in (False, True)
    )
