"""Which files make up a pretrained model, and which of them a folder lacks."""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

Part = Literal["tokenizer", "image processor", "pooling"]

# In order of preference: repositories often hold the same weights in several formats.
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "inference.onnx")
WEIGHT_FORMATS = ("model*.safetensors", "pytorch_model*.bin", "inference.onnx")
OTHER_RUNTIMES = ("onnx", "openvino")
OTHER_WEIGHTS = ("*.h5", "*.msgpack", "*.ot", "*.gguf", "*.onnx", "*.pdiparams")
MODULES_FILE = "modules.json"
VOCABULARIES = ("tokenizer.json", "tekken.json", "vocab.txt", "*.model", "*.spm", "*.tiktoken")
# What each setting's model needs beside its weights. Embedders alone may do without their "pooling".
PARTS: dict[str, tuple[Part, ...]] = {
    "reasoner.model": ("tokenizer", "image processor"),
    "embedder.model": ("tokenizer", "pooling"),
    "multilingual.model": ("tokenizer", "pooling"),
    "encoder.model": ("tokenizer",),
    "classifier.model": ("tokenizer",),
    "comet.model": ("tokenizer",),
    "baseline.image_model": ("image processor",),
}


def visible_files(folder: Path) -> dict[str, Path]:
    """By relative name. Hidden files are left by git, the hub's client, and macOS on a foreign drive."""
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {name.as_posix(): folder / name for name in names if not any(p[0] == "." for p in name.parts)}


def needed_files(folder: Path) -> dict[str, Path]:
    """A model's files, with its weights in one format only."""

    def is_needed(name: str, path: Path) -> bool:
        if name.partition("/")[0] in OTHER_RUNTIMES:
            return False
        best = next((weights for weights in WEIGHT_FORMATS if any(path.parent.glob(weights))), None)
        is_weights = any(map(path.match, (*WEIGHT_FORMATS, *OTHER_WEIGHTS, "pytorch_model.bin.index.json")))
        return best is None or not is_weights or path.match(f"{best}*") or path.match(f"{best}.index.json")

    return {name: path for name, path in visible_files(folder).items() if is_needed(name, path)}


def read_config(folder: Path) -> dict[str, Any]:
    """Empty where there is none to read: the library that loads the model will say what is wrong."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / "config.json").read_bytes()))
    return {}


def modules(folder: Path) -> dict[str, str]:
    """The subfolder and kind of each step of a sentence embedder. The first holds the language model."""
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
        listed = json.loads((folder / MODULES_FILE).read_bytes())
        return {module["path"]: module["type"].rpartition(".")[2] for module in listed}
    return {}


def shards(index: Path) -> list[str]:
    return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))


def has_weights(folder: Path) -> bool:
    for name in WEIGHT_FILES:
        if (folder / name).is_file():
            return True
        with suppress(OSError, ValueError, KeyError):
            if all((folder / shard).is_file() for shard in shards(folder / f"{name}.index.json")):
                return True
    return False


def parts_of(setting: str, folder: Path) -> Collection[Part]:
    """For a model that no setting names, its own configuration must tell."""
    if setting in PARTS:
        return PARTS[setting]
    keys = read_config(folder).keys()
    if keys & {"image_token_id", "image_token_index"}:
        return PARTS["reasoner.model"]
    return PARTS["classifier.model"] if "vocab_size" in keys else ()


def lacking(folder: Path, setting: str) -> list[str]:
    """The parts without which the model would fail to load or, worse, load and give nonsense."""
    steps = modules(folder)
    home, kind = next(iter(steps.items()), ("", "Transformer"))
    model, parts = folder / home, parts_of(setting, folder / home)

    def has(*patterns: str) -> bool:
        return any(path.is_file() for pattern in patterns for path in model.glob(pattern))

    found = {
        "weights": has_weights(model),
        "configuration": kind != "Transformer" or has("config.json", "inference.yml"),
        "tokenizer": "tokenizer" not in parts
        or has(*VOCABULARIES)
        or (has("vocab.json") and has("merges.txt")),
        "image processor": "image processor" not in parts or has("*processor_config.json"),
    }
    for path, kind in steps.items() if "pooling" in parts else ():
        if kind in ("Pooling", "Dense"):
            is_whole = (folder / path / "config.json").is_file()
            found[path] = is_whole and (kind == "Pooling" or has_weights(folder / path))
    return [part for part, is_there in found.items() if not is_there]
