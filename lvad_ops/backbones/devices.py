"""Chooses between the processor and a GPU. torch is imported only if there may be a GPU."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from lvad_ops.errors import InputError, Unavailable

# torch raises a plain RuntimeError for many faults of a GPU, as it does for a wrong shape.
_GPU_FAULT = re.compile(r"CUDA|cuDNN|CUDNN|CUBLAS|NVIDIA")
_chosen = "auto"


def resolve_device(device: str) -> str:
    """Return "cpu" or a CUDA device's name. Raise `InputError` if a named one is not there."""
    if device == "cpu":
        return device
    number = int(device.partition(":")[2] or 0)
    if number < count_gpus():
        return f"cuda:{number}"
    if device == "auto":
        return "cpu"
    raise InputError(f"The device {device} is not there: torch sees {count_gpus()} CUDA GPUs.")


def count_gpus() -> int:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return 0
    import torch

    return torch.cuda.device_count()


@contextmanager
def explaining_gpu_faults() -> Iterator[None]:
    """Turn a GPU's fault, such as a lack of memory, into `Unavailable`, which a task retries."""
    try:
        yield
    except RuntimeError as error:
        if not _GPU_FAULT.search(str(error)):
            raise
        cause = str(error).strip().partition("\n")[0]
        raise Unavailable(
            f"The GPU failed: {cause} To do without it, pass --device cpu, or set `device`."
        ) from error


@contextmanager
def computing_on(device: str) -> Iterator[None]:
    """Make `device`, a setting's value, the one that detectors use, and explain its faults."""
    global _chosen
    # A named device must be there. Finding one for "auto" may import torch, so that waits.
    before, _chosen = _chosen, device if device == "auto" else resolve_device(device)
    try:
        with explaining_gpu_faults():
            yield
    finally:
        _chosen = before


def chosen_device() -> str:
    return _chosen
