"""Runs a function as a cached `datasets` map, over a store that keeps each row as it is finished."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple

from m3h_local.errors import Miss, RowError
from m3h_local.files import digest
from m3h_local.stages.cache import tally
from m3h_local.stages.cache.maps import Maps
from m3h_local.stages.cache.retry import Attempts, Item, Outcome
from m3h_local.stages.cache.row_store import FORMATS, Result, RowStore


class Earlier(NamedTuple):
    """How an earlier release keyed results that still serve. They are read there, and never copied."""

    version: int
    identity: Mapping[str, object]
    # Only rows in these formats of the store serve. That tells apart releases that shared a key.
    formats: Collection[int] = FORMATS
    serves: Callable[[Result], bool] = bool
    converted: Callable[[Result], Result] = dict


@dataclass(frozen=True)
class CachedFunction(Generic[Item]):
    name: str
    # Raise it, and drop `earlier`, when the same input and identity would give another result.
    version: int
    # The engine, its model's revision and the settings that change the result.
    identity: Mapping[str, object]
    # By name, the type of each in Arrow.
    columns: Mapping[str, str]
    batch_size: int
    # All of an item that bears on its result. Items with the same content are computed once.
    content: Callable[[Item], Any]
    compute: Callable[[Sequence[Item]], Sequence[Result]]
    earlier: Sequence[Earlier] = ()
    # Batches of like length spend little on padding.
    longest_first: bool = False

    def run(self, items: Sequence[Item], cache: Path) -> list[Outcome]:
        keys, distinct = self._keyed(items)
        if not distinct:
            return []
        # A map may hold rows from an earlier key, which a function without that key must not get.
        asked = [*(repr(own[:3]) for own in self.earlier), *distinct]
        maps, fingerprint = Maps(cache / self.name / "maps"), self._key(asked)
        rows = maps.read(fingerprint) if self._keeps_maps else None
        found = dict(zip(distinct, rows, strict=True)) if rows else self._stored(distinct, cache)
        if len(found) == len(distinct):
            return self._served(keys, distinct, found)
        outcomes = self._map(distinct, fingerprint, maps, cache)
        return [outcomes[key] for key in keys]

    def look_up(self, items: Sequence[Item], cache: Path) -> list[Outcome]:
        """Computes nothing. What the cache lacks is a `Miss`."""
        keys, distinct = self._keyed(items)
        return self._served(keys, distinct, self._stored(distinct, cache))

    @property
    def _keeps_maps(self) -> bool:
        """Vectors and pixels are most of a cache, so they are not kept twice."""
        return "binary" not in self.columns.values()

    def _key(self, content: object) -> str:
        """The one source of keys, for whole maps and single rows alike."""
        return digest([self.name, self.version, self.identity, content])

    def _keyed(self, items: Sequence[Item]) -> tuple[list[str], dict[str, Item]]:
        """Each item's key, and one item for each key, in the order in which to compute them."""
        keys = [self._key(self.content(item)) for item in items]
        pairs = list(zip(keys, items, strict=True))
        if self.longest_first:
            pairs.sort(key=lambda pair: (-len(self.content(pair[1])), self.content(pair[1])))
        return keys, dict(pairs)

    def _served(
        self, keys: Sequence[str], items: Mapping[str, Item], found: Mapping[str, Result]
    ) -> list[Outcome]:
        if last := next(reversed(list(found)), None):
            self._attempts.note(items[last], found[last])
        tally.note(self.name, found, computed=False)
        return [found.get(key) or Miss() for key in keys]

    def _store(self, cache: Path) -> RowStore:
        return RowStore(cache / self.name / "rows.sqlite")

    def _stored(self, items: Mapping[str, Item], cache: Path) -> dict[str, Result]:
        found = self._store(cache).get(list(items))
        for then in self.earlier if len(found) < len(items) else ():
            lacking = {key: self.content(item) for key, item in items.items() if key not in found}
            keys = {
                digest([self.name, then.version, then.identity, own]): key for key, own in lacking.items()
            }
            rows = self._store(cache).get(list(keys), then.formats)
            found |= {keys[key]: then.converted(row) for key, row in rows.items() if then.serves(row)}
        return found

    @cached_property
    def _attempts(self) -> Attempts[Item]:
        """A smaller batch and a count of faults carry over from one part of a job to the next."""
        return Attempts(self.name, self.compute, self.batch_size)

    def _map(self, items: dict[str, Item], fingerprint: str, maps: Maps, cache: Path) -> dict[str, Outcome]:
        from datasets import Dataset, Features, Value

        attempts, store, failures = self._attempts, self._store(cache), dict[str, RowError]()

        def add_results(keys: list[str]) -> dict[str, list[Any]]:
            results = self._stored({key: items[key] for key in keys}, cache)
            tally.note(self.name, results, computed=False)
            if missing := [key for key in keys if key not in results]:
                new = dict(zip(missing, attempts.outcomes([items[key] for key in missing]), strict=True))
                failures.update({key: error for key, error in new.items() if isinstance(error, RowError)})
                results |= store.put({key: row for key, row in new.items() if not isinstance(row, RowError)})
                tally.note(self.name, results.keys() & missing, computed=True)
            for key in keys:
                attempts.note(items[key], failures.get(key) or results[key])
            return {name: [results.get(key, {}).get(name) for key in keys] for name in self.columns}

        table = Dataset.from_dict({"key": list(items)}, features=Features({"key": Value("string")}))
        rows = table.map(
            add_results,
            input_columns="key",
            batched=True,
            batch_size=self.batch_size,
            remove_columns="key",
            features=Features({name: Value(kind) for name, kind in self.columns.items()}),
            keep_in_memory=True,
            # datasets' own fingerprint would hash the model inside the function, and miss changed images.
            new_fingerprint=fingerprint,
            desc=self.name,
        )
        if self._keeps_maps and not failures:  # Failures are never cached.
            maps.write(fingerprint, rows, store.size)
        return dict(zip(items, rows.to_list(), strict=True)) | failures
