"""Kernel ridge regression, in which leaving a row out costs no second fit."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from m3h_local.records import Floats


def solve(kernel: Floats, targets: Floats, penalty: float, groups: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """Each row's weights, and what a fit without its group adds to that fit's mean target for it.

    The kernel must be centred, and is overwritten.
    """
    size, targets = len(targets), targets - targets.mean(axis=0)
    kernel[np.diag_indices(size)] += penalty
    factor, _ = linalg.cho_factor(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    weights = linalg.cho_solve((factor, True), targets, check_finite=False)
    # Only its lower triangle is filled. The free intercept takes a constant off every entry.
    inverse, constant = linalg.lapack.spotri(factor, lower=True, overwrite_c=True)[0], 1 / (penalty * size)
    held_out = np.zeros_like(targets)
    sizes = np.bincount(groups)[groups]
    if (alone := (sizes == 1) & (size > 1)).any():
        errors = weights[alone] / (inverse.diagonal()[alone, None] - constant)
        held_out[alone] = targets[alone] * size / (size - 1) - errors
    for group in np.unique(groups[(sizes > 1) & (sizes < size)]):
        rows = np.flatnonzero(groups == group)
        lower = np.tril(inverse[np.ix_(rows, rows)])
        errors = np.linalg.solve(lower + np.tril(lower, -1).T - constant, weights[rows])
        held_out[rows] = targets[rows] + targets[rows].sum(axis=0) / (size - len(rows)) - errors
    return weights, held_out
