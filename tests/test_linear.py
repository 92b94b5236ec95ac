import numpy as np
import pytest
import torch
import transformers
from scipy.special import softmax
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler, normalize

from m3h_local import M3HError, predict
from m3h_local.features.blocks import Block, Features, Match
from m3h_local.features.encoder_states import Encoder
from m3h_local.features.retrieval import VOTES, with_neighbors
from m3h_local.features.sentence_embedding import TEXT_EMBEDDING
from m3h_local.heads.linear import kernel_ridge
from m3h_local.heads.linear.kernel_ridge import KernelRidgeHead
from m3h_local.records import Meme
from m3h_local.tasks import load_task

STATES = Encoder.blocks[0]


def invent(classes, seed=0):
    """Features that hint at the classes, with no reasoning and no votes."""
    random = np.random.default_rng(seed)
    memes = [Meme("x", ocr_text=f"{'abcd'[number] * 3} w{random.integers(9)}") for number in classes]
    vectors, states = random.normal(np.eye(4)[classes], size=(2, len(memes), 4)).astype(np.float32)
    return Features(memes, {TEXT_EMBEDDING: vectors, STATES: states, Encoder.blocks[1]: 0 * states})


@pytest.mark.parametrize("present", [(0, 2), (0, 1, 3)])
def test_it_predicts_only_labels_it_saw_and_reloads(present, tmp_path):
    classes = np.array(present * 4)
    head = KernelRidgeHead.fit(invent(classes), np.eye(4, dtype=bool)[classes], 0.1)
    head.save(tmp_path / "linear")
    logits = KernelRidgeHead.load(tmp_path / "linear").logits(invent(classes))
    np.testing.assert_array_equal(logits, head.logits(invent(classes)))
    np.testing.assert_array_equal(logits.argmax(axis=1), classes)
    assert softmax(logits, axis=1)[:, present].sum(axis=1) == pytest.approx(1)


def test_it_equals_scikit_learns_kernel_ridge(monkeypatch):
    monkeypatch.setattr(kernel_ridge, "CHUNK_ROWS", 7)
    classes = np.arange(40) % 4
    old, new, truth = invent(classes), invent(classes, 1), np.eye(4, dtype=bool)[classes]
    head = KernelRidgeHead.fit(old, truth, 0.5)
    scaled = StandardScaler().fit(old.blocks[STATES]).transform

    def kernel(features):
        total = (head.terms.of(features.memes) @ head.terms.of(old.memes).T).toarray()
        for block, scale, weight, gamma in ((TEXT_EMBEDDING, np.array, 1, 2), (STATES, scaled, 2, 1)):
            rows, columns = (normalize(scale(own.blocks[block])) for own in (features, old))
            total += weight * rbf_kernel(rows, columns, gamma / 2)
        return total / 5

    expected = (
        KernelRidge(0.5, kernel="precomputed").fit(kernel(old), truth - 0.25).predict(kernel(new)) + 0.25
    )
    np.testing.assert_allclose(head.logits(new) / kernel_ridge.LOGIT_SCALE + 0.5, expected, atol=2e-3)


def test_a_large_set_is_fitted_in_parts_to_nearly_the_same_effect(monkeypatch):
    classes = np.random.default_rng(0).integers(4, size=300)
    truth = np.eye(4, dtype=bool)[classes]
    whole = KernelRidgeHead.fit(invent(classes), truth, 0.3).logits(invent(classes, 1))
    monkeypatch.setattr(kernel_ridge, "MOST_ROWS", 100)
    parts = KernelRidgeHead.fit(invent(classes), truth, 0.3).logits(invent(classes, 1))
    assert 0 < np.abs(parts - whole).mean() < 0.15 * np.abs(whole).mean()


def test_nearer_neighbours_have_more_votes():
    nearest = [
        Match(Meme("x", labels=(label,)), 1) for label in ("Excessive Worry", "Nervousness", "Restlessness")
    ]
    features = with_neighbors(Features([Meme("a"), Meme("b")]), [nearest, []], load_task("anxiety"), 2)
    assert features.blocks[VOTES].tolist() == [[0.5, 0, 1, 0, 0, 0], [0] * 6]


def test_a_row_that_lacks_a_block_is_scored_alike_whether_or_not_its_batch_has_it():
    classes, extra = np.arange(12) % 4, Block("extra", "picture", standardised=True)
    plain, vectors = invent(classes), np.eye(4, dtype=np.float32)[classes]
    vectors[0] = 0
    features = Features(plain.memes, {**plain.blocks, extra: vectors})
    head = KernelRidgeHead.fit(features, np.eye(4, dtype=bool)[classes], 0.1)
    together, without = head.logits(features), head.logits(plain)
    np.testing.assert_allclose(together[0], without[0], atol=1e-5)
    assert np.abs(together - without)[1:].max(axis=1).min() > 0.1


def test_encoder_states_are_the_models_own_whatever_the_padding(settings):
    folder = settings.encoder.model
    tokens = transformers.AutoTokenizer.from_pretrained(folder)("awake", return_tensors="pt").input_ids
    with torch.no_grad():
        expected = (
            transformers.BartModel.from_pretrained(folder)(tokens).encoder_last_hidden_state[0].mean(dim=0)
        )
    np.testing.assert_allclose(
        Encoder(settings).encode(["awake", "a much longer text"])[0], expected, atol=1e-5
    )


def test_a_wrong_encoder_or_layer_is_named(configure, tiny, run, table):
    with pytest.raises(M3HError, match="is not the run's encoder"):
        predict(table, run=run, settings=configure({"encoder.model": tiny["embedder.model"]}))
    with pytest.raises(M3HError, match="no layer past 1"):
        Encoder(configure({"encoder.layers": "1,2"})).encode(["awake"])
