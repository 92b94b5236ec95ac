"""The only code that downloads. It asks for files by name, since a mirror may refuse to list them."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TypeVar

import httpx2
from huggingface_hub import errors, hf_hub_download, list_repo_files, snapshot_download

from m3h_local.errors import first_line
from m3h_local.notices import log
from m3h_local.runtime.models import files
from m3h_local.runtime.models.offline import hub_access

Returned = TypeVar("Returned")
SMALL_FILES = ("*.json", "*.txt", "*.model", "*.spm", "*.tiktoken", "*.jinja", "inference.yml")
# Those that `files.lacking` looks for come last, so that an interrupted download never looks whole.
USUAL_FILES = (
    "config_sentence_transformers.json", "sentence_bert_config.json", "generation_config.json",
    "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja",
    "chat_template.json", files.MODULES_FILE, "video_preprocessor_config.json", "processor_config.json",
    "preprocessor_config.json", "tokenizer.json", "merges.txt", "vocab.json", "vocab.txt", "tekken.json",
    "tokenizer.model", "spiece.model", "spm.model", "sentencepiece.bpe.model",
)  # fmt: skip
# Seconds before each further try. The hub's client adds tries of its own to some requests.
PAUSES = (1, 3, 9)
NO_CONNECTION = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


class Absent(Exception):
    """The model cannot be had from here, and waiting will not change that."""


class Unreachable(Absent):
    """There is no connection to the hub."""


class Busy(Exception):
    """The hub is there, but went on failing."""


def snapshot(name: str, revision: str | None, setting: str, *, download: bool) -> Path:
    """The model's folder in the hub's cache. The hub is contacted only if a part of it is not there."""
    cached, is_partial = _cached(name, revision)
    lacking = files.lacking(cached, setting) if cached else ["files"]
    if cached and not lacking:
        # Left by another program's download, an embedder would pool in another way without a word.
        may_lack_pooling = "pooling" in files.parts_of(setting, cached) and not files.modules(cached)
        if not (download and (is_partial or may_lack_pooling)) or _finished_mark(cached).exists():
            return cached
    if not download:
        raise Absent(f"its download lacks the {lacking[0]}" if cached else "it has not been downloaded")
    try:
        with hub_access:
            folder = _Download(name, cached.name if cached and not lacking else revision).everything()
    except (Absent, Busy):
        if cached and not lacking:
            return cached
        raise
    if missing := files.lacking(folder, setting):
        raise Absent(f"the hub has no {' and no '.join(missing)} for it in a format that m3h reads")
    if folder == cached and "tokenizer" in lacking and "weights" not in lacking:
        log.warning(
            f"{name} lacked its tokenizer, which is now downloaded. If an earlier m3h used it in that "
            "state, its results are wrong: clear them with `m3h cache --clear`, and train again."
        )
    with suppress(OSError):
        _finished_mark(folder).touch()
    return folder


def _cached(name: str, revision: str | None) -> tuple[Path | None, bool]:
    """The folder, and whether the listing that the client keeps names a small file that is not in it."""
    others = [f"{runtime}/*" for runtime in files.OTHER_RUNTIMES] + ["*.index.json"]
    try:
        folder = snapshot_download(
            name,
            revision=revision,
            allow_patterns=[*SMALL_FILES],
            ignore_patterns=others,
            local_files_only=True,
        )
    except errors.IncompleteSnapshotError as error:
        return Path(error.snapshot_path), True
    except errors.HFValidationError as error:
        raise Absent(first_line(error)) from error
    except FileNotFoundError:
        return None, False
    return Path(folder), False


def _finished_mark(folder: Path) -> Path:
    return folder.parents[1] / f".m3h-finished.{folder.name}"


@dataclass
class _Download:
    name: str
    revision: str | None
    folder: Path | None = None
    refusal: str = ""

    def everything(self) -> Path:
        listed = self._listed()
        # One of these describes a model of transformers, of PaddleOCR or of sentence-transformers.
        if not any(map(self._file, ("config.json", "inference.yml", files.MODULES_FILE))):
            raise Absent(self.refusal)
        assert self.folder is not None
        for name in (*(name for name in listed if name not in USUAL_FILES), *USUAL_FILES):
            self._file(name)
        for path, kind in (files.modules(self.folder) or {"": "Transformer"}).items():
            if path:
                for name in ("config.json", *(USUAL_FILES if kind not in ("Pooling", "Dense") else ())):
                    self._file(f"{path}/{name}")
            if kind not in ("Pooling", "Normalize") and not files.has_weights(self.folder / path):
                self._weights(PurePosixPath(path))
        return self.folder

    def _listed(self) -> list[str]:
        """The small files, for a model with unusual ones."""
        try:
            names = _with_retries(lambda: list_repo_files(self.name, revision=self.revision))
        except Unreachable:
            raise
        except (Absent, Busy, ValueError, KeyError, TypeError):  # The last are from a reply that is no list.
            return []
        return [
            str(path)
            for path in map(PurePosixPath, names)
            if any(map(path.match, SMALL_FILES))
            and path.parts[0] not in files.OTHER_RUNTIMES
            and not path.match("*.index.json")
        ]

    def _weights(self, folder: PurePosixPath) -> None:
        for name in files.WEIGHT_FILES:
            if self._file(str(folder / name)):
                return
            index = self._file(str(folder / f"{name}.index.json"))
            if index and all(self._file(str(folder / shard)) for shard in files.shards(index)):
                return

    def _file(self, name: str) -> Path | None:
        """None if the hub does not have it."""
        try:
            path = Path(_with_retries(lambda: hf_hub_download(self.name, name, revision=self.revision)))
        except Unreachable as error:
            raise Busy(str(error)) from error  # It answered a moment ago.
        except Absent as error:
            self.refusal = self.refusal or str(error)
            return None
        self.folder = self.folder or path.parent
        if path != self.folder / name:
            raise Busy("the model was updated while it was being downloaded")
        return path


def _with_retries(request: Callable[[], Returned]) -> Returned:
    pauses = iter(PAUSES)
    while True:
        try:
            return request()
        except (OSError, httpx2.HTTPError, errors.XetDownloadError) as error:
            cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
            if isinstance(cause, errors.OfflineModeIsEnabled):
                raise Unreachable("HF_HUB_OFFLINE is set") from error
            if isinstance(cause, errors.HfHubHTTPError):
                status = cause.response.status_code
                if status < 500 and status not in (408, 429):
                    gated = "; accept its licence on the hub, and run `hf auth login`"
                    raise Absent(
                        f"the hub answers {status}{gated if isinstance(cause, errors.GatedRepoError) else ''}"
                    ) from error
            elif isinstance(cause, OSError) and cause.errno:
                raise  # The disk's fault.
            pause = next(pauses, None)
            # A machine with no network should not wait long to learn so.
            if isinstance(cause, NO_CONNECTION) and pause != PAUSES[0]:
                raise Unreachable(f"the hub cannot be reached: {first_line(cause)}") from error
            if pause is None:
                raise Busy(first_line(cause or error)) from error
        time.sleep(pause)
