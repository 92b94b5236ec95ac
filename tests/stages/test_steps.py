"""The work that a job does not repeat, or wait for."""

import subprocess
import sys
import threading
from collections import Counter

import pytest

from m3h_local import M3HError, predict, prepare, train
from m3h_local.data.images import decode
from m3h_local.records import Meme
from m3h_local.stages import pipeline
from m3h_local.stages.cache.function import RowStage, Stage
from m3h_local.stages.loop import Step, Steps
from tests.support import tiny_models
from tests.support.invented import anxiety_rows, draw_caption
from tests.support.overrides import VLM_READS


@pytest.fixture
def pictures(tmp_path):
    for number, row in enumerate(anxiety_rows()[:5]):
        draw_caption(tmp_path / "pictures" / f"{number}.png", row["id"] * 9, size=(90, 60 + 40 * number))
    return tmp_path / "pictures"


@pytest.fixture
def seeing(tmp_path):
    return {"picture.model": tiny_models.save_siglip(tmp_path / "siglip"), "classifier.head": "linear"}


@pytest.mark.parametrize("command", [predict, prepare])
def test_each_picture_is_decoded_once_and_few_are_held(configure, seeing, pictures, monkeypatch, command):
    decoded, held, original = Counter(), [], decode.decode

    def counted(content):
        decoded[content] += 1
        held.append(len(decode._kept.get() or ()))
        return original(content)

    monkeypatch.setattr(decode, "decode", counted)
    monkeypatch.setattr(pipeline, "FEWEST_PICTURES", 2)
    monkeypatch.setattr(
        "m3h_local.stages.reposts.THUMBNAIL_GAP", 0
    )  # A pair that may be copies is looked at again.
    settings = configure(seeing | {"reasoner.batch_size": 2})
    command(pictures, task="anxiety", out=pictures.parent / "out.jsonl", settings=settings)
    assert (list(decoded.values()), max(held)) == ([1] * 5, 1)
    assert {"reasoning", "picture-features", "reposts"} <= {path.name for path in settings.cache.iterdir()}


def step(name, work):
    def compute(memes):
        work([meme.id for meme in memes])
        return [{"text": name} for _ in memes]

    stage = RowStage(Stage(name, 1, {}, {"text": "string"}, 2), lambda meme: meme.id, compute)
    return Step(stage, lambda meme: not meme.error, lambda meme, _: meme)


def numbered(numbers):
    return [Meme(str(number), image_hash=str(number)) for number in numbers]


def test_the_next_memes_are_read_while_these_are_reasoned_about(tmp_path):
    read = {name: threading.Event() for name in "024"}

    def reason(names):
        if (following := str(int(names[0]) + 2)) in read:
            assert read[following].wait(20)

    each = [step("reading", lambda names: read[names[0]].set()), step("reasoning", reason)]
    assert Steps(each, tmp_path, 2, reads_ahead=True).apply(numbered(range(6))) == numbered(range(6))


@pytest.mark.overrides(VLM_READS)
def test_paddle_reads_ahead_only_for_a_reasoner_on_a_gpu(configure, paddle, monkeypatch):
    def reads_ahead(more):
        return (
            pipeline.Pipeline(configure(more))._steps([Meme("a", image="a.png")], pipeline.ALONE).reads_ahead
        )

    assert not reads_ahead(paddle)
    monkeypatch.setattr(pipeline, "wants_gpu", lambda _: True)
    assert [reads_ahead(own) for own in (paddle, {}, paddle | {"reasoner.engine": "none"})] == [
        True,
        False,
        False,
    ]


def test_a_resumed_job_fills_its_batches(tmp_path):
    batches = []
    Steps([step("reading", batches.append)], tmp_path, 2).apply(numbered([1, 3]))
    Steps([step("reading", batches.append)], tmp_path, 2).apply(numbered(range(6)))
    assert batches == [["1", "3"], ["0", "2"], ["4", "5"]]


def test_faults_in_a_row_are_counted_from_one_window_to_the_next(tmp_path):
    with pytest.raises(M3HError, match="Stopped after 25"):
        Steps([step("reading", lambda _: 1 / 0)], tmp_path, 2).apply(numbered(range(40)))


@pytest.mark.slow
def test_a_repeated_prediction_imports_no_library_of_models(configure, seeing, pictures, m3h, config_file):
    out, run = pictures.parent / "out.jsonl", pictures.parent / "run"
    train(anxiety_rows(), task="anxiety", out=run, settings=configure(seeing))
    command = ["predict", pictures, "--run", run, "--out", out]
    m3h(*command)
    first = out.read_bytes()
    program = [sys.executable, "-X", "importtime", "-m", "m3h_local", *command, "--config", config_file]
    said = subprocess.run(program, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert imported & {"numpy", "torch", "datasets", "pandas", "sklearn", "transformers"} == {"numpy"}
    assert out.read_bytes() == first
