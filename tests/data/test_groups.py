from collections import Counter
from itertools import product

import numpy as np
import pytest

from m3h_local import M3HError
from m3h_local.classifier.retrieval import Retriever
from m3h_local.data.groups import assign_groups
from m3h_local.data.sources import load
from m3h_local.data.splits import split_validation
from m3h_local.data.task_files import load_task
from m3h_local.records import Meme
from m3h_local.stages import reposts
from m3h_local.stages.features.blocks import EMBEDDINGS, Features
from tests.stages.test_pictures import captioned


def test_reposts_are_linked_by_picture_or_long_caption():
    memes = [
        Meme("a", ocr_text="I can't do this today", image_hash="1"),
        Meme("b", ocr_text="i cant  do THIS, today!", image_hash="2"),
        Meme("c", ocr_text="misread", image_hash="2"),
        Meme("d", ocr_text="me too"),
        Meme("e", ocr_text="me too"),
    ]
    a, b, c, d, e = (meme.group for meme in assign_groups(memes))
    assert a == b == c
    assert len({a, d, e}) == 3
    assert [meme.group for meme in assign_groups(memes[::-1])] == [e, d, c, b, a]


def test_a_crowd_of_copies_is_one_group_for_each_caption_at_a_few_comparisons_a_copy(
    settings, tmp_path, monkeypatch
):
    (folder := tmp_path / "memes").mkdir()
    for day in ("monday", "friday"):
        picture = captioned(0, f"me on {day}")
        # Each site makes its own size, and each download from it has other bytes.
        for width, number in product((200, 232, 264), range(12)):
            copy = picture.resize((width, width * 7 // 8))
            copy.save(folder / f"{day}-{width}-{number}.jpg", quality=width // 3, comment=str(number))
    compared, gap = [], reposts._gap
    monkeypatch.setattr(reposts, "_gap", lambda *pair: compared.append(pair) or gap(*pair))
    memes = load(folder, load_task("anxiety"), settings).memes
    found = reposts.grouped(memes, settings.cache)
    assert len({meme.group for meme in found}) == len({(meme.id[:6], meme.group) for meme in found}) == 2
    assert len(compared) < reposts.CANDIDATES * len(memes)
    assert reposts.grouped(memes[::-1], settings.cache) == found[::-1]


@pytest.mark.parametrize("seed", range(3))
def test_a_split_keeps_groups_whole_and_labels_in_proportion(seed, caplog):
    memes = [Meme(str(n), labels=("AB"[n >= 160],), group=str(n // 2)) for n in range(200)]
    memes.append(Meme("lonely", labels=("C",), group="lonely"))
    training, validation = split_validation(memes, 0.25, seed)
    assert Counter(meme.labels[0] for meme in validation) == {"A": 40, "B": 10}
    assert len(training) == 151
    assert not {meme.group for meme in training} & {meme.group for meme in validation}
    assert "'C' is too rare to split" in caplog.text and "lonely" in caplog.text


def test_one_meme_a_label_cannot_be_split():
    with pytest.raises(M3HError, match="too few"):
        split_validation([Meme(name, labels=(name,), group=name) for name in "AB"], 0.25, 0)


@pytest.fixture
def search():
    """Examples 0 to 19 are reposts of each other; the rest lie ever farther from them."""
    angles = np.array([0.0] * 20 + [0.1, 0.2, 0.3])
    vectors = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
    examples = [
        Meme(str(n), ocr_text=f"t{n}", image_hash=f"h{n}", group="reposts" if n < 20 else str(n))
        for n in range(23)
    ]
    retriever = Retriever.build(Features(examples, dict.fromkeys(EMBEDDINGS, vectors)))
    return lambda meme, k: retriever.search(Features([meme], dict.fromkeys(EMBEDDINGS, vectors[:1])), k)[0]


@pytest.mark.parametrize("meme", [Meme("5", ocr_text="t5"), Meme("renamed", image_hash="h5")])
def test_a_training_meme_retrieves_neither_itself_nor_its_reposts(search, meme):
    matches = search(meme, 2)
    assert [match.example.id for match in matches] == ["20", "21"]
    assert [match.similarity for match in matches] == pytest.approx(np.cos([0.1, 0.2]), abs=1e-5)


def test_a_new_meme_with_a_training_id_sees_each_group_once(search):
    groups = [match.example.group for match in search(Meme("5", ocr_text="another"), 9)]
    assert groups == ["reposts", "20", "21", "22"]
