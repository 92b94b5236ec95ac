import gc
import logging
import os
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub.constants
import pytest
import torch
from playwright.sync_api import sync_playwright

import m3h_local
from m3h_local.cli import main
from m3h_local.runtime.gpu import support
from m3h_local.settings import default_cache, load_settings
from m3h_local.stages.vlm.model import VisionModel
from tests.support import browsers, codebook, colours, invented, tiny_models
from tests.support.paddle_weights import paddle_settings
from tests.support.teacher_server import KEY, TeacherServer


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("downloads"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="module", autouse=True)
def _libraries_left_out_of_garbage_collection():
    """Every unloaded model triggers a collection, which would walk a million objects of the libraries."""
    gc.freeze()


@pytest.fixture(scope="session")
def tiny(paddle_weights, tmp_path_factory):
    """The shipped defaults with tiny models. A test that needs anything else says so itself."""
    return tiny_models.tiny_settings(tmp_path_factory.mktemp("models")) | paddle_weights


@pytest.fixture(scope="session")
def warm_cache(tiny, tmp_path_factory):
    """The vectors of what ships with the package: definitions, starter captions and the screen's phrases."""
    folder = tmp_path_factory.mktemp("warm")
    picture = invented.draw_caption(folder / "a.png", "")
    settings = load_settings("cpu", overrides=tiny | {"cache": folder / "used", "reasoner.engine": "none"})
    rows = [{"text": f"{label} {number}", "label": label} for label in invented.TOPICS for number in range(4)]
    linear = settings.updated({"classifier.head": "linear"})
    trained = m3h_local.train(rows, task="anxiety", out=folder / "run", settings=linear)
    meme = [{"text": "a first meme", "image": str(picture)}]
    # A trained run may embed in eight bits, which definitions alone never do.
    for basis in ({"task": "anxiety"}, {"run": trained}):
        m3h_local.predict(meme, **basis, settings=settings)
    m3h_local.predict(meme, task="anxiety", settings=settings.updated({"answers.ask": "auto"}))
    for stage in ("embedding", "picture-phrases", "answers"):
        shutil.copytree(folder / "used" / stage, folder / "cache" / stage)
    return folder / "cache"


@pytest.fixture
def own_cache(warm_cache, tmp_path):
    """It has none of the test's own memes."""
    return shutil.copytree(warm_cache, tmp_path / "cache")


@pytest.fixture(scope="session")
def knowing(tiny, tmp_path_factory):
    """Settings whose embedder knows the words of `codebook`."""
    folder = tmp_path_factory.mktemp("definitions")
    own = {
        "embedder.model": tiny_models.save_word_counter(folder / "embedder", *codebook.vocabulary()),
        "encoder.model": "",
        "classifier.head": "linear",
        "cache": str(folder / "cache"),
    }
    return tiny | own


@pytest.fixture(scope="session")
def taught(knowing, tmp_path_factory):
    """The same, with a reasoner that can answer about `colours`, and nothing else that looks at pictures."""
    settings = load_settings("cpu", overrides=knowing | {"precision": "fp32"})
    model = colours.teach(settings, tmp_path_factory.mktemp("taught"))
    return knowing | {"reasoner.model": model, "picture.model": "", "flag_sensitive": False}


@pytest.fixture
def questions(monkeypatch):
    """The questions that the real vision model is asked, one entry for each pass over a meme."""
    calls, ask = [], VisionModel.log_odds_of_yes

    def watched(self, image, context, asked):
        calls.append(SimpleNamespace(image=image, context=context, texts=[own.text for own in asked]))
        return ask(self, image, context, asked)

    monkeypatch.setattr(VisionModel, "log_odds_of_yes", watched)
    return calls


@pytest.fixture
def knowing_settings(knowing):
    return load_settings("cpu", overrides=knowing)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "decisions.jsonl"


@pytest.fixture(scope="session")
def paddle_weights():
    return paddle_settings(default_cache() / "test-weights")


@pytest.fixture(scope="session")
def paddle(paddle_weights):
    return {"ocr.engine": "paddle", **paddle_weights}


@pytest.fixture
def own_values(tiny, own_cache, request):
    """`tiny`, with the `overrides` marks of the test's module and then those of the test."""
    values = tiny | {"cache": str(own_cache)}
    for mark in reversed(list(request.node.iter_markers("overrides"))):
        values |= mark.args[0]
    return values


@pytest.fixture
def configure(own_values):
    def build(overrides=None, preset="cpu"):
        return load_settings(preset, overrides=own_values | (overrides or {}))

    return build


@pytest.fixture
def settings(configure):
    return configure()


@pytest.fixture
def config_file(own_values, tmp_path):
    return tiny_models.write_config(tmp_path / "tiny.toml", own_values)


@pytest.fixture
def m3h(config_file, capsys):
    """Run a command with tiny models."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main([*map(str, arguments), "--config", str(config_file)])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=exit_.value.code, out=out, err=err)

    yield run
    logging.getLogger("m3h").handlers.clear()


@pytest.fixture
def table(tmp_path):
    return invented.write_rows(tmp_path / "labelled.jsonl", invented.anxiety_rows())


@pytest.fixture
def memes(tmp_path):
    folder = tmp_path / "memes"
    invented.draw_caption(folder / "a.png", "awake all night")
    invented.draw_caption(folder / "deep" / "b.jpg", "the phone rings", size=(300, 500))
    invented.draw_caption(folder / "deep" / "c.webp", "a storm is coming")
    return folder


@pytest.fixture(scope="session")
def run(tiny, warm_cache, tmp_path_factory):
    """The folder of a default run on the invented anxiety rows."""
    folder = tmp_path_factory.mktemp("trained")
    rows = invented.write_rows(folder / "rows.jsonl", invented.anxiety_rows())
    settings = load_settings("cpu", overrides=tiny | {"cache": shutil.copytree(warm_cache, folder / "cache")})
    m3h_local.train(rows, task="anxiety", out=folder / "run", settings=settings)
    return folder / "run"


@pytest.fixture
def own_run(settings, table, tmp_path):
    """As `run`, which no mark affects, but with the test's overrides."""
    m3h_local.train(table, task="anxiety", out=tmp_path / "own-run", settings=settings)
    return tmp_path / "own-run"


@pytest.fixture(autouse=True)
def _gpus_looked_for_again():
    support.unusable_gpu.cache_clear()
    support._announce.cache_clear()


@pytest.fixture
def no_hub(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture
def downloaded(no_hub, tiny, tmp_path):
    """Put a tiny model in the hub's cache as a download would, and return the setting that names it."""

    def put(setting, revision="a" * 40, folder=None):
        role = setting.partition(".")[0]
        repository = tmp_path / "hub" / f"models--tiny--{role}"
        blobs = shutil.copytree(folder or tiny[setting], repository / "blobs" / revision)
        shutil.copytree(blobs, repository / "snapshots" / revision, copy_function=os.symlink)
        (repository / "refs").mkdir(exist_ok=True)
        Path(repository, "refs", "main").write_text(revision)
        return {setting: f"tiny/{role}"}

    return put


@pytest.fixture
def asked(monkeypatch):
    """The contexts that the real vision model is shown, one entry a call."""
    calls, answer = [], VisionModel.answer

    def watched(self, images, contexts, *rest):
        calls.append(list(contexts))
        return answer(self, images, contexts, *rest)

    monkeypatch.setattr(VisionModel, "answer", watched)
    return calls


@pytest.fixture
def seen():
    """The device and precision of the input to every linear layer that ran, by the layer's class."""
    found = set()

    def note(layer, inputs, output):
        if isinstance(layer, torch.nn.Linear):
            found.add((type(layer).__name__, output.device.type, output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(note):
        yield found


@pytest.fixture
def teacher(monkeypatch):
    """The only server that --reasoner openai can reach while a test runs."""
    with TeacherServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", server.address)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture(scope="session")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A tab in a real browser. The test fails if it logs an error or asks for anything but a local file."""
    faults = []
    with browser.new_context(offline=True) as context:
        tab = context.new_page()
        tab.on("pageerror", faults.append)
        tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
        tab.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or faults.append(sent.url))
        yield tab
    assert faults == []


@pytest.fixture
def gpu(monkeypatch):
    def pretend(capability, architectures):
        properties = SimpleNamespace(name="Pretend GPU", total_memory=16 * 10**9)
        monkeypatch.delenv("DS_ACCELERATOR", raising=False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _=None: capability)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)

    return pretend


@pytest.fixture(params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def open_tab(request, tmp_path_factory):
    """Opens an address in a new tab of one browser, in each of two."""
    downloads = tmp_path_factory.mktemp("downloads")
    if request.param == "chromium":
        opened = browsers.chromium(request.getfixturevalue("browser"), downloads)
    else:
        opened = browsers.firefox(tmp_path_factory.mktemp("firefox"), downloads)
    with opened as opener:
        yield opener
