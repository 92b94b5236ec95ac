"""Turns a model's name into a folder and a revision, without loading it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from m3h_local.errors import M3HError, ModelUnavailableError, first_line
from m3h_local.models import hub
from m3h_local.models.bundle import Bundle
from m3h_local.notices import some
from m3h_local.settings import Settings
from m3h_local.staging import staged
from m3h_local.storage import digest, file_digest

FOLDER_REVISION = "content-"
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
        hub.import_bitsandbytes_offline()
        with self.loading() as folder:
            model, report = model_class.from_pretrained(
                folder, **DATA_ONLY, output_loading_info=True, **options
            )
            if report["missing_keys"]:
                raise ValueError(f"it lacks the weights {some(sorted(report['missing_keys']), most=2)}")
            return model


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
    if settings.models:
        hub.forbid_downloads()
    folder = Path(name).expanduser()
    if name and folder.is_dir():
        folder = folder.resolve()
        return StoredModel(str(folder), _content_revision(folder, settings.cache), folder, setting)
    if settings.models:
        return _from_bundle(Bundle(settings.models.resolve()), name, setting, revision)
    fix = f"copy the model to this machine and pass --set {setting}=FOLDER"
    if not name or folder.is_absolute() or name.startswith(".") or name.count("/") > 1:
        raise ModelUnavailableError(f"The model folder '{name}' does not exist. Check the path, or {fix}.")
    if revision and revision.startswith(FOLDER_REVISION):
        revision = None
    try:
        snapshot = hub.snapshot(name, revision, download=download)
    except Exception as error:  # The hub client raises many unrelated types.
        raise ModelUnavailableError(
            f"The model '{name}' is not on this machine and could not be downloaded "
            f"({first_line(error)}). Check its name and your connection, use --models DIR, or {fix}."
        ) from error
    return StoredModel(name, snapshot.name, snapshot, setting)


def _from_bundle(bundle: Bundle, name: str, setting: str, revision: str | None) -> StoredModel:
    model = bundle.find(name, revision)
    if model is None:
        wanted, flag = (
            (f" at the run's revision {revision}", "--run RUN") if revision else ("", f"--add {name}")
        )
        raise ModelUnavailableError(
            f"The model '{name}'{wanted} is not in {bundle.folder}. On a connected machine, run "
            f"`m3h models fetch --out DIR {flag}` and copy the folder again; or pass --set {setting}=MODEL."
        )
    if fault := next(bundle.faults(model, checksums=False), None):
        raise M3HError(
            f"{bundle.folder / fault[0]} is {fault[1]}. Copy the folder again; `m3h models verify` checks it."
        )
    return StoredModel(name, model.revision, bundle.folder / model.folder, setting)


def _content_revision(folder: Path, cache: Path) -> str:
    """A digest of the folder's files, remembered until one changes: a 7B model takes a while to read."""
    files = hub.visible_files(folder)
    stats = [(str(path), path.stat().st_size, path.stat().st_ctime_ns) for path in files.values()]
    memo = cache / "revisions" / digest(stats)
    if not memo.exists():
        with staged(memo) as draft:
            draft.write_text(digest({name: file_digest(path) for name, path in files.items()}))
    return FOLDER_REVISION + memo.read_text()
