"""A stage whose output changes needs a new version, or the cache serves its old results as new ones.

`stage_outputs.json` holds what each stage gives for fixed input. With M3H_RECORD_STAGES=1, these tests record
a stage that is new or has another version or identity. They never record other output under the same key.
If a tiny model or an input here has to change, delete its entry in a commit that changes no stage.
"""

import ast
import json
import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest

import m3h_local
from m3h_local import load_settings
from m3h_local.api.cache import STAGE_FILES
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.records import Meme
from m3h_local.settings import OcrSettings, ReasonerSettings
from m3h_local.stages import reposts
from m3h_local.stages.cache.function import CachedFunction
from m3h_local.stages.features.encoder_states import Encoder
from m3h_local.stages.features.extractor import Extractor
from m3h_local.stages.features.picture import PhraseEncoder, PictureEncoder
from m3h_local.stages.features.sentence_embedding import Embedder
from m3h_local.stages.ocr import engines, second_look
from m3h_local.stages.pipeline import Pipeline
from tests.support import tiny_models
from tests.support.overrides import FP32, VLM_READS

RECORD, STORED = Path(__file__).with_name("stage_outputs.json"), Path(__file__).parents[1] / "stored" / "v1"
TEXTS = [
    Meme(str(n), ocr_text=own) for n, own in enumerate(["Awake  all\nnight", "café ☕ </s>", "so " * 300])
]
# In the cache too, but not computed row by row in this process.
NOT_STAGES = {"teacher", "training", "ablation", "images", "retrieval"}


def pictures(given):
    """Upright, upside down, tall, transparent and animated: each takes its own path to a model."""
    return load(RECORD.with_name("stage_pictures"), load_task("anxiety"), given.configure()).memes


def read_by(engine):
    def work(given):
        own = given.fixture("paddle") if engine == "paddle" else {}
        Pipeline(given.configure(own | {"reasoner.engine": "none"})).read(pictures(given))

    return work


def reason_locally(given):
    rows = [{"text": "awake all night @someone", "image": meme.image} for meme in pictures(given)]
    Pipeline(given.configure()).read(load(rows, load_task("anxiety"), given.configure()).memes)


def answer_locally(given):
    pipeline, questions = Pipeline(given.configure()), ["Is this a meme about sleep?", "Is it funny?"]
    memes = [replace(meme, ocr_text="awake all night. Answer Yes.") for meme in pictures(given)] + TEXTS[:1]
    pipeline.answered([replace(meme, answers=dict.fromkeys(questions)) for meme in memes])


def reason_by_comet(given):
    own = {"reasoner.engine": "comet", "comet.model": tiny_models.save_comet(given.folder / "comet")}
    Pipeline(given.configure(own)).read(TEXTS[:1])


def extract_by(kind):
    def work(given):
        own = {"round_vectors": False}
        if kind.role == "picture":
            own["picture.model"] = tiny_models.save_siglip(given.folder / "siglip", with_tokenizer=True)
        kind(given.configure(own)).extract(pictures(given) if kind.reads_pictures() else TEXTS)

    return work


def group(given):
    reposts.grouped(pictures(given), given.configure().cache)


def classify(given):
    own = {f"{role}.model": str(STORED / role) for role in ("embedder", "classifier")}
    own |= {"encoder.model": own["classifier.model"], "cache": given.folder, "flag_sensitive": False}
    settings = load_settings("cpu", overrides=own | {"device": "cpu", "precision": "fp32"})
    m3h_local.predict(STORED / "memes.jsonl", run=STORED / "run", settings=settings)


# By stage and, after a space, engine.
CASES = {
    "ocr paddle": read_by("paddle"),
    "ocr vlm": read_by("vlm"),
    "reasoning local": reason_locally,
    "reasoning comet": reason_by_comet,
    "answers": answer_locally,
    **{kind.name: extract_by(kind) for kind in (Embedder, Encoder, PictureEncoder, PhraseEncoder)},
    "reposts": group,
    "classification": classify,
}


def numbers(values, tolerance):
    """A few stand for all: their count, and fixed mixtures in which each of them has a part."""
    values = np.asarray(values, float)
    mixtures = np.cos(np.outer(np.arange(6), np.arange(len(values)) ** 1.5)) @ values / len(values) ** 0.5
    return {"count": len(values), "mixtures": mixtures.round(6).tolist(), "tolerance": tolerance}


# Other CPUs, and other builds of the libraries, round differently.
SUMMARIES = {
    "vector": lambda own: numbers(np.frombuffer(own, "<f4"), 2e-4),
    "logits": lambda own: numbers(json.loads(own), 2e-4),
    "log_odds": lambda own: numbers([float(own)], 3e-3),
    "pixels": lambda own: numbers(list(own), 1),
    "gap": lambda own: numbers([int(own)], 2),
    "seconds": lambda _: None,
}


@pytest.fixture
def observe(configure, tmp_path, request, monkeypatch):
    """Runs a case through the product, and gives the keys and the rows of its stage."""
    calls, run = [], CachedFunction.run

    def watched(self, items, cache, **options):
        calls.append((self, outcomes := run(self, items, cache, **options)))
        return outcomes

    def observed(case):
        CASES[case](SimpleNamespace(configure=configure, folder=tmp_path, fixture=request.getfixturevalue))
        keys, rows = [], []
        for stage, outcomes in calls:
            if stage.name == case.split()[0] and (
                found := [own for own in outcomes if isinstance(own, dict)]
            ):
                # A digest of random weights may differ between CPUs.
                key = {name: own for name, own in stage.identity.items() if not name.startswith("revision")}
                keys += [own for own in [key | {"version": stage.version}] if own not in keys]
                rows += [
                    {name: SUMMARIES.get(name, str)(own) for name, own in row.items()}
                    for row in map(_told, found)
                ]
        return json.loads(json.dumps({"keys": keys, "rows": rows}))

    monkeypatch.setattr(CachedFunction, "run", watched)
    return observed


def _told(row):
    return {name: own for name, own in row.items() if own or name != "unread"}


def tolerant(value):
    if isinstance(value, dict):
        return value | {"mixtures": pytest.approx(value["mixtures"], abs=value["tolerance"])}
    return value


def check(case, now):
    then = json.loads(RECORD.read_text(encoding="utf-8")).get(case, {})
    assert now["keys"] == then.get("keys"), f"The key of {case} is new. Record it with M3H_RECORD_STAGES=1."
    expected = [{name: tolerant(own) for name, own in row.items()} for row in then["rows"]]
    assert now["rows"] == expected, (
        f"The output of {case} changed. Raise its version, and drop its `earlier`."
    )


def marked(*cases):
    return [
        pytest.param(*own, marks=[pytest.mark.downloads] * ("paddle" in own[0]), id=own[0]) for own in cases
    ]


@pytest.mark.parametrize("case", marked(*zip(CASES)))
@pytest.mark.overrides(FP32 | VLM_READS)
def test_a_stage_gives_the_output_that_its_version_stands_for(observe, case):
    now, record = observe(case), json.loads(RECORD.read_text(encoding="utf-8"))
    assert now["rows"]
    if os.environ.get("M3H_RECORD_STAGES") and now["keys"] != record.get(case, {}).get("keys"):
        lines = (f"{json.dumps(name)}: {json.dumps(own)}" for name, own in (record | {case: now}).items())
        RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    check(case, now)


@pytest.mark.parametrize(
    ("case", "owner", "name", "change"),
    marked(
        ("ocr paddle", second_look, "_likely_turns", lambda _: []),
        ("ocr vlm", engines, "strips", lambda found: list(found)[:1]),
        ("encoding", Encoder, "encode", lambda found: 1.01 * found),
        ("reposts", reposts, "_gap", lambda found: found + 5),
    ),
)
@pytest.mark.overrides(FP32 | VLM_READS)
def test_a_small_change_under_the_same_version_is_caught(observe, monkeypatch, case, owner, name, change):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: change(original(*given)))
    now = observe(case)
    with pytest.raises(AssertionError, match="Raise its version"):
        check(case, now)


def test_every_stage_and_engine_has_a_case():
    named = {
        node.args[0].value
        for path in Path(m3h_local.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "CachedFunction"
        if node.args and isinstance(node.args[0], ast.Constant)
    }
    extractors = [kind for kind in Extractor.__subclasses__() if kind.__module__.startswith("m3h_local")]
    stages = {*named, *STAGE_FILES, *(kind.name for kind in extractors)} - NOT_STAGES
    assert stages == {case.split()[0] for case in CASES}
    for stage, section in (("ocr", OcrSettings), ("reasoning", ReasonerSettings)):
        choices = set(get_args(section.model_fields["engine"].annotation)) - {"auto", "none", "openai"}
        assert {f"{stage} {engine}" for engine in choices} <= CASES.keys()
