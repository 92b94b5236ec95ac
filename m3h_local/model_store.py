"""Turns a model's name into a folder and a revision, without loading it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

from m3h_local.errors import M3HError, ModelUnavailableError, first_line
from m3h_local.notices import some
from m3h_local.storage import digest, file_digest, staged

# In order of preference: repositories often hold the same weights in several formats.
WEIGHT_FORMATS = ("model*.safetensors", "pytorch_model*.bin", "inference.onnx")
SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja", "inference.yml")
OTHER_RUNTIMES = ("onnx/*", "openvino/*")
FOLDER_REVISION = "content-"


@dataclass(frozen=True)
class StoredModel:
    name: str
    revision: str
    folder: Path
    setting: str

    @property
    def title(self) -> str:
        """A name for outputs, which holds no path of this machine."""
        return self.folder.name if self.revision.startswith(FOLDER_REVISION) else self.name

    @contextmanager
    def loading(self) -> Iterator[str]:
        """Yield the folder, and turn a library's failure to load it into advice."""
        from transformers.utils.logging import set_tqdm_hook

        # Its bar for the weights would break into the stage's own.
        previous = set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
        try:
            yield str(self.folder)
        except M3HError:
            raise
        except Exception as error:  # Left alone, it would fail every row in turn.
            raise ModelUnavailableError(
                f"The model '{self.name}' does not load: {first_line(error)}. Check that {self.folder} "
                f"is complete, of the right kind and fits in memory, or use --set {self.setting}=MODEL."
            ) from error
        finally:
            set_tqdm_hook(previous)

    def load(self, model_class: Any, **options: Any) -> Any:
        """Load a transformers model, which on its own would fill missing weights at random."""
        with self.loading() as folder:
            model, report = model_class.from_pretrained(
                folder, local_files_only=True, output_loading_info=True, **options
            )
            if report["missing_keys"]:
                raise ValueError(f"it lacks the weights {some(sorted(report['missing_keys']), most=2)}")
            return model


def find_model(name: str, setting: str, cache: Path, revision: str | None = None) -> StoredModel:
    """Take a folder as it is; take a hub name from disk if it is there, and download it otherwise."""
    folder = Path(name).expanduser()
    if name and folder.is_dir():
        folder = folder.resolve()
        return StoredModel(str(folder), _content_revision(folder, cache), folder, setting)
    fix = f"copy the model to this machine and pass --set {setting}=FOLDER"
    if not name or folder.is_absolute() or name.startswith(".") or name.count("/") > 1:
        raise ModelUnavailableError(f"The model folder '{name}' does not exist. Check the path, or {fix}.")
    if revision and revision.startswith(FOLDER_REVISION):
        revision = None
    try:
        snapshot = _snapshot(name, revision)
    except Exception as error:  # The hub client raises many unrelated types.
        raise ModelUnavailableError(
            f"The model '{name}' is not on this machine and could not be downloaded "
            f"({first_line(error)}). Check its name and your connection, or {fix}."
        ) from error
    return StoredModel(name, snapshot.name, snapshot, setting)


def _snapshot(name: str, revision: str | None) -> Path:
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
    for weights in WEIGHT_FORMATS:
        if found := fetch(weights, local=False):
            return found
    raise FileNotFoundError("it has no weights in a format that m3h reads")


def _content_revision(folder: Path, cache: Path) -> str:
    """A digest of the folder's files, remembered until one changes: a 7B model takes a while to read."""
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    files = {name.as_posix(): folder / name for name in names if not name.parts[0].startswith(".")}
    stats = [(str(path), path.stat().st_size, path.stat().st_ctime_ns) for path in files.values()]
    memo = cache / "revisions" / digest(stats)
    if not memo.exists():
        with staged(memo) as draft:
            draft.write_text(digest({name: file_digest(path) for name, path in files.items()}))
    return FOLDER_REVISION + memo.read_text()
