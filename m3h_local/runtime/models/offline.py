"""Keeps libraries from the hub while they load a model that is already on disk."""

import importlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import RLock

from huggingface_hub import constants

# On CUDA, transformers would otherwise fetch and run unpinned native code, at load and in `train()`.
HUB_KERNELS = "USE_HUB_KERNELS"
# The switches belong to the process, so a download in another thread waits until they are put back.
hub_access = RLock()


@contextmanager
def offline() -> Iterator[None]:
    with hub_access:
        was_offline, kernels = constants.HF_HUB_OFFLINE, os.environ.get(HUB_KERNELS)
        constants.HF_HUB_OFFLINE, os.environ[HUB_KERNELS] = True, "0"
        try:
            yield
        finally:
            constants.HF_HUB_OFFLINE = was_offline
            if kernels is None:
                del os.environ[HUB_KERNELS]
            else:
                os.environ[HUB_KERNELS] = kernels


def import_bitsandbytes_offline() -> None:
    """Before peft does: on a CPU with bf16, its import would fetch native code from the hub."""
    for remarks_on_being_offline in ("bitsandbytes.backends.cpu.ops", "kernels"):
        logging.getLogger(remarks_on_being_offline).setLevel(logging.ERROR)
    with offline(), suppress(ImportError):
        importlib.import_module("bitsandbytes")
