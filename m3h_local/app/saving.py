"""Saves the page's run, in a folder that holds no other."""

import os
import shlex
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from m3h_local.classifier.run.continuation import advice_on_unkept, unkept_data
from m3h_local.classifier.run.manifest import KIND, RunManifest
from m3h_local.classifier.run.store import Run
from m3h_local.errors import M3HError
from m3h_local.runtime.storage.manifests import check_output_folder, read_manifest, stored_format


def why_unsaveable(earlier: Run | None, decisions: Path) -> str:
    if not (earlier and (missing := unkept_data(earlier))):
        return ""
    data = [word for flag in missing for word in (flag, "DATA")]
    command = ["m3h", "train", "--from", earlier.folder or "RUN", *data, "--add", decisions, "--out", "NEW"]
    advice = advice_on_unkept(earlier, missing)
    return f"The page cannot save a run. {advice} The whole command is: {shlex.join(map(str, command))}"


@dataclass(frozen=True)
class RunFolder:
    path: Path
    decisions: Path

    @classmethod
    def beside(cls, decisions: Path, earlier: Run | None) -> "RunFolder":
        """The first usual name that is free, or holds the page's own run but not the `earlier` one."""
        names = (f"{decisions.stem}-run{f'-{number}' * (number > 1)}" for number in count(1))
        folders = (cls(decisions.with_name(name), decisions) for name in names)
        return next(
            own for own in folders if not own.path.exists() or (own.is_own and not own.holds(earlier))
        )

    @property
    def is_own(self) -> bool:
        return (
            stored_format(self.path) == KIND and read_manifest(self.path, RunManifest).decisions == self._mark
        )

    def holds(self, run: Run | None) -> bool:
        return run is not None and run.folder == self.path.resolve()

    def check(self) -> None:
        check_output_folder(self.path, KIND, replace=True, flag="--save-run")
        if stored_format(self.path) == KIND and not self.is_own:
            raise M3HError(
                f"{self.path} holds a run that was not saved from {self.decisions}, and would be lost. "
                "Choose another --save-run."
            )

    def save(self, run: Run) -> None:
        self.check()
        replace(run, manifest=run.manifest.model_copy(update={"decisions": self._mark})).save(self.path)

    @property
    def _mark(self) -> str:
        return os.path.relpath(self.decisions.resolve(), self.path.resolve())
