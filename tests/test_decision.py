import numpy as np
import pytest
from scipy.special import softmax

from m3h_local.classifier.decision import Decision, best_threshold
from m3h_local.classifier.linear import LinearHead
from m3h_local.records import Meme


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


@pytest.mark.parametrize("present", [(0, 2), (0, 1, 3)])
def test_the_linear_head_predicts_only_labels_it_saw_and_reloads(present, tmp_path):
    classes = np.array(present * 4)
    memes = [Meme("x", ocr_text=["aaa", "bbb", "ccc", "ddd"][number]) for number in classes]
    vectors = np.zeros((len(memes), 2, 3), dtype=np.float32)
    head = LinearHead.fit(memes, vectors, np.eye(4, dtype=bool)[classes], multi_label=False, c=4)
    head.save(tmp_path / "linear")
    logits = LinearHead.load(tmp_path / "linear").logits(memes, vectors)
    np.testing.assert_array_equal(logits, head.logits(memes, vectors))
    np.testing.assert_array_equal(logits.argmax(axis=1), classes)
    assert softmax(logits, axis=1)[:, present].sum(axis=1) == pytest.approx(1)
