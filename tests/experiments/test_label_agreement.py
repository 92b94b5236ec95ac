import json
from dataclasses import replace

import krippendorff
import numpy as np
import pytest

from m3h_local import M3HError, load_settings, ratings
from m3h_local.data.exports import write_predictions
from m3h_local.data.sources import load
from m3h_local.tasks import Task
from tests.experiments.test_ratings import labelled, printed
from tests.support.reporting import failure, prediction

PETS = Task(name="pets", labels={"cat": "A cat.", "dog": "A dog.", "fish": "A fish."})
SEVERAL = PETS.model_copy(update={"multi_label": True})


def decisions(path, answers, **more):
    """An answer is a list of labels, or the fields of its row."""
    usual = {"review": "blind", "ocr_text": "", "ocr_source": None, "format_version": 4} | more
    rows = (own if isinstance(own, dict) else {"labels": own} for own in answers)
    path.write_text("".join(json.dumps({"id": str(n)} | usual | row) + "\n" for n, row in enumerate(rows)))
    return path


def masi(one, other):
    weight = 1 if one == other else 2 / 3 if one <= other or other <= one else 1 / 3
    return 1 - weight * len(one & other) / len(one | other)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("distance", ["nominal", "MASI"])
def test_alpha_is_that_of_the_krippendorff_package(tmp_path, seed, distance):
    sets = [{"cat"}, {"dog"}, {"fish"}, {"none"}, {"cat", "dog"}, {"dog", "fish"}, {"cat", "dog", "fish"}]
    sets, random = sets[: 4 if distance == "nominal" else None], np.random.default_rng(seed)
    truth, noise = random.integers(len(sets), size=40), random.integers(len(sets), size=(2 + seed, 40))
    codes = np.where(random.random(noise.shape) < 0.6, truth, noise)
    is_gap = random.random(codes.shape) < 0.3
    rows = [f"{meme},c{who},{';'.join(sets[codes[who, meme]])}\n" for who, meme in np.argwhere(~is_gap)]
    (path := tmp_path / "votes.csv").write_text("id,worker,label\n" + "".join(rows))
    result = ratings([path], columns={"coder": "worker"})

    def expected(values, metric="nominal"):
        return pytest.approx(krippendorff.alpha(values, level_of_measurement=metric))

    between = np.array([[masi(one, other) for other in sets] for one in sets])
    metric = "nominal" if distance == "nominal" else lambda a, b, **_: between[a.astype(int), b.astype(int)]
    data = np.where(is_gap, np.nan, codes)
    assert (result.alpha, result.distance) == (expected(data, metric), distance)
    assert result.pairs[0].alpha == expected(data[:2], metric)
    assert result.memes == ((~is_gap).sum(axis=0) > 1).sum()
    for label in PETS.labels:
        marks = np.array([label in own for own in sets])[codes]
        assert result.per_label[label].alpha == expected(np.where(is_gap, np.nan, marks))
    path.write_text("id,coder,label\n" + "".join(reversed(rows)))
    assert ratings([path]).interval == result.interval


def test_the_interval_is_as_wide_as_sampling_memes_makes_it(tmp_path):
    one = decisions(tmp_path / "a.jsonl", [["cat"], ["dog"]] * 200)
    other = decisions(tmp_path / "b.jsonl", [["cat"], ["dog"]] * 160 + [["dog"], ["cat"]] * 40)
    # With two even labels, alpha is twice the share that agrees, less one.
    margin = 1.96 * 2 * (0.8 * 0.2 / 400) ** 0.5
    assert ratings([one, other]).interval == pytest.approx((0.6 - margin, 0.6 + margin), abs=0.01)


def test_confusions_count_memes_and_one_answer_throughout_has_no_alpha(tmp_path, capsys):
    one = labelled(tmp_path / "a.csv", enumerate(["cat", "dog", "cat;fish", "cat;dog"]))
    other = labelled(tmp_path / "b.csv", enumerate(["dog", "cat", "dog;fish", "cat"]))
    result = json.loads(printed(capsys, one, other, "--json"))
    assert result["confusions"] == [{"labels": ["cat", "dog"], "n": 3}]
    assert (result["memes"], result["answers"], result["per_label"]["fish"]["alpha"]) == (4, 8, 1)
    assert "MASI distance" in printed(capsys, one, other)
    same = [labelled(tmp_path / name, enumerate(["cat", "cat"])) for name in ("c.csv", "d.csv")]
    assert "alpha: undefined" in printed(capsys, *same)


def test_coders_are_known_by_name_across_files(tmp_path):
    first = decisions(tmp_path / "a.jsonl", [["cat"], {"labels": ["dog"], "coder": "Nan"}])
    later = decisions(tmp_path / "a2.jsonl", [["cat"], {"id": "2", "labels": []}], coder="Nan")
    other = decisions(tmp_path / "b.jsonl", [["cat"], ["dog"], []])
    agreed = decisions(tmp_path / "agreed.jsonl", [["dog"]], coder="Nan", coders={"Nan": ["cat"]})
    result = ratings([first, later, other, agreed])
    assert (result.coders, result.memes, result.alpha) == (["Nan", str(other)], 3, 1)
    decisions(later, [["fish"]], coder="Nan")
    with pytest.raises(M3HError, match=r"Nan gives the meme '0' two answers: cat \(.*a.jsonl.*fish \(.*a2"):
        ratings([first, later, other])


def test_one_id_for_two_pictures_is_two_memes(tmp_path, caplog):
    one = decisions(tmp_path / "a.jsonl", [["cat"], ["dog"], ["cat"]], image_hash="x")
    rows = [["cat"], {"labels": ["dog"], "image_hash": "x"}, {"labels": ["dog"], "image_hash": "y"}]
    result = ratings([one, decisions(tmp_path / "b.jsonl", rows)])
    assert (result.memes, result.alpha) == (2, 1)
    assert "The ids 2 each name several pictures" in caplog.text


def test_the_pages_columns_are_no_post_and_an_unsettled_meme_has_no_label(tmp_path, caplog):
    more = {"coder": "A", "note": "Hard.", "codebook": "v1", "definitions": PETS.labels, "image_bytes": 9}
    more |= {"earlier": [{"labels": ["dog"]}], "coders": {"A": ["cat"]}}
    path = decisions(tmp_path / "a.jsonl", [[], {"labels": [], "review": "unsettled"}], **more)
    memes = load(path, SEVERAL, load_settings("cpu")).memes
    assert [(m.labels, m.coder, m.post) for m in memes] == [(("none",), "A", {}), ((), "A", {})]
    assert not caplog.messages


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_a_classifier_is_compared_with_each_person_and_leaves_their_alpha_alone(tmp_path, suffix, caplog):
    answers = ["cat", "dog", "cat", "dog", "cat", "dog"]
    rows = [f"{n},{who},{label}\n" for who in "AB" for n, label in enumerate(answers)]
    (people := tmp_path / "votes.csv").write_text("id,coder,vote\n" + "".join(rows))
    guesses = [
        prediction(n, guess, task=PETS, post={"label": answers[n], "vote": answers[n], "coder": "A"})
        for n, guess in enumerate(["cat", "dog", "dog", "cat", "cat"])
    ]
    guesses[4] = replace(guesses[4], training_labels=["cat"])
    write_predictions(path := tmp_path / f"p.{suffix}", [*guesses, failure(5), failure(6)], list(PETS.labels))
    result = ratings([path, people], columns={"labels": "vote"})
    assert (result.alpha, result.iou, result.coders, result.classifiers) == (1, 1, ["A", "B"], [str(path)])
    assert [(pair.n, pair.alpha) for pair in result.pairs] == [(6, 1), (4, 0.125), (4, 0.125)]
    assert list(result.left_out.values()) == [1, 1] and "was trained on" in caplog.text


def test_one_person_is_compared_with_a_classifier_that_may_give_no_label(tmp_path, capsys):
    rows = [prediction(0, "cat", task=SEVERAL), prediction(1, "dog", 0.1, SEVERAL, labels=[])]
    write_predictions(path := tmp_path / "p.csv", rows, list(PETS.labels))
    output = printed(capsys, decisions(tmp_path / "a.jsonl", [["cat"], []]), path)
    assert "alpha: 1.00" in output and f"include the classifier, {path}" in output


def test_answers_follow_a_changed_codebook(tmp_path, caplog):
    labels = {"feline": "", "big dog": "", "small dog": "", "fish": ""}
    task = Task(name="new", labels=labels, aliases={"cat": "feline", "lion": "feline"})
    one = decisions(tmp_path / "a.jsonl", [["cat"], ["fish"], ["dog"], ["fishy"]])
    other = labelled(tmp_path / "b.csv", enumerate(["lion", "fish", "dog", "bird"]))
    result = ratings([one, other], task=task)
    assert (result.alpha, list(result.per_label), sum(result.left_out.values())) == (1, ["feline", "fish"], 4)
    assert "Left out 1 row, 'new' has no label dog" in caplog.text
    with pytest.raises(M3HError, match="Did you mean 'fish'"):
        ratings([one, labelled(other, [(0, "fsih")])], task=task)
