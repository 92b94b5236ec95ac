"""Getting models, through the real client from a loopback server."""

import hashlib
import json
import os
import shutil
import socket
import threading
import time
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download, snapshot_download
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoModel, AutoTokenizer

from m3h_local import M3HError, fetch_models, predict, verify_models
from m3h_local.runtime.models.files import needed_files
from m3h_local.runtime.models.store import find_model
from m3h_local.settings import OcrSettings
from m3h_local.stages.features.sentence_embedding import Embedder
from tests.e2e.test_errors import assert_refused
from tests.support.hub_server import COMMIT, CUT, HANG, HubServer
from tests.support.overrides import FP32, NO_PICTURE, PADDLE_BY_NAME, VLM_READS

ROLES = ("reasoner.model", "embedder.model", "encoder.model", "classifier.model")
NAMED = {role: f"tiny/{role.partition('.')[0]}" for role in ROLES}
WEIGHTS = "model.safetensors"


def point_at(monkeypatch, address):
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)


@pytest.fixture
def hub(tiny, monkeypatch, tmp_path):
    """The only hub that a test can reach. No pause takes any time."""
    with HubServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.models = {name: tiny[role] for role, name in NAMED.items()}
        point_at(monkeypatch, server.address)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.setenv(name, "127.0.0.1")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 1)
        monkeypatch.setattr(time, "sleep", lambda _: None)
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def find(configure, hub):
    return lambda role="classifier.model": find_model(role, configure(NAMED))


@pytest.fixture
def pooled(hub, tiny, tmp_path):
    """An embedder whose vectors depend on files in subfolders."""
    steps = [modules.Transformer(tiny["embedder.model"]), modules.Pooling(64, "cls"), modules.Dense(64, 8)]
    model = SentenceTransformer(modules=steps, device="cpu")
    model.save(str(tmp_path / "pooled"), create_model_card=False)
    hub.models["tiny/embedder"] = tmp_path / "pooled"
    return model.encode(["awake all night"], normalize_embeddings=True)


def contents(folder):
    return {name: path.read_bytes() for name, path in needed_files(Path(folder)).items()}


@pytest.mark.parametrize("is_mirror", [False, True])
@pytest.mark.overrides(NO_PICTURE | VLM_READS)
def test_every_model_arrives_whole_and_once_with_or_without_a_listing(
    hub, configure, tiny, tmp_path, is_mirror
):
    hub.is_mirror = is_mirror
    fetched = fetch_models(tmp_path / "models", settings=configure(NAMED))
    assert [(model.name, model.revision) for model in fetched] == [(name, COMMIT) for name in NAMED.values()]
    hub.requests.clear()
    for role in ROLES:
        assert contents(find_model(role, configure(NAMED)).folder) == contents(tiny[role])
    assert hub.requests == []


@pytest.mark.parametrize("status", [401, 403, 500])
def test_a_listing_that_fails_in_another_way_is_done_without(hub, find, tiny, status):
    hub.faults["GET", ""] = [status] * 99
    assert contents(find().folder) == contents(tiny["classifier.model"])


def test_a_mirror_gives_shards_and_one_format_of_weights(hub, find, tiny, tmp_path):
    folder = shutil.copytree(tiny["classifier.model"], tmp_path / "sharded")
    (folder / WEIGHTS).rename(folder / "pytorch_model.bin")
    AutoModel.from_pretrained(tiny["classifier.model"]).save_pretrained(folder, max_shard_size="100KB")
    hub.is_mirror, hub.models["tiny/classifier"] = True, folder
    snapshot = find().folder
    shards = sorted(snapshot.glob("model-*"))
    assert len(shards) > 1 and not (snapshot / "pytorch_model.bin").exists()
    shards[-1].unlink()
    assert contents(find().folder) == contents(folder)


@pytest.mark.parametrize("is_mirror", [False, True])
@pytest.mark.overrides(FP32)
def test_an_embedder_that_another_program_fetched_in_part_gets_its_pooling(hub, configure, pooled, is_mirror):
    hub.is_mirror = is_mirror
    for name in ("config.json", WEIGHTS, "tokenizer.json", "tokenizer_config.json"):
        hf_hub_download("tiny/embedder", name)
    assert Embedder(configure(NAMED)).encode(["awake all night"]) == pytest.approx(pooled, abs=1e-5)


@pytest.mark.parametrize("fault", [429, 500, 503, 520, HANG, CUT])
@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_a_passing_fault_is_retried(hub, find, tiny, monkeypatch, method, fault):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1)
    # More than the client itself would sit through.
    hub.faults[method, WEIGHTS] = [fault] * {429: 8, HANG: 1}.get(fault, 2)
    assert contents(find().folder) == contents(tiny["classifier.model"])


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json", "tokenizer.json", WEIGHTS])
def test_a_download_that_stopped_at_any_file_is_finished(hub, find, tiny, name):
    hub.faults["GET", name] = [503] * 99
    with pytest.raises(M3HError, match=r"503.*Repeat the command"):
        find()
    hub.faults.clear()
    assert contents(find().folder) == contents(tiny["classifier.model"])


def test_weights_in_the_cache_get_their_tokenizer(hub, find, tiny, caplog):
    for name in ("config.json", WEIGHTS):
        hf_hub_download("tiny/classifier", name)
    assert len(find().tokenizer()) == len(AutoTokenizer.from_pretrained(tiny["classifier.model"]))
    assert hub.requests.count(("GET", "tiny/classifier", WEIGHTS)) == 1
    assert "lacked its tokenizer" in caplog.text


def test_what_the_client_downloaded_serves_without_a_request_and_is_finished_if_partial(hub, find):
    folder = Path(snapshot_download("tiny/classifier"))
    hub.requests.clear()
    assert (find().folder, hub.requests) == (folder, [])
    (folder / "tokenizer_config.json").unlink()
    assert (find().folder / "tokenizer_config.json").exists()


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.slow
def test_a_folder_without_its_tokenizer_is_refused(m3h, tiny, tmp_path, role):
    folder = shutil.copytree(tiny[role], tmp_path / "partial", ignore=shutil.ignore_patterns("tokenizer*"))
    for command in (["demo", "--out", tmp_path / "demo"], ["models", "fetch", "--out", tmp_path / "models"]):
        assert_refused(m3h(*command, "--set", f"{role}={folder}"), "lacks its tokenizer", str(folder))


def test_a_tokenizer_file_of_another_kind_is_refused(m3h, tiny, table, tmp_path):
    folder = shutil.copytree(
        tiny["classifier.model"], tmp_path / "m", ignore=shutil.ignore_patterns("tokenizer*")
    )
    (folder / "vocab.txt").write_text("word\n")
    flags = ["--task", "anxiety", "--train", table, "--out", tmp_path / "run"]
    assert_refused(m3h("train", *flags, "--set", f"classifier.model={folder}"), "knows no words")


@pytest.mark.overrides(NO_PICTURE | VLM_READS)
def test_a_carried_folder_without_a_tokenizer_is_refused_and_mended(hub, configure, tmp_path):
    models = tmp_path / "models"
    fetch_models(models, settings=configure(NAMED))
    manifest = json.loads((models / "manifest.json").read_text())
    for name in ("tokenizer.json", "tokenizer_config.json"):
        del manifest["models"][-1]["files"][name]
        (models / manifest["models"][-1]["folder"] / name).unlink()
    (models / "manifest.json").write_text(json.dumps(manifest))
    offline = configure(NAMED | {"models": models})
    with pytest.raises(M3HError, match=r"lacks its tokenizer.*m3h models fetch"):
        find_model("classifier.model", offline)
    fetch_models(models, settings=configure(NAMED))
    assert len(find_model("classifier.model", offline).tokenizer()) > 1000


@pytest.mark.parametrize("through_xet", [False, True])
def test_a_damaged_download_is_not_carried_and_the_advice_mends_it(
    hub, find, configure, tmp_path, through_xet
):
    blob = (find().folder / WEIGHTS).resolve()
    if through_xet:
        name = hashlib.sha256(b"Xet's own hash").hexdigest()
        shared = tmp_path / "hub" / "blobs" / name[:2] / name
        shared.parent.mkdir(parents=True)
        blob.symlink_to(blob.rename(shared))
        blob = shared
    sound = blob.read_bytes()
    fetch_models(tmp_path / "sound", settings=configure(NAMED))
    blob.write_bytes(sound[:-1] + b"?")
    with pytest.raises(M3HError, match=f"is damaged. Delete {blob} and"):
        fetch_models(tmp_path / "models", settings=configure(NAMED))
    blob.unlink()
    fetch_models(tmp_path / "models", settings=configure(NAMED))
    assert verify_models(tmp_path / "models").faults == {}


@pytest.mark.slow
def test_a_folder_of_models_leaves_the_hub_on_for_the_rest_of_a_notebook(hub, configure, table, tmp_path):
    fetch_models(tmp_path / "models", settings=configure(NAMED))
    shutil.rmtree(tmp_path / "hub")
    hub.requests.clear()
    before = dict(os.environ)
    predict(table, task="anxiety", settings=configure(NAMED | {"models": tmp_path / "models"}))
    assert hub.requests == []
    assert [key for key in os.environ.keys() - before.keys() if "HUB" in key] == []
    assert Path(hf_hub_download("tiny/embedder", "config.json")).exists()


@pytest.fixture
def read(m3h, hub, run, memes, tmp_path):
    return lambda: m3h("predict", memes, "--run", run, "--out", tmp_path / "p.jsonl", "--ocr", "auto")


@pytest.mark.downloads
@pytest.mark.overrides(PADDLE_BY_NAME)
def test_a_passing_fault_does_not_change_the_ocr_engine(hub, read, paddle, tmp_path):
    default = OcrSettings()
    hub.models |= {getattr(default, key[4:]): paddle[key] for key in paddle if key.endswith("_model")}
    hub.faults = {("GET", ""): [503], ("GET", "inference.onnx"): [502]}
    assert read().code == 0
    assert (tmp_path / "p.jsonl").read_text().count('"ocr_source": "paddle:') == 3


@pytest.mark.overrides(PADDLE_BY_NAME)
def test_a_hub_that_stays_busy_stops_the_command_and_does_not_change_the_engine(hub, read, m3h, tmp_path):
    hub.faults = {("GET", ""): [503] * 999, ("HEAD", "config.json"): [503] * 999}
    assert_refused(read(), "Repeat the command", "--ocr vlm")
    assert_refused(
        m3h("models", "fetch", "--out", tmp_path / "models", "--ocr", "auto"), "Repeat the command"
    )


@pytest.mark.parametrize("cause", ["unknown", "forbidden", "no network"])
@pytest.mark.overrides(PADDLE_BY_NAME)
@pytest.mark.slow
def test_weights_that_cannot_be_had_do_change_it(hub, read, monkeypatch, cause):
    if cause == "forbidden":
        hub.faults = {
            key: [403] * 9 for key in (("GET", ""), ("HEAD", "config.json"), ("HEAD", "inference.yml"))
        }
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if cause == "no network":
            point_at(monkeypatch, f"http://127.0.0.1:{silent.getsockname()[1]}")
        result = read()
    assert (result.code, result.err.count("PaddleOCR is not used")) == (0, 1)
