"""A change recomputes what it affects, and nothing else."""

import json
import shutil
from collections import Counter

import pytest
from safetensors.torch import load_file, save_file

from m3h_local import predict
from m3h_local.stages.cache.retry import Attempts
from m3h_local.stages.cache.row_store import RowStore
from m3h_local.stages.reasoning import local
from m3h_local.stages.vlm.prompts import Question
from tests.e2e.test_errors import assert_refused
from tests.support.invented import draw_caption
from tests.support.overrides import VLM_READS


@pytest.fixture
def computed(monkeypatch, configure, run, memes):
    """Label the memes once; then return, for each further call, the rows that each stage computed."""
    rows, outcomes = Counter(), Attempts.outcomes

    def watched(self, items):
        rows[self.name] += len(items)
        return outcomes(self, items)

    def again(overrides=None, run=run):
        rows.clear()
        predict(memes, run=run, settings=configure(overrides))
        return Counter(rows)

    monkeypatch.setattr(Attempts, "outcomes", watched)
    again()
    return again


def nudge(weights):
    save_file({name: 1.5 * weight for name, weight in load_file(weights).items()}, weights, {"format": "pt"})


def test_moving_files_or_changing_the_batch_size_computes_nothing(computed, tiny, memes, tmp_path):
    (memes / "deep").rename(memes / "moved")
    copy = shutil.copytree(tiny["reasoner.model"], tmp_path / "copy")
    assert computed({"reasoner.model": str(copy), "reasoner.batch_size": 1, "seed": 5}) == {}


@pytest.mark.slow
def test_added_images_are_the_only_ones_computed(computed, memes):
    for number in range(2):
        draw_caption(memes / f"new {number}.png", f"new {number}")
    rows = computed()
    # A meme is classified with its reasoning, and by its text alone.
    assert (rows["ocr"], rows["reasoning"], rows["classification"]) == (2, 2, 4)


@pytest.mark.slow
def test_a_placeholder_is_computed_once(computed, memes):
    for number in range(20):
        draw_caption(memes / f"removed {number}.png", "removed")
    rows = computed()
    assert (rows["ocr"], rows["reasoning"], rows["classification"]) == (1, 1, 2)


def test_another_prompt_recomputes_reasoning_but_not_ocr(computed, monkeypatch):
    monkeypatch.setattr(local, "QUESTIONS", (*local.QUESTIONS[:3], Question("Mood?", "They feel")))
    rows = computed()
    assert (rows["ocr"], rows["reasoning"]) == (0, 3)


@pytest.mark.overrides(VLM_READS)
def test_weights_changed_in_place_recompute_their_stages(computed, tiny, tmp_path):
    copy = shutil.copytree(tiny["reasoner.model"], tmp_path / "copy")
    assert computed({"reasoner.model": str(copy)}) == {}
    nudge(copy / "model.safetensors")
    rows = computed({"reasoner.model": str(copy)})
    assert (rows["ocr"], rows["reasoning"]) == (3, 3)


@pytest.mark.slow
def test_another_revision_on_the_hub_is_another_model(computed, downloaded):
    counts = [computed(downloaded("reasoner.model", letter * 40))["reasoning"] for letter in "ab"]
    assert counts == [3, 3]


def test_another_adapter_recomputes_classification_alone(computed, run, tmp_path):
    other = shutil.copytree(run, tmp_path / "other")
    nudge(other / "bart" / "adapter_model.safetensors")
    manifest = json.loads((other / "manifest.json").read_text())
    (other / "manifest.json").write_text(json.dumps(manifest | {"checksums": {}}))
    # Three memes with their reasoning, and their texts alone.
    assert computed(run=other) == {"classification": 3 + 3}


@pytest.mark.downloads
@pytest.mark.overrides(VLM_READS)
def test_another_engine_reads_again_and_the_first_is_kept(computed, paddle):
    rows = computed(paddle)
    assert (rows["ocr"], rows["reasoning"]) == (3, 3)
    assert computed() == {}


@pytest.mark.slow
def test_the_cache_command_shows_sizes_and_clears_one_stage(m3h, computed, tmp_path):
    (tmp_path / "cache" / "ocr" / "notes.txt").write_text("mine")
    before = json.loads(m3h("cache", "--json").out)["bytes"]
    assert before["ocr"] > 0 and before["reasoning"] > 0
    assert json.loads(m3h("cache", "--clear", "ocr", "--json").out)["bytes"] == before | {"ocr": 0}
    assert computed() == {"ocr": 3}
    assert_refused(m3h("cache", "--clear", "embeddings"), "Did you mean 'embedding'?")
    assert "holds 0 bytes" in m3h("cache", "--clear", "all").out
    assert (tmp_path / "cache" / "ocr" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("named", [["teacher"], ["all", "teacher"]])
def test_the_teachers_replies_are_cleared_only_by_name(m3h, tmp_path, named):
    store = RowStore(tmp_path / "cache" / "teacher" / "rows.sqlite")
    paid = store.put({"a": {"mental_state": "Calm."}})
    assert "The teacher's replies are kept" in m3h("cache", "--clear", "all").err
    assert store.get(["a"]) == paid
    assert "kept" not in m3h("cache", *(f"--clear={stage}" for stage in named)).err
    assert store.get(["a"]) == {}


def test_a_damaged_map_is_rebuilt_from_the_rows(computed, tmp_path):
    for file in (tmp_path / "cache").glob("*/maps/*.arrow"):
        file.write_bytes(file.read_bytes()[:200])
    assert computed() == {}
