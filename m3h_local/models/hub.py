"""The only code that downloads."""

import importlib
import logging
import os
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants, snapshot_download

# In order of preference: repositories often hold the same weights in several formats.
WEIGHT_FORMATS = ("model*.safetensors", "pytorch_model*.bin", "inference.onnx")
SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja", "inference.yml")
OTHER_RUNTIMES = ("onnx/*", "openvino/*")
OTHER_WEIGHTS = ("*.h5", "*.msgpack", "*.ot", "*.gguf", "*.onnx", "*.pdiparams")


def forbid_downloads() -> None:
    """For the rest of the process, since libraries may reach for the hub too."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    constants.HF_HUB_OFFLINE = True


def import_bitsandbytes_offline() -> None:
    """Before peft does: on a CPU with bf16, its import would fetch native code from the hub."""
    for remarks_on_being_offline in ("bitsandbytes.backends.cpu.ops", "kernels"):
        logging.getLogger(remarks_on_being_offline).setLevel(logging.ERROR)
    was_offline, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        with suppress(ImportError):
            importlib.import_module("bitsandbytes")
    finally:
        constants.HF_HUB_OFFLINE = was_offline


def snapshot(name: str, revision: str | None, *, download: bool) -> Path:
    """The model's folder in the hub's cache. The hub is contacted only if it is not there."""

    def fetch(weights: str, *, local: bool) -> Path | None:
        folder = snapshot_download(
            name,
            revision=revision,
            allow_patterns=[weights, f"?_Dense/{weights}", *SMALL_FILES],
            ignore_patterns=list(OTHER_RUNTIMES),
            local_files_only=local,
        )
        return Path(folder) if any(Path(folder).glob(weights)) else None

    for weights in WEIGHT_FORMATS:
        with suppress(FileNotFoundError):
            if found := fetch(weights, local=True):
                return found
    if not download:
        raise FileNotFoundError("it has not been downloaded")
    for weights in WEIGHT_FORMATS:
        if found := fetch(weights, local=False):
            return found
    raise FileNotFoundError("it has no weights in a format that m3h reads")


def visible_files(folder: Path) -> dict[str, Path]:
    """By relative name. Hidden files are left by git, the hub's client, and macOS on a foreign drive."""
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {name.as_posix(): folder / name for name in names if not any(p[0] == "." for p in name.parts)}


def needed_files(folder: Path) -> dict[str, Path]:
    """A model's files, with its weights in one format only."""

    def is_needed(name: str, path: Path) -> bool:
        if f"{name.partition('/')[0]}/*" in OTHER_RUNTIMES:
            return False
        best = next((weights for weights in WEIGHT_FORMATS if any(path.parent.glob(weights))), None)
        is_weights = any(map(path.match, (*WEIGHT_FORMATS, *OTHER_WEIGHTS, "pytorch_model.bin.index.json")))
        return best is None or not is_weights or path.match(f"{best}*") or path.match(f"{best}.index.json")

    return {name: path for name, path in visible_files(folder).items() if is_needed(name, path)}
