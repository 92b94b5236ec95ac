"""The folder that `m3h models fetch` writes: plain copies of models, with revisions and checksums."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, Field

from m3h_local.errors import M3HError
from m3h_local.files import file_digest
from m3h_local.runtime.models.files import needed_files, visible_files
from m3h_local.runtime.storage.atomic import staged, sweep
from m3h_local.runtime.storage.manifests import (
    check_output_folder,
    read_manifest,
    stored_format,
    write_manifest,
)

KIND = "m3h-models"


class FileRecord(BaseModel):
    size: int
    sha256: str


class BundledModel(BaseModel):
    name: str
    revision: str
    folder: str = Field(pattern=r"^\w[\w.-]*$")
    files: dict[str, FileRecord]
    # Whether the name alone means this revision. One that only a run asks for does not.
    is_default: bool

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())


class BundleManifest(BaseModel):
    format: Literal["m3h-models"] = "m3h-models"
    format_version: int = 1
    models: list[BundledModel] = []


@dataclass(frozen=True)
class Bundle:
    folder: Path

    @classmethod
    def create(cls, folder: Path) -> "Bundle":
        """Open a bundle, starting one if the folder holds none."""
        if stored_format(folder) != KIND:
            sweep(folder)
            if (folder / "manifest.json").exists() or not folder.is_dir():
                check_output_folder(folder, KIND, replace=True)
            write_manifest(folder, BundleManifest())
        return cls(folder)

    @property
    def models(self) -> list[BundledModel]:
        if stored_format(self.folder) != KIND:
            cause = "has no readable manifest.json of models" if self.folder.exists() else "does not exist"
            raise M3HError(f"{self.folder} {cause}. Give a whole folder that `m3h models fetch` wrote.")
        return read_manifest(self.folder, BundleManifest).models

    def find(self, name: str, revision: str | None) -> BundledModel | None:
        named = [model for model in self.models if model.name == name and revision in (None, model.revision)]
        return max(named, key=lambda model: model.is_default, default=None)

    def add(self, name: str, revision: str, source: Path, *, is_default: bool) -> BundledModel:
        """Copy a model in, unless it is there and sound. The manifest names only whole models."""
        with FileLock(self.folder / ".lock"):
            sweep(self.folder)
            model = self.find(name, revision)
            is_default = is_default or (model is not None and model.is_default)
            if model is None or any(self.faults(model)) or needed_files(source).keys() - model.files.keys():
                model = self._copy(name, revision, source)
            model.is_default = is_default
            others = [other for other in self.models if (other.name, other.revision) != (name, revision)]
            for other in others:
                other.is_default &= not (is_default and other.name == name)
            write_manifest(self.folder, BundleManifest(models=[*others, model]))
        return model

    def faults(self, model: BundledModel, *, checksums: bool = True) -> Iterator[tuple[str, str]]:
        """Each faulty file with its fault."""
        found = visible_files(self.folder / model.folder)
        for name, record in model.files.items():
            place = f"{model.folder}/{name}"
            if name not in found:
                yield place, "missing"
            elif (size := found[name].stat().st_size) < record.size:
                yield place, f"cut to {size:,} of {record.size:,} bytes"
            elif size > record.size or (checksums and file_digest(found[name]) != record.sha256):
                yield place, "altered"
        # A library would load a stray config or adapter.
        for name in sorted(found.keys() - model.files.keys()):
            if name.endswith((".json", ".jinja", ".safetensors", ".bin")):
                yield f"{model.folder}/{name}", "added since the model was fetched"

    def _copy(self, name: str, revision: str, source: Path) -> BundledModel:
        # Safe on exFAT and NTFS drives.
        title = re.sub(r"[^\w.]+", "-", Path(name).name, flags=re.ASCII).strip(".-") or "model"
        folder = self.folder / f"{title}.{revision[-12:]}"
        files = {}
        with staged(folder, parts=[entry.name for entry in folder.glob("*")]) as draft:
            draft.mkdir()
            for relative, path in needed_files(source).items():
                files[relative] = _checked_record(path)
                (draft / relative).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, draft / relative)
        return BundledModel(name=name, revision=revision, folder=folder.name, files=files, is_default=False)


def _checked_record(path: Path) -> FileRecord:
    record = FileRecord(size=path.stat().st_size, sha256=file_digest(path))
    # The hub's cache names a large file by its published SHA-256. With Xet, that is a link in its turn.
    blob = path.readlink() if path.is_symlink() else path
    if blob.parent.name == "blobs" and len(blob.name) == len(record.sha256) and blob.name != record.sha256:
        raise M3HError(f"The download {path} is damaged. Delete {path.resolve()} and fetch again.")
    return record
