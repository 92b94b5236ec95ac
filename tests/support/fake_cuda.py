"""A V100 that is not there: tensors say that they are on it, and are computed on the CPU.

Unlike torch's own fake tensors they hold values, so decoding, NF4 and backward passes run. As on a GPU,
mixing devices raises, and libraries take their CUDA branches. No CUDA kernel runs.
"""

import os
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
MEMORY = 16 * 10**9
# These take tensors of both devices.
CROSSING = {"copy_", "__getitem__", "__setitem__", "_has_compatible_shallow_copy_type", "__set__", "view_as"}


def _storage(tensor):
    while torch._C._functorch.is_batchedtensor(tensor):  # Gemma 3 builds its masks under vmap.
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def is_on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return not tensor.is_meta and getattr(_storage(tensor), "on_gpu", False)


def _put_on_gpu(result):
    with torch._C.DisableTorchFunction():
        for tensor in tree_leaves(result):
            if isinstance(tensor, Tensor) and not tensor.is_meta:
                _storage(tensor).on_gpu = True
    return result


def _kind(device):
    return "cuda" if isinstance(device, int) else torch.device(device).type


class _FakeCuda(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cuda", "is_cpu"):
            facts = {"device": GPU, "is_cuda": True, "is_cpu": False}
            return facts[function.__self__.__name__] if is_on_gpu(args[0]) else function(*args)
        if name in ("device", "_parse_to"):
            return function(*args, **kwargs)
        if name in ("to", "cuda", "cpu", "type_as"):
            return self._move(name, *args, **kwargs)
        tensors = [own for own in tree_leaves([args, kwargs]) if isinstance(own, Tensor)]
        on_gpu = any(map(is_on_gpu, tensors))
        if (device := kwargs.get("device")) is not None:
            on_gpu = _kind(device) == "cuda"
            result = function(*args, **kwargs | {"device": CPU if on_gpu else device})
            if name in ("as_tensor", "asarray") and tensors and on_gpu != is_on_gpu(tensors[0]):
                result = result.clone()
            return _put_on_gpu(result) if on_gpu else result
        if not on_gpu:
            return function(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        is_mixed = any(own.dim() and not own.is_meta and not is_on_gpu(own) for own in tensors)
        if is_mixed and (name not in CROSSING or (name == "__getitem__" and not is_on_gpu(args[0]))):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        result = function(*args, **kwargs)
        return result if name == "copy_" else _put_on_gpu(result)

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        if name in ("cuda", "cpu"):
            device, dtype = torch.device(name), None
        elif args and isinstance(args[0], Tensor):
            device, dtype = GPU if is_on_gpu(args[0]) else args[0].device, args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        if device is not None and device.type == "meta":
            return Tensor.to(tensor, device, dtype)
        on_gpu = is_on_gpu(tensor) if device is None else device.type == "cuda"
        with torch._C.DisableTorchFunction():
            moved = Tensor.to(tensor, dtype or tensor.dtype, copy=copy or on_gpu != is_on_gpu(tensor))
        return _put_on_gpu(moved) if on_gpu else moved


def v100_facts():
    """What `torch.cuda` says of the hardware."""
    properties = SimpleNamespace(
        name="Tesla V100", total_memory=MEMORY, major=7, minor=0, multi_processor_count=80
    )
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (7, 0),
        "get_device_properties": properties,
        "get_device_name": properties.name,
        "get_arch_list": ["sm_60", "sm_70", "sm_80", "sm_90"],
        "is_bf16_supported": True,  # It counts emulation.
        "is_current_stream_capturing": False,
        "mem_get_info": (MEMORY, MEMORY),
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        **dict.fromkeys(("memory_reserved", "memory_allocated"), 0),
        "max_memory_reserved": 10**9,
        **dict.fromkeys(("init", "set_device", "set_rng_state", "reset_peak_memory_stats", "synchronize")),
    }
    return {name: lambda *_, answer=answer, **__: answer for name, answer in answers.items()}


@contextmanager
def fake_v100():
    autocast = torch.autocast.__init__

    def on_the_cpu(self, device_type, *args, **kwargs):
        autocast(self, "cpu", *args, **kwargs)

    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **v100_facts()))
        stream = SimpleNamespace(is_capturing=lambda: False)
        stack.enter_context(patch.object(torch.accelerator, "current_stream", lambda: stream))
        stack.enter_context(patch.object(torch.autocast, "__init__", on_the_cpu))
        # The mode holds for one thread, and transformers would load weights in others.
        stack.enter_context(patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"))
        stack.enter_context(_FakeCuda())
        yield
