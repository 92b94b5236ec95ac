"""Turns a model's name into a folder and a revision, without loading it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from m3h_local.errors import M3HError, ModelAbsentError, ModelUnavailableError, first_line
from m3h_local.files import digest, file_digest
from m3h_local.notices import some
from m3h_local.runtime.models import files, hub
from m3h_local.runtime.models.bundle import Bundle
from m3h_local.runtime.models.offline import import_bitsandbytes_offline, offline
from m3h_local.runtime.storage.atomic import staged
from m3h_local.settings import Settings

FOLDER_REVISION = "content-"
SMALLEST_VOCABULARY = 16
# Left unset, transformers waits at a prompt to ask whether it may run a model's own code.
DATA_ONLY: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


@dataclass(frozen=True)
class StoredModel:
    name: str
    revision: str
    folder: Path
    setting: str

    @property
    def title(self) -> str:
        """A name for outputs, which holds no path of this machine."""
        return Path(self.name).name if self.revision.startswith(FOLDER_REVISION) else self.name

    @contextmanager
    def loading(self) -> Iterator[str]:
        """Yield the folder with the hub off, and turn a library's failure to load it into advice."""
        from transformers.utils.logging import set_tqdm_hook

        # Its bar for the weights would break into the stage's own.
        previous = set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
        try:
            with offline():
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
        import_bitsandbytes_offline()
        with self.loading() as folder:
            model, report = model_class.from_pretrained(
                folder, **DATA_ONLY, output_loading_info=True, **options
            )
            if report["missing_keys"]:
                raise ValueError(f"it lacks the weights {some(sorted(report['missing_keys']), most=2)}")
            return model

    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        with self.loading() as folder:
            tokenizer = AutoTokenizer.from_pretrained(folder, **DATA_ONLY)
            check_vocabulary(tokenizer)
            return tokenizer


def check_vocabulary(tokenizer: Any) -> None:
    """Given no files of the kind that it needs, transformers builds a tokenizer of a few control tokens."""
    if len(tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()) < SMALLEST_VOCABULARY:
        raise ValueError("its tokenizer knows no words, so its files are missing or of another kind")


def without_control_tokens(text: str, tokenizer: Any, *markers: str) -> str:
    """Break up control tokens such as `<image>` with a space.

    transformers' own `sanitize_control_tokens` refuses templates as plain as LLaVA's.
    """
    for token in (*tokenizer.get_added_vocab(), *markers):
        if len(token.strip()) > 1:
            text = text.replace(token, f"{token[0]} {token[1:]}")
    return text


def find_model(
    setting: str, settings: Settings, revision: str | None = None, *, download: bool = True
) -> StoredModel:
    """The model that a setting such as `embedder.model` names."""
    return locate(settings.flat()[setting], setting, settings, revision, download=download)


def locate(
    name: str, setting: str, settings: Settings, revision: str | None = None, *, download: bool = True
) -> StoredModel:
    """Take a folder as it is. Take a name from `settings.models` if set, else from the hub or its cache."""
    folder = Path(name).expanduser()
    if name and folder.is_dir():
        folder = folder.resolve()
        _check_whole(folder, setting, f"Copy the whole model, or pass --set {setting}=MODEL with its name.")
        return StoredModel(str(folder), _content_revision(folder, settings.cache), folder, setting)
    if settings.models:
        return _from_bundle(Bundle(settings.models.resolve()), name, setting, revision)
    fix = f"copy the model to this machine and pass --set {setting}=FOLDER"
    if not name or folder.is_absolute() or name.startswith(".") or name.count("/") > 1:
        raise ModelUnavailableError(f"The model folder '{name}' does not exist. Check the path, or {fix}.")
    if revision and revision.startswith(FOLDER_REVISION):
        revision = None
    try:
        snapshot = hub.snapshot(name, revision, setting, download=download)
    except hub.Absent as error:
        raise ModelAbsentError(
            f"The model '{name}' is not on this machine and could not be downloaded "
            f"({error}). Check its name and your connection, use --models DIR, or {fix}."
        ) from error
    except Exception as error:  # Also the disk's errors, and those of Xet's native client.
        raise ModelUnavailableError(
            f"The download of '{name}' failed ({first_line(error)}). Repeat the command, which keeps the "
            f"files that have arrived; or {fix}."
        ) from error
    return StoredModel(name, snapshot.name, snapshot, setting)


def _from_bundle(bundle: Bundle, name: str, setting: str, revision: str | None) -> StoredModel:
    model = bundle.find(name, revision)
    if model is None:
        wanted, flag = (
            (f" at the run's revision {revision}", "--run RUN") if revision else ("", f"--add {name}")
        )
        raise ModelAbsentError(
            f"The model '{name}'{wanted} is not in {bundle.folder}. On a connected machine, run "
            f"`m3h models fetch --out DIR {flag}` and copy the folder again; or pass --set {setting}=MODEL."
        )
    if fault := next(bundle.faults(model, checksums=False), None):
        raise M3HError(
            f"{bundle.folder / fault[0]} is {fault[1]}. Copy the folder again; `m3h models verify` checks it."
        )
    folder = bundle.folder / model.folder
    _check_whole(folder, setting, "On a connected machine, repeat `m3h models fetch`, and copy it again.")
    return StoredModel(name, model.revision, folder, setting)


def _check_whole(folder: Path, setting: str, fix: str) -> None:
    """A folder with no weights that we know is left to the library, which reads more formats."""
    lacking = files.lacking(folder, setting)
    if lacking and "weights" not in lacking:
        raise ModelUnavailableError(f"The model in {folder} lacks its {' and its '.join(lacking)}. {fix}")


def _content_revision(folder: Path, cache: Path) -> str:
    """A digest of the folder's files, remembered until one changes: a 7B model takes a while to read."""
    found = files.visible_files(folder)
    stats = [(str(path), path.stat().st_size, path.stat().st_ctime_ns) for path in found.values()]
    memo = cache / "revisions" / digest(stats)
    with suppress(OSError, ValueError):
        if re.fullmatch("[0-9a-f]{32}", remembered := memo.read_text()):
            return FOLDER_REVISION + remembered
    revision = digest({name: file_digest(path) for name, path in found.items()})
    with suppress(OSError), staged(memo) as draft:
        draft.write_text(revision)
    return FOLDER_REVISION + revision
