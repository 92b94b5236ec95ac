import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest

from benchmarks.coverage import Study, coverage
from m3h_local.analysis.regression import Case, design_based_regression
from m3h_local.analysis.sampling import Sampling, cross_fitted
from m3h_local.analysis.shares import dispersion, newcombe, prediction_powered_share, wilson


def drawn(posts=20_000, labelled=500):
    random, numbers = np.random.default_rng(0), np.arange(posts)
    design = np.c_[np.ones(posts), random.normal(size=posts)]
    truth = random.random(posts) < expit(design @ [-1, 0.7])
    scores = expit(2 * (truth - 0.5) + random.normal(size=posts))
    return design, truth, scores, Sampling(numbers, numbers < labelled, numbers < 0)


def share_of(scores, truth, sampling):
    chances, sampled = cross_fitted(scores, truth, sampling), sampling.is_sampled
    pooled = dispersion(chances[sampled], truth[sampled])
    return prediction_powered_share(chances, truth, sampling, np.ones(len(truth)), pooled)


def test_newcombes_own_example():
    assert newcombe(56 / 70, wilson(56 / 70, 70), 48 / 80, wilson(48 / 80, 80)) == pytest.approx(
        (0.0524, 0.3339), abs=1e-4
    )


def test_a_score_that_says_nothing_gives_the_samples_own_interval():
    _, truth, scores, sampling = drawn(labelled=200)
    found = share_of(np.full(len(scores), 0.4), truth, sampling)
    expected = binomtest(int(truth[:200].sum()), 200).proportion_ci(method="wilson")
    assert found.interval(found.sampled) == pytest.approx(tuple(expected), abs=0.003)


def test_the_promised_labels_give_the_width():
    _, truth, scores, sampling = drawn(labelled=200)
    needed = share_of(scores, truth, sampling).labels_for(0.05)
    found = share_of(scores, truth, drawn(labelled=needed)[3])
    assert needed > 500 and np.ptp(found.interval(found.sampled)) == pytest.approx(0.05, abs=0.005)
    assert found.labels_for(0.005) is None


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mean", "ols", "logistic"])
def test_a_predicted_outcome_agrees_with_ppi_py(kind):
    """Both get the calibrated probabilities. Estimates and ends agree to a twentieth of the width."""
    import ppi_py

    design, truth, scores, sampling = drawn()
    chances = cross_fitted(scores, truth, sampling, others=None if kind == "mean" else design[:, 1])
    given = truth[:500] * 1.0, chances[:500], chances[500:]
    if kind == "mean":
        found = share_of(scores, truth, sampling)
        ours = np.array([[found.estimate, *found.interval(found.sampled)]])
    else:
        given = design[:500], *given[:2], design[500:], given[2]
        cases = [
            Case(design, np.full(len(truth), own), abs(1 - own - chances), truth == own) for own in (0, 1)
        ]
        fit = design_based_regression(cases, sampling, logistic=kind == "logistic")
        ours = np.array([[own.value, *own.interval] for own in fit])
    estimate, ends = (
        getattr(ppi_py, f"ppi_{kind}_pointestimate")(*given),
        getattr(ppi_py, f"ppi_{kind}_ci")(*given, alpha=0.05),
    )
    theirs = np.column_stack([estimate, *ends])
    assert (abs(ours - theirs).max(axis=1) < (theirs[:, 2] - theirs[:, 1]) / 20).all()


@pytest.mark.slow
@pytest.mark.parametrize(("separation", "widest"), [(2, 0.9), (0, 1.03)])
def test_intervals_hold_the_truth_and_are_no_wider_than_the_samples(separation, widest):
    for name, (given, holds, width) in coverage(Study(0.25, separation, 200, 0.5), trials=400).items():
        assert given == 1 and 0.92 < holds < 0.98 and width < widest, name
