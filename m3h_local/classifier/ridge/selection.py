"""Chooses the blocks' weights, the kernels' width and the penalty, by leave-one-out on the user's rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas

from m3h_local.classifier.ridge.kernels import Vectors
from m3h_local.classifier.ridge.solver import solve
from m3h_local.records import Floats, Indicators
from m3h_local.stages.features.blocks import Block

# The search runs on a sample of this size, with one row from each group.
MOST_ROWS = 1500
# Each choice may be multiplied or divided by the step, this many times.
STEP, MOST_STEPS = 3.0, 2
# The log-likelihood that the first step from a default must gain. Few rows seldom can, and keep the defaults.
STEP_COST = 2.0
# With this many rows, a block has lost half of its few-shot weight.
FEW_ROWS = 100


@dataclass(frozen=True)
class Recipe:
    """By how many steps each choice leaves its default. The choices are blocks, `gamma` and `penalty`."""

    steps: Mapping[str, int]
    default_penalty: float
    # The distinct memes that are learnt from.
    rows: int

    def weight(self, block: Block) -> float:
        default = block.weight + block.few_shot_weight * FEW_ROWS / (FEW_ROWS + self.rows)
        return float(default * STEP ** self.steps.get(block.name, 0))

    def gamma(self, block: Block) -> float:
        return float(block.gamma * STEP ** self.steps.get("gamma", 0))

    @property
    def penalty(self) -> float:
        """As a share of the weights' sum."""
        return float(self.default_penalty * STEP ** self.steps.get("penalty", 0))


def choose_recipe(
    vectors: Vectors, truth: Indicators, groups: NDArray[np.intp], penalty: float, *, fixed_penalty: bool
) -> Recipe:
    firsts = np.unique(groups, return_index=True)[1]
    rows = np.random.default_rng(0).permutation(firsts)[:MOST_ROWS]
    vectors, shares = vectors.take(rows), truth[rows].mean(axis=0)
    varies = (shares > 0) & (shares < 1)
    # At equal variance, a rare label counts as much as a common one.
    targets = ((truth[rows] - shares)[:, varies] / np.sqrt(shares * (1 - shares))[varies]).astype(np.float32)

    @cache
    def kernel(block: Block, gamma: float) -> Floats:
        vectors.add_centred(alone := np.zeros((len(rows), len(rows)), np.float32), block, gamma)
        return alone

    def merit(steps: Mapping[str, int]) -> float:
        recipe = Recipe(steps, penalty, len(firsts))
        total = np.zeros((len(rows), len(rows)), np.float32)
        for block in vectors.blocks:
            blas.saxpy(kernel(block, recipe.gamma(block)).ravel(), total.ravel(), a=recipe.weight(block))
        ridge = recipe.penalty * sum(map(recipe.weight, vectors.blocks))
        _, held_out = solve(total, targets, ridge, np.arange(len(rows)))
        # By their correlation, since calibration will set the scale.
        fit = max(0.0, float((held_out * targets).sum())) ** 2 / ((held_out**2).sum() * targets.size + 1e-9)
        likelihood = -len(rows) * max(1, varies.sum() - 1) / 2 * math.log(1.01 - fit)
        return float(likelihood - STEP_COST * sum(step**2 for step in steps.values()))

    best = dict[str, int]()
    if not varies.any() or not vectors.blocks:
        return Recipe(best, penalty, len(firsts))
    record = merit(best)
    for choice in (*(block.name for block in vectors.blocks), "gamma", *["penalty"] * (not fixed_penalty)):
        for direction in (1, -1):
            for steps in range(direction, direction * (MOST_STEPS + 1), direction):
                if (found := merit(best | {choice: steps})) <= record:
                    break
                best, record = best | {choice: steps}, found
            if choice in best:
                break
    return Recipe(best, penalty, len(firsts))
