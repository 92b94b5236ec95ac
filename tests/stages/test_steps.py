"""The work that a job does not repeat, or wait for."""

import subprocess
import sys
import threading
from collections import Counter
from dataclasses import replace

import pytest

from m3h_local import M3HError, predict, prepare, train
from m3h_local.data.images import decode
from m3h_local.records import Meme
from m3h_local.runtime.models.store import StoredModel
from m3h_local.stages import pipeline
from m3h_local.stages.cache.function import CachedFunction
from m3h_local.stages.cache.tally import tallied
from m3h_local.stages.loop import Loop
from m3h_local.stages.stage import Stage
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
@pytest.mark.slow
def test_each_picture_is_decoded_once_and_few_are_held(configure, seeing, pictures, monkeypatch, command):
    decoded, held, original = Counter(), [], decode.decode

    def counted(content):
        decoded[content] += 1
        return original(content)

    def watched(self, memes, finish=Loop._finish):
        held.append(len(memes[0].decoded))
        return finish(self, memes)

    monkeypatch.setattr(decode, "decode", counted)
    monkeypatch.setattr(Loop, "_finish", watched)
    monkeypatch.setattr(pipeline, "FEWEST_PICTURES", 2)
    monkeypatch.setattr(
        "m3h_local.stages.reposts.THUMBNAIL_GAP", 0
    )  # A pair that may be copies is looked at again.
    settings = configure(seeing | {"reasoner.batch_size": 2, "reason_for": "all"})
    command(pictures, task="anxiety", out=pictures.parent / "out.jsonl", settings=settings)
    assert (list(decoded.values()), max(held)) == ([1] * 5, 2)
    assert {"reasoning", "picture-features", "reposts"} <= {path.name for path in settings.cache.iterdir()}


class Shouting(Stage):
    """A whole stage. It tells `work` of each batch."""

    def __init__(self, settings, name="shouting", work=list):
        def compute(memes):
            work([meme.id for meme in memes])
            return [{"loud": meme.ocr_text.upper()} for meme in memes]

        super().__init__(settings)
        self.function = CachedFunction(name, 1, {}, {"loud": "string"}, 2, lambda meme: meme.id, compute)

    def inputs(self, meme):
        return [] if meme.error else [meme]

    def fill(self, meme, item, result):
        return replace(meme, ocr_text=result["loud"])


def numbered(numbers):
    return [Meme(str(number), image_hash=str(number)) for number in numbers]


def test_a_new_stage_takes_one_class_and_one_line(settings):
    own, memes = pipeline.Pipeline(settings), [Meme("a", ocr_text="so"), Meme("b", ocr_text="tired")]
    own.stages.append(Shouting(settings))
    assert [meme.ocr_text for meme in own.read(memes[:1])] == ["SO"]
    assert own.finished(memes) == [True, False]


def test_the_next_memes_are_read_while_these_are_reasoned_about(settings):
    read = {name: threading.Event() for name in "024"}

    def reason(names):
        if (following := str(int(names[0]) + 2)) in read:
            assert read[following].wait(20)

    stages = [
        Shouting(settings, "first", lambda names: read[names[0]].set()),
        Shouting(settings, "second", reason),
    ]
    assert Loop(stages, 2, 2, reads_ahead=True).run(numbered(range(6))) == numbered(range(6))


def test_what_is_read_ahead_is_counted(settings, caplog):
    with caplog.at_level("INFO", "m3h"), tallied():
        Loop([Shouting(settings, "first"), Shouting(settings)], 2, 2, reads_ahead=True).run(
            numbered(range(6))
        )
    assert "first: 6 results computed, and 0 from the cache." in caplog.text


@pytest.mark.overrides(VLM_READS)
def test_paddle_reads_ahead_only_for_a_reasoner_on_a_gpu(configure, paddle, monkeypatch):
    loops = []
    monkeypatch.setattr(Loop, "run", lambda self, *_: loops.append(self) or [])

    def reads_ahead(more):
        pipeline.Pipeline(configure(more)).read([Meme("a", image="a.png")])
        return loops[-1].reads_ahead

    assert not reads_ahead(paddle)
    monkeypatch.setattr(pipeline, "wants_gpu", lambda _: True)
    assert reads_ahead(paddle) and not reads_ahead({"ocr.engine": "vlm"})
    assert not reads_ahead(paddle | {"reasoner.engine": "none"})


def test_a_resumed_job_fills_its_batches(settings):
    batches = []
    for numbers in ([1, 3], range(6)):
        Loop([Shouting(settings, work=batches.append)], 2, 2).run(numbered(numbers))
    assert batches == [["1", "3"], ["0", "2"], ["4", "5"]]


def test_faults_in_a_row_are_counted_from_one_window_to_the_next(settings):
    with pytest.raises(M3HError, match="Stopped after 25"):
        Loop([Shouting(settings, work=lambda _: 1 / 0)], 2, 2).run(numbered(range(40)))


@pytest.mark.slow
def test_the_picture_model_is_loaded_once_for_pictures_and_phrases(
    configure, pictures, tmp_path, monkeypatch
):
    loads, load = [], StoredModel.load
    monkeypatch.setattr(
        StoredModel,
        "load",
        lambda self, *given, **more: loads.append(self.setting) or load(self, *given, **more),
    )
    own = {
        "picture.model": tiny_models.save_siglip(tmp_path / "siglip", with_tokenizer=True),
        "cache": tmp_path / "cold",
    }
    predict(pictures, task="anxiety", settings=configure(own | {"reasoner.engine": "none"}))
    assert loads.count("picture.model") == 1 and (tmp_path / "cold" / "picture-phrases").exists()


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
