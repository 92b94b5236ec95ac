import json
import shutil

import pytest

from m3h_local import M3HError, Source, fetch_models, load_settings, predict, train, verify_models
from m3h_local.cli import main
from tests.e2e.test_errors import assert_refused
from tests.support.overrides import NO_PICTURE, VLM_READS

ROLES = ("reasoner.model", "embedder.model", "encoder.model", "classifier.model")


@pytest.fixture
def named(downloaded):
    return {setting: name for role in ROLES for setting, name in downloaded(role).items()}


@pytest.fixture
def folder(configure, named, tmp_path):
    fetch_models(tmp_path / "models", settings=configure(named))
    return tmp_path / "models"


@pytest.mark.overrides(NO_PICTURE | VLM_READS)
@pytest.mark.slow
def test_a_fetched_folder_holds_plain_files_and_serves_without_the_hubs_cache(
    configure, named, folder, table, memes, tmp_path
):
    train(table, task="anxiety", out=tmp_path / "run", settings=configure(named))
    expected = predict(memes, run=tmp_path / "run", settings=configure(named))
    assert not any(path.is_symlink() for path in folder.rglob("*"))
    drive = shutil.move(folder, tmp_path / "drive")
    (drive / f"embedder.{'a' * 12}" / "._config.json").write_text("left by macOS")
    for gone in ("hub", "cache"):
        shutil.rmtree(tmp_path / gone)

    verification = verify_models(drive)
    assert verification.faults == {}
    assert [(m.name, m.revision) for m in verification.models] == [(named[role], "a" * 40) for role in ROLES]
    assert predict(memes, run=tmp_path / "run", settings=configure(named | {"models": drive})) == expected


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda path: path.unlink(), "missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:100]), "cut to 100 of"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?"), "altered"),
    ],
)
def test_verify_finds_a_faulty_file_and_fetch_mends_it(configure, named, folder, capsys, damage, fault):
    weights = f"embedder.{'a' * 12}/model.safetensors"
    damage(folder / weights)
    with pytest.raises(SystemExit, match="2"):
        main(["models", "verify", str(folder)])
    assert f"{weights} is {fault}" in capsys.readouterr().err
    fetch_models(folder, settings=configure(named))
    assert verify_models(folder).faults == {}


@pytest.mark.slow
def test_a_run_gets_its_own_revision_beside_the_newest(configure, downloaded, named, folder, table, tmp_path):
    train(table, task="anxiety", out=tmp_path / "old", settings=configure(named))
    downloaded("embedder.model", "b" * 40)
    fetch_models(tmp_path / "new", settings=configure(named))
    offline = configure(named | {"models": tmp_path / "new"})
    with pytest.raises(M3HError, match=r"at the run's revision a{40} is not in .* --run RUN"):
        predict(table, run=tmp_path / "old", settings=offline)

    fetch_models(tmp_path / "new", run=tmp_path / "old", settings=configure(named))
    assert predict(table, run=tmp_path / "old", settings=offline)[0].status == "ok"
    newest = train(table, task="anxiety", out=tmp_path / "newest", settings=offline)
    assert newest.manifest.models["embedder"].revision == "b" * 40


def test_an_added_model_joins_the_others_without_its_duplicate_weights(m3h, tiny, folder, tmp_path):
    extra = shutil.copytree(tiny["embedder.model"], tmp_path / "extra")
    wanted = {path.name for path in extra.iterdir()}
    (extra / "onnx").mkdir()
    for duplicate in ("pytorch_model.bin", "tf_model.h5", "flax_model.msgpack", "onnx/model.onnx"):
        (extra / duplicate).write_bytes(b"the same weights")
    assert m3h("models", "fetch", "--out", folder, "--add", extra).code == 0
    assert {path.name for path in folder.glob("extra.*/*")} == wanted
    assert {"tiny/embedder", str(extra)} <= {model.name for model in verify_models(folder).models}


@pytest.mark.overrides(NO_PICTURE | VLM_READS)
def test_one_model_that_cannot_be_had_stops_no_other(m3h, no_hub, tmp_path):
    result = m3h("models", "fetch", "--out", tmp_path / "models", "--add", "nobody/nothing")
    assert_refused(result, "nobody/nothing", "The models that could be had")
    assert len(verify_models(tmp_path / "models").models) == len(ROLES)


def test_a_model_is_never_taken_from_outside_the_folder(m3h, downloaded, table, tmp_path):
    m3h("models", "fetch", "--out", tmp_path / "models")
    downloaded("embedder.model")
    command = ["prepare", table, "--task", "anxiety", "--out", tmp_path / "out", "--models"]
    result = m3h(*command, tmp_path / "models", "--set", "embedder.model=tiny/embedder")
    assert_refused(result, "'tiny/embedder' is not in", "--add tiny/embedder")


def test_a_folder_of_a_newer_format_says_so(folder):
    manifest = folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 2}))
    with pytest.raises(M3HError, match="Upgrade m3h"):
        verify_models(folder)


@pytest.mark.downloads
def test_a_real_model_is_fetched_with_one_format_of_weights(tiny, table, tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    overrides = {**tiny, "cache": tmp_path / "cache", "embedder.model": name}
    fetched = fetch_models(tmp_path / "models", settings=load_settings("cpu", overrides=overrides))
    (model,) = (model for model in fetched if model.name == name)
    assert len(model.revision) == 40
    assert 90e6 < model.bytes < 95e6
    offline = load_settings("cpu", overrides=overrides | {"models": tmp_path / "models"})
    assert predict(Source(table, limit=1), task="anxiety", settings=offline)[0].labels == ["Nervousness"]
