"""Logs training to TensorBoard."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from m3h_local.errors import M3HError
from m3h_local.notices import log
from m3h_local.runtime.storage.atomic import check_writable
from m3h_local.settings import Settings

Record = Callable[[int, Mapping[str, float]], None]


def check_tensorboard(settings: Settings) -> None:
    if settings.tensorboard is None:
        return
    if not find_spec("tensorboard"):
        raise M3HError(
            "TensorBoard is not installed. Install m3h's tensorboard extra, or drop --tensorboard."
        )
    check_writable(settings.tensorboard, "--tensorboard")
    if settings.classifier.head == "linear":
        log.warning("The linear head is fitted in one step, so nothing is logged to TensorBoard.")


@contextmanager
def metric_logger(folder: Path | None, steps_done: int) -> Iterator[Record]:
    if folder is None:
        yield lambda step, values: None
        return
    from torch.utils.tensorboard import SummaryWriter

    # What a killed run logged after its last checkpoint is about to be repeated.
    with SummaryWriter(folder, purge_step=steps_done + 1, flush_secs=30) as writer:

        def record(step: int, values: Mapping[str, float]) -> None:
            for name, value in values.items():
                writer.add_scalar(name, value, step)

        yield record
