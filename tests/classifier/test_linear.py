from unittest.mock import patch

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import KernelCenterer, StandardScaler, normalize

from m3h_local import M3HError, predict, train
from m3h_local.analysis.metrics import calibration_error
from m3h_local.classifier.calibration import Decision
from m3h_local.classifier.retrieval import VOTES, with_neighbors
from m3h_local.classifier.ridge import fitting, kernels
from m3h_local.classifier.ridge.fitting import fit_head
from m3h_local.classifier.ridge.head import KernelRidgeHead
from m3h_local.classifier.ridge.kernels import Vectors
from m3h_local.classifier.ridge.selection import Recipe, choose_recipe
from m3h_local.classifier.ridge.solver import solve
from m3h_local.classifier.ridge.tfidf import CHARACTERS, WORDS, Terms
from m3h_local.data.task_files import load_task
from m3h_local.records import Meme
from m3h_local.stages.features.blocks import TEXT_EMBEDDING, Block, Features, Match
from m3h_local.stages.features.encoder_states import Encoder
from m3h_local.tasks import starter_table
from tests.support.invented import anxiety_rows, read_rows
from tests.support.overrides import FP32, NO_PRIOR

STATES = Encoder.blocks[0]


def invent(classes, seed=0):
    """Features that hint at the classes, with no reasoning and no votes."""
    random = np.random.default_rng(seed)
    memes = [Meme("x", ocr_text=f"{'abcd'[number] * 3} w{random.integers(9)}") for number in classes]
    vectors, states = random.normal(np.eye(4)[classes], size=(2, len(memes), 4)).astype(np.float32)
    return Features(memes, {TEXT_EMBEDDING: vectors, STATES: states, Encoder.blocks[1]: 0 * states})


def fit(features, classes, labels=4, **options):
    return fit_head(
        features, np.eye(labels, dtype=bool)[classes], list(map(str, range(len(classes)))), 0.3, **options
    )


@pytest.mark.parametrize("present", [(0, 2), (0, 1, 3)])
def test_it_predicts_only_labels_it_saw_and_reloads(present, tmp_path):
    classes = np.array(present * 4)
    head, _ = fit(invent(classes), classes)
    head.save(tmp_path / "linear")
    logits = KernelRidgeHead.load(tmp_path / "linear").logits(invent(classes))
    np.testing.assert_allclose(logits, head.logits(invent(classes)), atol=1e-5)
    np.testing.assert_array_equal(logits.argmax(axis=1), classes)
    assert softmax(logits, axis=1)[:, present].sum(axis=1) == pytest.approx(1)


def test_it_equals_scikit_learns_kernel_ridge(monkeypatch):
    monkeypatch.setattr(kernels, "CHUNK_ROWS", 7)
    monkeypatch.setattr(fitting, "choose_recipe", lambda *_, **__: Recipe({}, 0.5, rows=10**9))
    classes = np.arange(40) % 4
    old, new = (Features([Meme("x")] * 40, invent(classes, seed).blocks) for seed in (0, 1))
    known = unknown = 0
    for block, weight, gamma in ((TEXT_EMBEDDING, 1, 2), (STATES, 2, 1)):
        scaled = StandardScaler(with_std=block == STATES).fit(old.blocks[block]).transform
        rows, columns = (normalize(scaled(own.blocks[block])) for own in (new, old))
        centre = KernelCenterer().fit(own := rbf_kernel(columns, columns, gamma / 2)).transform
        weight /= centre(own).diagonal().mean()
        known, unknown = (
            known + weight * centre(own),
            unknown + weight * centre(rbf_kernel(rows, columns, gamma / 2)),
        )
    expected = KernelRidge(1.5, kernel="precomputed").fit(known, np.eye(4)[classes] - 0.25).predict(unknown)
    found = sum(fit(old, classes)[0].contributions(new).values())
    # Calibration multiplies it by one temperature.
    np.testing.assert_allclose(found * expected.std() / found.std(), expected, atol=2e-3)


@examples(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 7), min_size=3, max_size=14), st.floats(0.5, 5))
def test_leaving_a_group_out_equals_fitting_without_it(groups, penalty):
    groups, random = np.unique(groups, return_inverse=True)[1], np.random.default_rng(len(groups))
    inputs, targets = random.normal(size=(2, len(groups), 3)).astype(np.float32)
    inputs -= inputs.mean(axis=0)
    _, held_out = solve(inputs @ inputs.T, targets, penalty, groups)
    for out in (groups == group for group in set(groups) if groups.max()):
        expected = Ridge(penalty).fit(inputs[~out], targets[~out]).predict(inputs[out])
        np.testing.assert_allclose(held_out[out], expected - targets[~out].mean(axis=0), atol=5e-3)


def test_a_large_set_is_fitted_in_parts_to_nearly_the_same_effect(monkeypatch):
    classes = np.random.default_rng(0).integers(4, size=300)
    whole = softmax(fit(invent(classes), classes)[0].logits(invent(classes, 1)), axis=1)
    monkeypatch.setattr(fitting, "MOST_ROWS", 100)
    parts = softmax(fit(invent(classes), classes)[0].logits(invent(classes, 1)), axis=1)
    assert 0 < np.abs(parts - whole).mean() < 0.03


def test_enough_rows_move_the_weights_to_the_block_that_tells_and_few_do_not():
    def steps(rows, penalty=0.6, **options):
        classes, random = np.arange(rows) % 4, np.random.default_rng(0)
        noise, signal = random.normal(size=(2, rows, 40)).astype(np.float32)
        features = Features(
            [Meme("x")] * rows, {TEXT_EMBEDDING: noise, STATES: signal + 2 * np.eye(40, dtype="f")[classes]}
        )
        vectors = Vectors.of(features, Terms.fit([]), {})
        return choose_recipe(
            vectors, np.eye(4, dtype=bool)[classes], np.arange(rows), penalty, **options
        ).steps

    many = steps(400, fixed_penalty=False)
    assert many.get("text_states", 0) - many.get("text_embedding", 0) >= 1
    assert steps(8, fixed_penalty=False) == {}
    assert "penalty" in steps(400, 30, fixed_penalty=False)
    assert "penalty" not in steps(400, 30, fixed_penalty=True)


def test_scores_are_calibrated_and_a_rare_label_is_still_given():
    def drawn(rows, seed):
        random = np.random.default_rng(seed)
        classes = random.choice(3, rows, p=[0.8, 0.14, 0.06])
        vectors = random.normal(0.9 * np.eye(8)[classes]).astype(np.float32)
        return Features([Meme("x")] * rows, {TEXT_EMBEDDING: vectors}), classes

    (old, classes), (new, expected) = drawn(300, 0), drawn(3000, 1)
    head, held_out = fit(old, classes, labels=3)
    plain, truth = Decision(weights={"linear": 1}, thresholds=None), np.eye(3, dtype=bool)[expected]
    balanced, logits = plain.tuned(held_out, truth[:300], balanced=True), {"linear": head.logits(new)}
    assert calibration_error(truth, balanced.probabilities(logits), multi_label=False) < 0.05
    assert balanced.macro_f1(logits, truth) > plain.macro_f1(logits, truth) + 0.02
    assert balanced.choose(balanced.probabilities(logits)).mean(axis=0).min() > 0.03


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
    head, _ = fit(features, classes)
    together, without = head.logits(features), head.logits(plain)
    np.testing.assert_allclose(together[0], without[0], atol=1e-5)
    assert np.abs(together - without)[1:].max(axis=1).min() > 0.1


@pytest.mark.overrides(FP32)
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


@pytest.mark.overrides(NO_PRIOR)
@pytest.mark.slow
def test_invented_examples_give_the_same_labels_with_less_confidence(configure, tmp_path):
    settings, starter = (
        configure({"classifier.head": "linear"}),
        read_rows(starter_table(load_task("anxiety"))),
    )
    as_if_real = [row | {"id": row["id"].replace("starter", "real")} for row in starter]
    memes = anxiety_rows(2) + [{"text": row["text"]} for row in anxiety_rows(2)]
    runs = [
        train(rows, task="anxiety", out=tmp_path / rows[0]["id"], settings=settings)
        for rows in (starter, as_if_real)
    ]
    for modest, sure in zip(*(predict(memes, run=run, settings=settings) for run in runs), strict=True):
        assert modest.labels == sure.labels
        expected = np.array(list(sure.scores.values())) ** 0.4
        assert list(modest.scores.values()) == pytest.approx(expected / expected.sum(), abs=0.01)


@examples(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("ab éß’_1.\n\u00a0я", max_size=20), min_size=4, max_size=8), st.integers(3, 60))
def test_tfidf_equals_scikit_learns(texts, most):
    memes = [Meme("x", ocr_text=text) for text in ("aa bb", *texts)]
    kinds = {WORDS: {"ngram_range": (1, 2)}, CHARACTERS: {"analyzer": "char_wb", "ngram_range": (2, 5)}}
    with patch("m3h_local.classifier.ridge.tfidf.MAX_TERMS", most):
        terms, fitted = Terms.fitted_to(memes[:3])
    for block, options in kinds.items():
        stock = TfidfVectorizer(sublinear_tf=True, max_features=most, dtype=np.float32, **options)
        assert terms.names[block] == stock.fit(["aa bb", *texts[:2]]).get_feature_names_out().tolist()
        expected = stock.transform(["aa bb", *texts]).toarray()
        np.testing.assert_allclose(terms.blocks(memes)[block].toarray(), expected, atol=1e-6)
        np.testing.assert_allclose(fitted[block].toarray(), expected[:3], atol=1e-6)


@examples(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["", "one", "other"]), min_size=6, max_size=30), st.booleans())
def test_a_kernel_is_centred_within_each_source_and_blind_to_rows_without_its_block(sources, is_sparse):
    sources, random = np.array(["one", "one", *sources]), np.random.default_rng(len(sources))
    rows = random.normal(size=(len(sources), 40)) * (random.random((len(sources), 40)) < np.arange(40) / 39)
    rows = (normalize(rows) * (sources != "")[:, None]).astype(np.float32)
    block, found = Block("any", "reasoning"), np.zeros((len(rows), len(rows)), np.float32)
    with patch.multiple(kernels, CHUNK_ROWS=7, COMMON_SHARE=0.3):
        Vectors({block: sparse.csr_matrix(rows) if is_sparse else rows}, sources).add_centred(found, block, 2)
    alike = sources == sources[:, None]
    centring = (np.eye(len(rows)) - alike / alike.sum(axis=1)) * (sources != "")
    expected = centring @ (rows @ rows.T if is_sparse else np.exp(2 * (rows @ rows.T - 1))) @ centring
    expected *= (sources != "").sum() / expected.trace()
    np.testing.assert_allclose(np.triu(found), np.triu(expected), atol=1e-4)
