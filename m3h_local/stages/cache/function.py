"""Runs a stage as a cached `datasets` map, over a store that keeps each row as it is finished."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from m3h_local.errors import RowError
from m3h_local.files import digest
from m3h_local.notices import count, log
from m3h_local.stages.cache.maps import Maps
from m3h_local.stages.cache.retry import Attempts, Item, Outcome
from m3h_local.stages.cache.row_store import FORMATS, Result, RowStore

Taken = TypeVar("Taken", contravariant=True)
UNFINISHED = "not reached yet"
_cache_only = ContextVar("cache_only", default=False)
_is_announced = ContextVar("is_announced", default=True)


@contextmanager
def cache_only() -> Iterator[None]:
    """Within it no stage computes: a row that the cache lacks fails with `UNFINISHED`."""
    token = _cache_only.set(True)
    try:
        yield
    finally:
        _cache_only.reset(token)


@contextmanager
def unannounced() -> Iterator[bool]:
    """Within it, stages neither draw bars nor log. It gives whether they would have drawn any."""
    import datasets

    token, has_bars = _is_announced.set(False), datasets.is_progress_bar_enabled()
    if has_bars:
        datasets.disable_progress_bars()
    try:
        yield has_bars
    finally:
        _is_announced.reset(token)
        if has_bars:
            datasets.enable_progress_bars()


def is_cache_only() -> bool:
    return _cache_only.get()


class CachedStage(Protocol[Taken]):
    def run(self, items: Sequence[Taken], cache: Path) -> list[Outcome]: ...


class Earlier(NamedTuple):
    """How an earlier release keyed results that still serve. They are read there, and never copied."""

    version: int
    identity: Mapping[str, object]
    # Only rows in these formats of the store serve. That tells apart releases that shared a key.
    formats: Collection[int] = FORMATS


@dataclass(frozen=True)
class Stage:
    name: str
    # Raise it, and drop `earlier`, when the same input and identity would give another result.
    version: int
    # The engine, its model's revision and the settings that change the result.
    identity: Mapping[str, object]
    # By name, the type of each in Arrow.
    columns: Mapping[str, str]
    batch_size: int
    earlier: Earlier | None = None

    def key(self, content: object) -> str:
        """The one source of keys, for whole maps and single rows alike."""
        return digest([self.name, self.version, self.identity, content])


@dataclass(frozen=True)
class RowStage(Generic[Item]):
    stage: Stage
    # All of an item that bears on its result. Items with the same content are computed once.
    content: Callable[[Item], object]
    compute: Callable[[Sequence[Item]], Sequence[Result]]

    def run(self, items: Sequence[Item], cache: Path) -> list[Outcome]:
        keys = [self.stage.key(self.content(item)) for item in items]
        if not (distinct := dict(zip(keys, items, strict=True))):
            return []
        store = RowStore(cache / self.stage.name / "rows.sqlite")
        if is_cache_only():
            found = self._stored(distinct, store)
            return [found.get(key) or RowError(UNFINISHED) for key in keys]
        # A map may hold rows from an earlier key, which a stage without that key must not get.
        asked = [repr(self.stage.earlier), *distinct] if self.stage.earlier else list(distinct)
        maps, fingerprint = Maps(cache / self.stage.name / "maps"), self.stage.key(asked)
        rows = maps.read(fingerprint)
        found = dict(zip(distinct, rows, strict=True)) if rows else self._stored(distinct, store)
        if len(found) < len(distinct):
            outcomes = self._map(distinct, fingerprint, maps, store)
            return [outcomes[key] for key in keys]
        if _is_announced.get():
            log.info(f"{self.stage.name}: {count(len(found), 'result')} from the cache.")
        self._attempts.note(items[-1], found[keys[-1]])
        return [found[key] for key in keys]

    def _stored(self, items: Mapping[str, Item], store: RowStore) -> dict[str, Result]:
        found = store.get(list(items))
        if (earlier := self.stage.earlier) and len(found) < len(items):
            then = replace(self.stage, version=earlier.version, identity=earlier.identity)
            keys = {then.key(self.content(item)): key for key, item in items.items() if key not in found}
            found |= {keys[key]: row for key, row in store.get(list(keys), earlier.formats).items()}
        return found

    @cached_property
    def _attempts(self) -> Attempts[Item]:
        """A smaller batch and a count of faults carry over from one part of a job to the next."""
        return Attempts(self.stage.name, self.compute, self.stage.batch_size)

    def _map(
        self, items: dict[str, Item], fingerprint: str, maps: Maps, store: RowStore
    ) -> dict[str, Outcome]:
        from datasets import Dataset, Features, Value

        attempts, failures = self._attempts, dict[str, RowError]()

        def add_results(keys: list[str]) -> dict[str, list[Any]]:
            results = self._stored({key: items[key] for key in keys}, store)
            if missing := [key for key in keys if key not in results]:
                new = dict(zip(missing, attempts.outcomes([items[key] for key in missing]), strict=True))
                failures.update({key: error for key, error in new.items() if isinstance(error, RowError)})
                results |= store.put({key: row for key, row in new.items() if not isinstance(row, RowError)})
            for key in keys:
                attempts.note(items[key], failures.get(key) or results[key])
            return {name: [results.get(key, {}).get(name) for key in keys] for name in self.stage.columns}

        table = Dataset.from_dict({"key": list(items)}, features=Features({"key": Value("string")}))
        rows = table.map(
            add_results,
            input_columns="key",
            batched=True,
            batch_size=self.stage.batch_size,
            remove_columns="key",
            features=Features({name: Value(kind) for name, kind in self.stage.columns.items()}),
            keep_in_memory=True,
            # datasets' own fingerprint would hash the model inside the function, and miss changed images.
            new_fingerprint=fingerprint,
            desc=self.stage.name,
        )
        if not failures:  # Failures are never cached.
            maps.write(fingerprint, rows, store.size)
        return dict(zip(items, rows.to_list(), strict=True)) | failures
