"""The processes of a DeepSpeed launch; one process alone is the special case."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed

from m3h_local.errors import M3HError

Item = TypeVar("Item")
Result = TypeVar("Result")
# Ranks wait for each other's OCR and reasoning, which can take far longer than the default 30 minutes.
PATIENCE = timedelta(days=2)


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
        values: list[Any] = [None] * self.size
        torch.distributed.all_gather_object(values, value)
        return values

    def share(
        self,
        items: Sequence[Item],
        work: Callable[[list[Item]], Sequence[Result]],
        owner: Callable[[Item], int] | None = None,
    ) -> list[Result]:
        """Each rank works on its part of the items, and all get every result in input order."""
        owners = [(owner(item) if owner else position) % self.size for position, item in enumerate(items)]
        mine = [item for item, rank in zip(items, owners, strict=True) if rank == self.index]
        parts = [iter(part) for part in self.gather(work(mine))]
        return [next(parts[rank]) for rank in owners]


ALONE = Ranks()


def join_launch(device: torch.device) -> Ranks:
    """Join the other processes that the `deepspeed` launcher started."""
    if "LOCAL_RANK" not in os.environ:
        raise M3HError(
            "This process was not started by DeepSpeed. "
            "Run `deepspeed scripts/train.py ...`, or use `m3h train` for one process."
        )
    os.environ.setdefault("DS_ACCELERATOR", device.type)
    if device.type == "cuda":
        if device.index != int(os.environ["LOCAL_RANK"]):
            raise M3HError(
                "Each rank takes its own GPU. Drop the device setting and use `deepspeed --include`."
            )
        torch.cuda.set_device(device)
    try:
        import deepspeed
    except ImportError:
        raise M3HError(
            "DeepSpeed is not installed. In the checkout, run pip install '.[deepspeed]'."
        ) from None

    deepspeed.init_distributed(auto_mpi_discovery=False, verbose=False, timeout=PATIENCE)
    return Ranks(torch.distributed.get_rank(), torch.distributed.get_world_size())
