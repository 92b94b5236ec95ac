"""Runs a stage as a cached `datasets` map."""

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from datasets import Dataset, Features, Value

from m3h_local.errors import M3HError, RowError, first_line
from m3h_local.notices import count, log
from m3h_local.stages.row_store import Result, RowStore
from m3h_local.storage import digest

Item = TypeVar("Item")
Columns = Mapping[str, Any]
# So many in a row mean that the model is at fault, not the memes.
MAX_CONSECUTIVE_FAULTS = 25


class ModelFault(RowError):
    """The model failed on a row that could be read."""


@dataclass(frozen=True)
class Stage:
    name: str
    # Raise it when the same input and identity would give another result.
    version: int
    # The engine, its model's revision and the settings that change the result.
    identity: Mapping[str, object]
    columns: Columns
    batch_size: int

    def key(self, content: object) -> str:
        """The one source of keys, for whole maps and single rows alike."""
        return digest([self.name, self.version, self.identity, content])

    def map_file(self, content: object, cache: Path) -> Path:
        return cache / self.name / "maps" / f"{self.key(content)}.arrow"


def cached_map(
    stage: Stage, table: Dataset, function: Callable[[Columns], Columns], content: object, cache: Path
) -> Dataset:
    """Map a table to the stage's columns. `content` must determine the table and the function."""
    file = stage.map_file(content, cache)
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.exists():
        log.info(f"{stage.name}: {count(len(table), 'result')} from the cache.")
    return table.map(
        function,
        batched=True,
        batch_size=stage.batch_size,
        remove_columns=table.column_names,
        features=Features(stage.columns),
        cache_file_name=str(file),
        load_from_cache_file=True,
        # datasets' own fingerprint would hash the model inside the function, and miss changed images.
        new_fingerprint=file.stem,
        desc=stage.name,
    )


@dataclass(frozen=True)
class RowStage(Generic[Item]):
    """A stage costly enough that each row's result is stored alone, and computed once."""

    stage: Stage
    content: Callable[[Item], object]
    compute: Callable[[Sequence[Item]], Sequence[Result]]

    def run(self, items: Sequence[Item], cache: Path) -> list[Result | RowError]:
        keys = [self.stage.key(self.content(item)) for item in items]
        distinct = dict(zip(keys, items, strict=True))
        if not distinct:
            return []
        store = RowStore(cache / self.stage.name / "rows.sqlite")
        failures: dict[str, RowError] = {}

        faults = 0

        def add_results(batch: Columns) -> Columns:
            nonlocal faults
            results = store.get(batch["key"])
            if missing := [key for key in batch["key"] if key not in results]:
                outcomes = self._compute_apart([distinct[key] for key in missing])
                for key, outcome in zip(missing, outcomes, strict=True):
                    if isinstance(outcome, RowError):
                        failures[key] = outcome
                        faults += isinstance(outcome, ModelFault)
                    else:
                        results[key], faults = outcome, 0
                store.put({key: results[key] for key in missing if key in results})
                if faults >= MAX_CONSECUTIVE_FAULTS:
                    cause = next(e for e in reversed(failures.values()) if isinstance(e, ModelFault))
                    raise M3HError(
                        f"Stopped after {faults} rows in a row; the last: {cause}. "
                        "Mend that and repeat the command; finished rows are cached."
                    )
            return {name: [results.get(key, {}).get(name) for key in batch["key"]] for name in columns}

        columns = self.stage.columns
        table = Dataset.from_dict({"key": list(distinct)}, features=Features({"key": Value("string")}))
        rows = cached_map(self.stage, table, add_results, list(distinct), cache).to_list()
        by_key = dict(zip(distinct, rows, strict=True))
        if failures:
            self.stage.map_file(list(distinct), cache).unlink(missing_ok=True)
        # Another process may have left a map with gaps, if it was killed before deleting it.
        elif any(None in row.values() for row in rows):
            self.stage.map_file(list(distinct), cache).unlink(missing_ok=True)
            return self.run(items, cache)
        return [failures.get(key) or by_key[key] for key in keys]

    def _compute_apart(self, items: Sequence[Item]) -> list[Result | RowError]:
        """Halve a failing batch until the bad row stands alone, or the batch fits in memory."""
        try:
            return list(self.compute(items))
        except M3HError:
            raise
        except Exception as error:
            if len(items) == 1:
                fault = ModelFault(f"{self.stage.name} failed: {first_line(error)}")
                return [RowError(str(error)) if isinstance(error, RowError) else fault]
        gc.collect()
        half = len(items) // 2
        return self._compute_apart(items[:half]) + self._compute_apart(items[half:])
