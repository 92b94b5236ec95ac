"""Kernel ridge regression, in which leaving a row out costs no second fit."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from m3h_local.records import Floats


def solve(kernel: Floats, targets: Floats, penalty: float, groups: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """Each row's weights, and what a fit without its group adds to that fit's mean target for it.

    The kernel must be centred. Only its upper triangle is read, and it is overwritten.
    """
    size, targets = len(targets), targets - targets.mean(axis=0)
    kernel[np.diag_indices(size)] += penalty
    factor = linalg.cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    weights = linalg.cho_solve((factor, True), targets, check_finite=False)
    # The kernel's inverse is `root @ root.T`, of which little is needed. The free intercept takes a constant
    # off every entry.
    root, constant = linalg.lapack.strtri(factor, lower=True, overwrite_c=True)[0].T, 1 / (penalty * size)
    held_out = np.zeros_like(targets)
    sizes = np.bincount(groups)[groups]
    if (alone := (sizes == 1) & (size > 1)).any():
        errors = weights[alone] / (np.einsum("ij,ij->i", root, root)[alone, None] - constant)
        held_out[alone] = targets[alone] * size / (size - 1) - errors
    for group in np.unique(groups[(sizes > 1) & (sizes < size)]):
        rows = np.flatnonzero(groups == group)
        errors = np.linalg.solve(root[rows] @ root[rows].T - constant, weights[rows])
        held_out[rows] = targets[rows] + targets[rows].sum(axis=0) / (size - len(rows)) - errors
    return weights, held_out
