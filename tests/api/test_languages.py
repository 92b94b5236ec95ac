"""One embedder knows only English words. The other also knows them when they are spelt in Cyrillic."""

import json
import shutil
from pathlib import Path

import pytest

import m3h_local
from m3h_local import M3HError, load_settings
from m3h_local.records import Meme
from m3h_local.stages.features import bridge
from m3h_local.stages.features.sentence_embedding import Embedder
from m3h_local.tasks import Task
from scripts.fit_bridge import write_bridge
from tests.support import codebook, tiny_models

CYRILLIC = str.maketrans("abcdefghijklmnopqrstuvwxyz", "абцдефгхийклмнопщрстувшжыз")


def foreign(rows):
    return [row | {"id": f"{row['id']}-ru", "text": row["text"].translate(CYRILLIC)} for row in rows]


def labels(predictions):
    return [row.labels for row in predictions]


def truth(rows):
    return [[row["label"]] for row in rows]


@pytest.fixture(scope="module")
def pair(knowing, tmp_path_factory):
    folder = tmp_path_factory.mktemp("languages")
    texts, distinct = codebook.vocabulary()
    second = Path(tiny_models.save_word_counter(folder / "multilingual", texts, distinct[::-1]))
    tokenizer = json.loads((second / "tokenizer.json").read_text())
    steps = [
        {"type": "Replace", "pattern": {"String": chr(new)}, "content": chr(old)}
        for old, new in CYRILLIC.items()
    ]
    tokenizer["normalizer"] = {"type": "Sequence", "normalizers": [tokenizer["normalizer"], *steps]}
    (second / "tokenizer.json").write_text(json.dumps(tokenizer))
    own = {
        "multilingual.model": str(second),
        "picture.model": "",
        "reasoner.engine": "none",
        "flag_sensitive": False,
    }
    settings = load_settings("cpu", overrides=knowing | own)
    write_bridge(folder / "bridge.safetensors", [row["text"] for row in codebook.rows(80, seed=9)], settings)
    return settings, folder / "bridge.safetensors"


@pytest.fixture
def both(pair, monkeypatch):
    monkeypatch.setattr(bridge, "FILE", pair[1])
    return pair[0]


def test_a_mixed_collection_is_read_by_the_multilingual_embedder_alone(both, tmp_path):
    rows = [*codebook.rows(4), *foreign(codebook.rows(4))]
    found = m3h_local.predict(rows, task=codebook.TASK, settings=both, save_run=tmp_path / "run")
    assert labels(found) == truth(rows)
    assert [row.scores for row in found[:16]] == [pytest.approx(row.scores, abs=1e-4) for row in found[16:]]
    assert labels(m3h_local.predict(rows, run=tmp_path / "run", settings=both)) == truth(rows)
    alone = m3h_local.predict(rows, task=codebook.TASK, settings=both.updated({"multilingual.model": ""}))
    assert labels(alone[16:]) != truth(rows[16:])


def test_a_few_foreign_memes_are_bridged_and_a_labeller_forgets_its_last_collection(both):
    english, few = codebook.rows(6), foreign(codebook.rows(1, seed=1))
    with m3h_local.Labeller(
        task=codebook.TASK, settings=both.updated({"definitions.adapt": False})
    ) as labeller:
        before = labeller.predict(english)
        labeller.predict(foreign(english))
        after = labeller.predict([*english, *few])
    assert after[: len(english)] == before
    assert labels(after[len(english) :]) == truth(few)


def test_definitions_may_be_in_another_language_than_the_memes(both):
    task = Task(
        name="t", labels={k: own.lower().translate(CYRILLIC) for k, own in codebook.TASK.labels.items()}
    )
    rows = codebook.rows(2)
    assert labels(m3h_local.predict(rows, task=task, settings=both)) == truth(rows)


def test_a_name_in_another_script_does_not_blur_an_english_definition(both):
    def scores(names):
        task = Task(name="t", labels=dict(zip(names, codebook.TASK.labels.values(), strict=True)))
        return [
            list(row.scores.values()) for row in m3h_local.predict(codebook.rows(2), task=task, settings=both)
        ]

    assert scores(["帆船", "面包", "象棋"]) == scores("ABC")


def test_an_alias_makes_a_catch_all_of_any_name():
    task = Task(name="t", labels={"Essen": "", "Arbeit": "", "Sonstiges": ""}, aliases={"none": "Sonstiges"})
    assert task.catch_all == "Sonstiges"


def test_english_memes_never_look_for_the_other_model_and_a_foreign_collection_needs_it(both, no_hub, caplog):
    lacking = both.updated({"multilingual.model": "nobody/nothing"})
    m3h_local.predict(codebook.rows(3), task=codebook.TASK, settings=lacking)
    assert "nobody/nothing" not in caplog.text
    m3h_local.predict(foreign(codebook.rows(1)), task=codebook.TASK, settings=lacking)
    assert "not in English" in caplog.text and "nobody/nothing" in caplog.text
    with pytest.raises(M3HError, match=r"nobody/nothing.*--set multilingual\.model="):
        m3h_local.predict(foreign(codebook.rows(3)), task=codebook.TASK, settings=lacking)


def test_the_bridge_is_not_used_with_another_embedder(both, tiny, caplog, monkeypatch):
    roles, encode = set(), Embedder.encode
    monkeypatch.setattr(Embedder, "encode", lambda self, texts: roles.add(self.role) or encode(self, texts))
    other = both.updated({"embedder.model": tiny["embedder.model"]})
    m3h_local.predict(foreign(codebook.rows(1, seed=5)), task=codebook.TASK, settings=other)
    assert roles == {"embedder"} and "Unless it knows their languages" in caplog.text


def test_an_english_run_labels_foreign_memes_and_counts_them(both, tmp_path, caplog):
    rows = codebook.rows(12, codebook.WORDS)
    run = m3h_local.train(
        rows, task=codebook.TASK, out=tmp_path / "run", settings=both, background=codebook.rows(12, ["none"])
    )
    new = foreign(codebook.rows(3, seed=4))
    found = m3h_local.predict(new, run=run, settings=both)
    assert labels(found) == truth(new) and not all(row.unfamiliar for row in found)
    assert "trained on memes in en, and 12 of these are in another language" in caplog.text


def test_a_run_keeps_its_embedder_from_round_to_round(both, tmp_path):
    english, others = codebook.rows(6), foreign(codebook.rows(6, seed=1))
    for name, first, added, role in [
        ("a", english, others, "embedder"),
        ("b", others, english, "multilingual"),
    ]:
        run = m3h_local.train(first, task=codebook.TASK, out=tmp_path / name, settings=both)
        machine = load_settings(
            "cpu", overrides={"cache": both.cache, "device": "cpu", "flag_sensitive": False}
        )
        later = m3h_local.train(from_run=run, add=[added], out=tmp_path / f"{name}2", settings=machine)
        assert {own.manifest.models["embedder"].name for own in (run, later)} == {
            both.flat()[f"{role}.model"]
        }
        new = [*codebook.rows(2, seed=7), *foreign(codebook.rows(2, seed=8))]
        assert labels(m3h_local.predict(new, run=later, settings=machine)) == truth(new)


def test_evidence_names_the_words_of_a_script_without_spaces(knowing_settings, tmp_path):
    subjects = {"sailing": "帆船", "baking": "面包", "chess": "象棋"}
    frames = [
        "我今天又想{}了",
        "没有{}怎么办",
        "朋友说{}很好",
        "周末的{}时间",
        "为什么{}这么难",
        "再来一次{}吧",
    ]
    rows = [{"text": own.format(word), "label": label} for label, word in subjects.items() for own in frames]
    settings = knowing_settings.updated({"definitions.prior": False})
    run = m3h_local.train(rows, task=codebook.TASK, out=tmp_path / "run", settings=settings)
    (row,) = m3h_local.predict([{"text": "谁都喜欢面包啊"}], run=run, settings=knowing_settings)
    assert (row.labels, row.evidence.words[0], row.language) == (["baking"], "面包", "zh")


def test_fetch_takes_the_multilingual_embedder_across_the_air_gap(both, downloaded, tmp_path):
    named = downloaded("multilingual.model", folder=both.multilingual.model)
    m3h_local.fetch_models(tmp_path / "models", settings=both.updated(named))
    shutil.rmtree(tmp_path / "hub")
    rows, offline = foreign(codebook.rows(3)), both.updated(named | {"models": tmp_path / "models"})
    assert labels(m3h_local.predict(rows, task=codebook.TASK, settings=offline)) == truth(rows)


@pytest.mark.downloads
def test_the_shipped_bridge_suits_the_default_models(tmp_path):
    settings = load_settings("cpu", overrides={"cache": tmp_path})
    english = [
        "my cat sleeps on my pillow again",
        "my boss called one more meeting",
        "cold pizza for breakfast",
    ]
    others = [
        "мой кот опять спит на моей подушке",
        "mein Chef hat noch eine Besprechung angesetzt",
        "早餐吃冷披萨",
    ]
    memes = [Meme(text, ocr_text=text) for text in (*english, *others)]
    vectors = bridge.BridgedEmbedder(settings).extract(memes).by_name["text_embedding"]
    cosines = vectors[3:] @ vectors[:3].T
    assert cosines.argmax(axis=1).tolist() == [0, 1, 2] and cosines.diagonal().min() > 0.6
