"""The processes of a DeepSpeed launch; one process alone is the special case."""

import atexit
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast
from uuid import uuid4
from weakref import WeakValueDictionary

import psutil

from m3h_local.errors import M3HError

if TYPE_CHECKING:
    import torch

Item = TypeVar("Item")
Result = TypeVar("Result")
Done = TypeVar("Done")
# Adds to the named counter and returns its new value.
Add = Callable[[str, int], int]
# A rank may wait longer than the default 30 minutes: for a download, or another process's training.
PATIENCE = timedelta(days=2)
# Held weakly: a group's threads end only with its last reference, which must be torch's.
_groups: WeakValueDictionary[str, Any] = WeakValueDictionary()


@dataclass(frozen=True)
class Ranks:
    index: int = 0
    size: int = 1

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def gather(self, value: Item) -> list[Item]:
        if self.size == 1:
            return [value]
        import torch.distributed

        values: list[Any] = [None] * self.size
        torch.distributed.all_gather_object(values, value, _groups.get("gather"))
        return values

    def from_first(self, work: Callable[[], Result]) -> Result:
        """The first rank works, and all get its result or its error."""
        outcome: Any = None
        if self.is_first:
            try:
                outcome = work()
            except M3HError as error:
                outcome = error
        if isinstance(outcome := self.gather(outcome)[0], M3HError):
            raise outcome
        return cast(Result, outcome)

    def lead(
        self, work: Callable[[Callable[[Item], Done]], Result], together: Callable[[Item], Done]
    ) -> Result | None:
        """The first rank works, and has all the ranks do `together` whenever it calls its argument.

        The others get None, or its error.
        """
        results = []

        def hand_out(job: Item) -> Done:
            self.gather([job])
            return together(job)

        if self.is_first:
            self.from_first(lambda: results.append(work(hand_out)))
            return results[0]
        while job := self.from_first(list[Item]):
            together(job[0])
        return None

    def share(self, items: Sequence[Item], work: Callable[[list[Item]], Sequence[Result]]) -> list[Result]:
        """Each rank works on an equal part of the items, and all get every result in input order."""
        parts = self.gather(work(list(items[self.index :: self.size])))
        return [parts[position % self.size][position // self.size] for position in range(len(items))]

    def counters(self) -> Add:
        """Fresh counters that all ranks share, and that none waits for. Every rank must call this."""
        if self.size == 1:
            totals = Counter[str]()

            def add(name: str, amount: int) -> int:
                totals[name] += amount
                return totals[name]

            return add
        import torch.distributed

        world: Any = torch.distributed.group.WORLD
        store, prefix = world.get_group_store(), self.gather(uuid4().hex)[0]
        return lambda name, amount: int(store.add(f"{prefix} {name}", amount))

    def claim(self, queues: Sequence[Sequence[Item]], add: Add) -> Iterator[Item]:
        """Yield this rank's own queue, then what the others have not reached. Each item goes to one rank."""
        for offset in range(self.size):
            owner = (self.index + offset) % self.size
            while (taken := add(f"queue {owner}", 1)) <= len(queues[owner]):
                yield queues[owner][taken - 1]


ALONE = Ranks()


def join_launch(device: "torch.device", *, training: bool) -> Ranks:
    """Join the other processes that the launcher started. Only training needs DeepSpeed itself."""
    import torch.distributed

    if "LOCAL_RANK" not in os.environ:
        raise M3HError(
            "This process was not started by DeepSpeed, or as one of several by srun or mpirun. "
            "Run `deepspeed scripts/train.py ...`, or use `m3h train` for one process."
        )
    if device.type == "cuda":
        if device.index != int(os.environ["LOCAL_RANK"]):
            raise M3HError(
                "Each rank takes its own GPU. Drop the device setting and use `deepspeed --include`."
            )
        torch.cuda.set_device(device)
    if training:
        _join_deepspeed(device)
    elif not torch.distributed.is_initialized():
        torch.distributed.init_process_group("gloo", **_meeting())
    if torch.distributed.get_backend() == "gloo" and "gather" not in _groups:
        _groups["gather"] = torch.distributed.new_group(timeout=PATIENCE)
        atexit.register(_end_gathering)
    return Ranks(torch.distributed.get_rank(), torch.distributed.get_world_size())


def _end_gathering() -> None:
    """A Gloo thread that frees a gather's tensors while Python shuts down aborts the process.

    DeepSpeed keeps the world group's threads alive, so gathers have a group of their own that can be ended.
    """
    import torch.distributed

    if "gather" in _groups:
        torch.distributed.destroy_process_group(_groups["gather"])


def _join_deepspeed(device: "torch.device") -> None:
    os.environ.setdefault("DS_ACCELERATOR", device.type)
    try:
        import deepspeed
    except ImportError:
        raise M3HError(
            "DeepSpeed is not installed. In the checkout, run pip install '.[deepspeed]'."
        ) from None
    deepspeed.init_distributed(auto_mpi_discovery=False, verbose=False, **_meeting())


def _meeting() -> dict[str, Any]:
    """Ranks of one machine meet in a file: torch's TCP store asks a name server even about loopback."""
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    method = "env://"
    if os.environ.get("LOCAL_SIZE") == str(size):
        for parent in psutil.Process().parents():
            if "deepspeed.launcher.launch" in parent.cmdline():
                name = f"m3h-ranks.{parent.pid}.{int(parent.create_time() - psutil.boot_time())}"
                method = f"file://{Path(tempfile.gettempdir(), name)}"
                break
    return {"init_method": method, "rank": rank, "world_size": size, "timeout": PATIENCE}
