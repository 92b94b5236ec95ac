import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from scipy.special import softmax

from m3h_local.classifier.calibration import Decision, best_threshold


def test_a_blend_finds_the_informative_head_and_its_temperature():
    random = np.random.default_rng(0)
    signal, noise = random.normal(size=(2, 3000, 4))
    truth = random.multinomial(1, softmax(2 * signal, axis=1)).astype(bool)
    weights = Decision.fit({"linear": noise, "bart": signal}, truth, multi_label=False).weights
    assert weights == pytest.approx({"linear": 0, "bart": 2}, abs=0.15)


def test_a_threshold_lies_midway_between_the_classes():
    probabilities = np.array([0.05, 0.1, 0.3, 0.4])
    assert best_threshold(probabilities, probabilities > 0.2) == pytest.approx(0.2, abs=0.011)
    assert best_threshold(probabilities, probabilities > 1) == 0.5
    assert best_threshold(probabilities, probabilities > 0) < 0.05


def test_a_threshold_is_steady_from_one_small_sample_to_the_next():
    samples = np.random.default_rng(0).random((40, 2, 200))
    thresholds = [best_threshold(chances, draws < chances) for chances, draws in samples]
    # For uniform, calibrated scores, F1 peaks at the root of t^2 - 3t + 1.
    assert np.mean(thresholds) == pytest.approx((3 - 5**0.5) / 2, abs=0.03)
    assert np.std(thresholds) < 0.06


@examples(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 8), st.integers(40, 300), st.floats(1e-4, 0.2))
def test_a_rare_label_s_threshold_passes_some_memes_and_not_most(positives, rows, spread):
    scores = positives / rows + spread * np.random.default_rng(rows).random(rows)
    passed = scores > best_threshold(scores, np.arange(rows) < positives)
    assert 0 < passed.mean() <= 0.5


def test_a_few_validation_rows_do_not_unseat_a_calibrated_head():
    random = np.random.default_rng(0)
    truth = np.eye(3, dtype=bool)[[0, 1, 2, 0, 1]]
    logits = {"linear": random.normal(truth), "bart": 2.0 * truth}
    weights = Decision.fit(logits, truth, multi_label=False, trusted="linear").weights
    assert weights["linear"] > 0.9 > 0.3 > weights["bart"]
