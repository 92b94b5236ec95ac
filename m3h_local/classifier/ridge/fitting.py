"""Fits the linear head, and calibrates it on predictions for rows that were left out."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from m3h_local.classifier.calibration import logit_scaling
from m3h_local.classifier.ridge.head import Fit, KernelRidgeHead, fit_names
from m3h_local.classifier.ridge.kernels import Vectors, scaling_of
from m3h_local.classifier.ridge.selection import Recipe, choose_recipe
from m3h_local.classifier.ridge.solver import solve
from m3h_local.classifier.ridge.tfidf import Terms
from m3h_local.records import Floats, Indicators
from m3h_local.stages.features.blocks import Block, Features

# A kernel grows with the square of its rows. More are dealt into parts, whose fits are averaged.
MOST_ROWS = 10_000


def fit_head(
    features: Features,
    truth: Indicators,
    groups: Sequence[str] | NDArray[np.str_],
    penalty: float,
    *,
    multi_label: bool = False,
    fixed_penalty: bool = False,
) -> tuple[KernelRidgeHead, Floats]:
    """The head, and each row's logits from a fit without its group."""
    (terms, tfidf), scaling = Terms.fitted_to(features.memes), scaling_of(features)
    vectors, numbers = Vectors.joined(tfidf, features, scaling), np.unique(groups, return_inverse=True)[1]
    # At the precision in which they are stored.
    dense = {
        b: v.astype(np.float16).astype(np.float32)
        for b, v in vectors.blocks.items()
        if not sparse.issparse(v)
    }
    vectors = replace(vectors, blocks={**vectors.blocks, **dense})
    recipe = choose_recipe(vectors, truth, numbers, penalty, fixed_penalty=fixed_penalty)

    wanted = {"whole": list(vectors.blocks)}
    if any(block.reads == "picture" for block in dense):
        wanted |= {
            f"no-{part}": [b for b in vectors.blocks if b.reads != part] for part in ("picture", "text")
        }
    fits, logits, names = {}, np.zeros(truth.shape, np.float32), fit_names(features, wanted)
    for name, blocks in wanted.items():
        fits[name], held_out = _fit(vectors, blocks, truth, numbers, recipe, multi_label)
        logits[names == name] = held_out[names == name]
    return KernelRidgeHead(terms, scaling, {block.name: own for block, own in dense.items()}, fits), logits


def _fit(
    vectors: Vectors,
    blocks: Sequence[Block],
    truth: Indicators,
    groups: NDArray[np.intp],
    recipe: Recipe,
    multi_label: bool,
) -> tuple[Fit, Floats]:
    parts, held_out = math.ceil(len(truth) / MOST_ROWS), np.zeros(truth.shape, np.float32)
    weights = {block: np.zeros(truth.shape, np.float32) for block in blocks}
    baselines: dict[str, Floats] = {}
    # More views or reposts of the same memes are no more evidence.
    penalty = recipe.penalty * max(sum(map(recipe.weight, blocks)), 1) * len(groups) / (groups.max() + 1)
    for rows in filter(len, (np.flatnonzero(groups % parts == part) for part in range(parts))):
        own, kernel = vectors.take(rows) if parts > 1 else vectors, np.zeros((len(rows),) * 2, np.float32)
        centrings = {b: own.add_centred(kernel, b, recipe.gamma(b), recipe.weight(b)) for b in blocks}
        solution, held_out[rows] = solve(kernel, truth[rows].astype(np.float32), penalty, groups[rows])
        for block, (scale, members, means) in centrings.items():
            scale *= recipe.weight(block) / parts
            for member in members.values():
                weights[block][rows[member]] = scale * (solution[member] - solution[member].mean(axis=0))
            present = sum(member.sum() for member in members.values())
            overall = sum(means[name] * member.sum() / present for name, member in members.items())
            for name, mean in {**means, "": overall}.items() if present else ():
                key = f"{block.name}.{name}"
                baselines[key] = baselines.get(key, 0) + mean @ weights[block][rows]

    has_any = np.any([np.zeros(len(truth), bool), *map(vectors.have, blocks)], axis=0)
    scales, bias = logit_scaling(held_out[has_any], truth[has_any], truth.mean(axis=0), multi_label)
    for block in filter(lambda block: sparse.issparse(vectors.blocks[block]), blocks):
        tfidf = vectors.blocks[block]
        weights[block] = _shared_length(tfidf, truth) * (tfidf.T @ weights[block])
    fit = Fit(
        weights={block.name: own * scales for block, own in weights.items()},
        gammas={block.name: np.array([recipe.gamma(block)], np.float32) for block in blocks},
        baselines={key: own.astype(np.float32) * scales for key, own in baselines.items()},
        bias=bias,
    )
    return fit, held_out * scales + bias


def _shared_length(tfidf: Any, truth: Indicators) -> float:
    """The usual length of a labelled row without the terms that it alone has.

    A new meme's vector is made of known terms alone, and would else count for more than a left-out row's.
    A gate's background is left aside, since its cutoff must suit new memes like the labelled ones.
    """
    is_shared, tfidf = tfidf.getnnz(axis=0) > 1, tfidf[np.flatnonzero(truth.any(axis=1))]
    shared = tfidf[:, np.flatnonzero(is_shared)]
    return float(np.sqrt(shared.power(2).sum() / max(1, (tfidf.getnnz(axis=1) > 0).sum()))) or 1.0
