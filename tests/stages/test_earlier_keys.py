"""Keys name what was really done, and what earlier releases cached serves wherever it is still right."""

import json
import shutil
from dataclasses import astuple, replace
from pathlib import Path

import pytest

from m3h_local import M3HError, ablate, prepare
from m3h_local.api.prepare import request_digest
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.files import digest
from m3h_local.records import Sections
from m3h_local.runtime import devices
from m3h_local.runtime.pool import ModelPool
from m3h_local.runtime.weight_packing import Int8Linear
from m3h_local.stages.cache.function import Earlier
from m3h_local.stages.ocr.paddle import PaddleReader
from m3h_local.stages.ocr.vlm import QUESTION
from m3h_local.stages.pipeline import Pipeline
from m3h_local.stages.reasoning.comet import CometReasoner
from m3h_local.stages.reasoning.prompt import QUESTIONS, context
from m3h_local.stages.vlm.model import VisionModel
from tests.stages.test_caching import STAGE, Shouter
from tests.support import tiny_models
from tests.support.invented import draw_caption
from tests.support.old_rows import write_old_rows
from tests.support.overrides import PADDLE_BY_NAME, VLM_READS

AUTO = {"precision": "auto", "ocr.engine": "auto"}
INT8, FLOATS, FP32 = (
    {"reasoner.quantization": "int8"},
    {"reasoner.quantization": "none"},
    {"precision": "fp32"},
)


@pytest.fixture(autouse=True)
def cpu(monkeypatch):
    """At first, one on which `auto` means eight bits."""

    def become(*flags):
        monkeypatch.setattr(devices, "cpu_flags", lambda: frozenset(flags))

    become("avx2")
    return become


@pytest.fixture
def captioned(tmp_path):
    return [{"text": "awake all night", "image": draw_caption(tmp_path / "a.png", "awake all night")}]


@pytest.fixture
def rounded(monkeypatch):
    """For each call of the vision model, whether its layers were in eight bits."""
    calls, answer = [], VisionModel.answer

    def watched(self, *given):
        answers = answer(self, *given)
        calls.append(isinstance(self.model.lm_head, Int8Linear))
        return answers

    monkeypatch.setattr(VisionModel, "answer", watched)
    return calls


def read(data, settings):
    return load(data, load_task("anxiety"), settings).memes


def complete(data, settings):
    return Pipeline(settings).read(read(data, settings))


def plant(settings, stage, identity, content, result, row_format):
    """A row as an earlier release stored it. Only those of format 2 have checksums."""
    key = digest([stage, 1, identity, content])
    write_old_rows(settings.cache / stage / "rows.sqlite", {key: result}, row_format)


def as_released(settings, **asked):
    revision = VisionModel(settings).stored.revision
    return {"revision": revision, "quantization": "none", "precision": "auto", "tiling": False, **asked}


def test_reasoning_is_shared_only_by_jobs_in_one_precision(configure, captioned, rounded, cpu):
    for asked in ({}, INT8):
        complete(captioned, configure(AUTO | asked))
    assert rounded == [True]
    for asked in (FLOATS, FP32):
        complete(captioned, configure(AUTO | asked))
    cpu("asimd")
    complete(captioned, configure(AUTO))
    assert rounded == [True, False]
    cpu("avx2", "avx512_bf16")
    assert VisionModel(configure(AUTO)).identity.items() >= {("precision", "bf16"), ("quantization", "none")}


def test_comet_names_its_precision_too(configure, cpu, tmp_path):
    settings = configure(AUTO | {"comet.model": tiny_models.save_comet(tmp_path / "comet")})
    in_fp32 = CometReasoner(settings, ModelPool()).function()
    cpu("avx512_bf16")
    in_bf16 = CometReasoner(settings, ModelPool()).function()
    assert in_fp32.identity != in_bf16.identity
    assert in_fp32.earlier[0].identity == in_fp32.identity | {"precision": "auto"}


@pytest.mark.parametrize("engine", ["vlm", "auto"])
@pytest.mark.overrides(PADDLE_BY_NAME)
def test_a_job_transcribes_in_floats_and_reasons_in_eight_bits(configure, memes, rounded, no_hub, engine):
    settings = configure(AUTO | {"ocr.engine": engine})
    unbroken = complete(memes, settings)
    shutil.rmtree(settings.cache / "reasoning")
    resumed = complete(memes, settings)
    assert rounded == [False, True, True]
    assert [meme.sections for meme in resumed] == [meme.sections for meme in unbroken]


def test_eight_bits_by_name_leave_the_text_as_it_is(configure, memes, rounded, caplog):
    with caplog.at_level("INFO", "m3h"):
        for asked in (INT8, FLOATS):
            complete(memes, configure(AUTO | VLM_READS | asked))
    assert rounded == [False, True, False]
    assert [own.split(" in ")[-1] for own in caplog.messages if own.startswith("Loading")] == [
        "fp32.",
        "eight bits.",
        "fp32.",
    ]


def test_the_two_copies_of_a_model_are_never_in_memory_together(configure, memes, monkeypatch):
    pipeline, held, load_model = Pipeline(configure(AUTO | VLM_READS)), [], VisionModel._load

    def watched(self):
        held.append(pipeline.pool.holds("reasoner", not self.is_int8))
        return load_model(self)

    monkeypatch.setattr(VisionModel, "_load", watched)
    pipeline.read(read(memes, pipeline.settings))
    assert held == [False, False]


def test_what_is_cached_in_floats_serves_auto_but_not_eight_bits_by_name(configure, captioned, rounded):
    def answered(asked):
        settings = configure(AUTO | asked)
        memes = [replace(meme, answers={"Is it night?": None}) for meme in complete(captioned, settings)]
        return Pipeline(settings).answered(memes)

    exact = answered(FLOATS)
    assert answered({}) == exact and rounded == [False]
    assert answered(INT8)[0].answers != exact[0].answers and rounded == [False, True]


def test_data_that_was_transcribed_and_explained_in_floats_is_prepared_again(configure, memes, tmp_path):
    for asked in (FLOATS, {}):
        done = prepare(
            memes, task="anxiety", out=tmp_path / "out", settings=configure(AUTO | VLM_READS | asked)
        )
    assert (done.n, done.failed) == (3, {})


@pytest.mark.parametrize(
    ("row_format", "asked", "computed"),
    [(2, INT8, [True]), (2, FLOATS, [False]), (2, FP32, [False]), (1, FLOATS, []), (1, INT8, [True])],
)
def test_released_reasoning_serves_auto_and_nobody_who_may_get_the_other_precision(
    configure, captioned, rounded, cpu, row_format, asked, computed
):
    settings, then = configure(AUTO), Sections("Then.", "Then.", "Then.")
    identity = as_released(settings, questions=list(map(astuple, QUESTIONS)), tokens=6)
    content = [read(captioned, settings)[0].image_hash, context("awake all night")]
    plant(settings, "reasoning", identity, content, then._asdict(), row_format)
    for flags in (["avx2"], ["asimd"]):
        cpu(*flags)
        assert complete(captioned, settings)[0].sections == then
    (meme,) = complete(captioned, configure(AUTO | asked))
    assert (rounded, meme.sections == then) == (computed, not computed)


def test_a_map_passes_no_earlier_row_to_a_stage_that_shuns_it(tmp_path):
    replace(STAGE, compute=lambda _: [{"loud": "old"}]).run("a", tmp_path)
    today = replace(STAGE, version=2)
    lenient = replace(today, earlier=[Earlier(1, STAGE.identity)])
    assert Shouter().run("ab", tmp_path, lenient) == [{"loud": "old"}, {"loud": "B"}]
    assert Shouter().run("ab", tmp_path, today) == [{"loud": "A"}, {"loud": "B"}]


@pytest.mark.parametrize("engine", ["vlm", pytest.param("paddle", marks=pytest.mark.downloads)])
def test_text_is_read_again_only_if_it_was_cached_before_the_second_look(configure, memes, request, engine):
    own = request.getfixturevalue("paddle") if engine == "paddle" else {"ocr.engine": "vlm"}
    settings = configure(AUTO | own | {"reasoner.engine": "none"})
    identity = as_released(settings, question=astuple(QUESTION), tokens=6)
    if engine == "paddle":
        reader = PaddleReader(settings)
        identity = {
            "revisions": [reader.detector.revision, reader.recognizer.revision],
            "min_confidence": 0.7,
        }
    then = "this is what it read then"
    for row_format, meme in zip((1, 2), read(memes, settings), strict=False):
        plant(settings, "ocr", identity, meme.image_hash, {"ocr_text": then}, row_format)
    for _ in range(2):
        assert [meme.ocr_text == then for meme in complete(memes, settings)] == [False, True, False]


def test_text_that_was_released_in_eight_bits_still_serves_who_asked_for_those(configure, memes):
    settings = configure(AUTO | VLM_READS | INT8 | {"reasoner.engine": "none"})
    identity = as_released(settings, question=astuple(QUESTION), tokens=6, quantization="int8")
    plant(settings, "ocr", identity, read(memes, settings)[0].image_hash, {"ocr_text": "then"}, 2)
    assert complete(memes, settings)[0].ocr_text == "then"


@pytest.mark.overrides(VLM_READS)
def test_text_that_is_read_again_costs_no_request(configure, memes, teacher):
    first = complete(memes, configure({"reasoner.engine": "openai"}))
    frugal = {"reasoner.engine": "openai", "ocr.max_tokens": 2, "teacher.max_requests": 0}
    for then, now in zip(first, complete(memes, configure(frugal)), strict=True):
        assert now.ocr_text != then.ocr_text and now.sections == then.sections and any(now.sections)


def test_prepare_replaces_unasked_only_its_output_in_this_precision(configure, captioned, tmp_path):
    def again(asked):
        prepare(captioned, task="anxiety", out=tmp_path / "out", settings=configure(AUTO | asked))

    again({})
    again(INT8)
    for asked in (FLOATS, FP32):
        with pytest.raises(M3HError, match="--force"):
            again(asked)
    manifest, settings = Path(tmp_path, "out", "manifest.json"), configure(AUTO)
    earlier = request_digest(read(captioned, settings), settings, as_earlier=True)
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"request": earlier}))
    again({})
    assert json.loads(manifest.read_text())["request"] != earlier


def test_ablate_replaces_unasked_only_its_table_in_this_precision(configure, table, tmp_path, cpu):
    def again(asked):
        settings = configure(AUTO | {"classifier.head": "linear", "encoder.model": ""} | asked)
        ablate(
            table,
            task="anxiety",
            grid="components",
            out=tmp_path / "out",
            settings=settings,
            only=["ocr"],
            seeds=1,
            folds=2,
        )

    again({})
    again(INT8)
    with pytest.raises(M3HError, match="--force"):
        again(FLOATS)
    cpu("asimd")
    with pytest.raises(M3HError, match="--force"):
        again({})
