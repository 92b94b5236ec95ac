import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve
from sklearn.metrics import f1_score

from m3h_local.analysis import metrics
from m3h_local.analysis.metrics import f1_scores


@pytest.mark.parametrize("average", ["macro", "weighted", "micro"])
def test_scores_equal_scikit_learns(average):
    random = np.random.default_rng(0)
    truth, predicted = random.random((2, 80, 5)) < 0.3
    assert getattr(f1_scores(truth, predicted), f"{average}_f1") == pytest.approx(
        f1_score(truth, predicted, average=average)
    )
    truth, predicted = random.integers(0, 4, (2, 80))  # The fifth label never occurs.
    one_hot = np.eye(5, dtype=bool)
    assert getattr(f1_scores(one_hot[truth], one_hot[predicted]), f"{average}_f1") == pytest.approx(
        f1_score(truth, predicted, average=average)
    )


def guesses(rows, seed=0, accuracy=0.7):
    random = np.random.default_rng(seed)
    truth = random.integers(0, 4, rows)
    predicted = np.where(random.random(rows) < accuracy, truth, (truth + random.integers(1, 4, rows)) % 4)
    return np.eye(4, dtype=bool)[truth], np.eye(4, dtype=bool)[predicted]


def test_scores_by_label_and_the_confusion_matrix_equal_scikit_learns():
    truth, predicted = guesses(90)
    predicted[predicted[:, 3]] = [True, False, False, False]  # The last label is never predicted.
    classes = truth.argmax(axis=1), predicted.argmax(axis=1)
    expected = reference.precision_recall_fscore_support(*classes, zero_division=0)[:3]
    measures = (metrics.precision_by_label, metrics.recall_by_label, metrics.f1_by_label)
    np.testing.assert_allclose([measure(truth, predicted) for measure in measures], expected)
    np.testing.assert_array_equal(metrics.confusion(truth, predicted), reference.confusion_matrix(*classes))


def test_calibration_error_equals_the_gap_in_scikit_learns_curve():
    def gap(happened, probabilities):
        observed, promised = calibration_curve(happened, probabilities, n_bins=10)
        sizes = np.histogram(probabilities, 10, (0, 1))[0]
        return np.average(abs(observed - promised), weights=sizes[sizes > 0])

    truth, predicted = guesses(300)
    probabilities = softmax(2 * predicted + np.random.default_rng(1).normal(size=truth.shape), axis=1)
    is_right = truth.argmax(axis=1) == probabilities.argmax(axis=1)
    errors = [
        metrics.calibration_error(truth, probabilities, multi_label=several) for several in (False, True)
    ]
    assert errors == pytest.approx(
        [gap(is_right, probabilities.max(axis=1)), np.mean(list(map(gap, truth.T, probabilities.T)))]
    )


def test_intervals_have_the_binomial_width_and_reposts_do_not_narrow_them():
    truth, predicted = guesses(600)
    groups = list(map(str, range(600)))
    low, high = metrics.interval(metrics.resampled_f1(truth, predicted, groups)[:, 2])
    accuracy = f1_scores(truth, predicted).micro_f1
    margin = 1.96 * np.sqrt(accuracy * (1 - accuracy) / 600)
    assert (low, high) == pytest.approx((accuracy - margin, accuracy + margin), abs=0.004)
    reposted = metrics.resampled_f1(np.tile(truth, (4, 1)), np.tile(predicted, (4, 1)), groups * 4)
    assert metrics.interval(reposted[:, 2]) == pytest.approx((low, high))
