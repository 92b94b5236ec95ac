"""The models that a job has found and loaded. Each is loaded once, whichever stages use it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from threading import RLock
from typing import Any, TypeVar, cast

from m3h_local.runtime.memory import release_memory
from m3h_local.runtime.models.store import StoredModel, find_model
from m3h_local.settings import Settings

Model = TypeVar("Model")


class ModelPool:
    """A model's role is the section of the settings that names it."""

    def __init__(self, revisions: Mapping[str, str | None] | None = None) -> None:
        self._revisions, self._lock = revisions or {}, RLock()
        self._loaded: dict[tuple[str, Hashable], Any] = {}
        self._turns = defaultdict[str, RLock](RLock)

    def turn(self, role: str) -> RLock:
        """The labelling page has several threads, and a tokenizer serves one at a time."""
        return self._turns[role]

    def find(self, role: str, settings: Settings) -> StoredModel:
        return find_model(f"{role}.model", settings, self._revisions.get(role))

    def loaded(self, role: str, load: Callable[[], Model], variant: Hashable = None) -> Model:
        with self._lock:
            if (role, variant) not in self._loaded:
                self._loaded[role, variant] = load()
            return cast(Model, self._loaded[role, variant])

    def holds(self, role: str, variant: Hashable = None) -> bool:
        return (role, variant) in self._loaded

    def release(self, *roles: str) -> None:
        """Frees the models in these roles or, if none is named, all."""
        with self._lock:
            freed = [key for key in self._loaded if key[0] in roles or not roles]
            for key in freed:
                del self._loaded[key]
        if freed:
            release_memory()
