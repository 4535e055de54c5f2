"""Working with the processor that holds a run's tensors, so that the host seldom waits for a GPU."""

from __future__ import annotations

import contextlib
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import torch
    from torch import Tensor


def upload(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Return an array as a tensor. On the CPU, the two may share their memory."""
    import torch

    tensor: Any = array
    if isinstance(array, np.ndarray):
        flags = array.flags
        tensor = torch.from_numpy(array if flags.c_contiguous and flags.writeable else array.copy())
    if tensor.device == device:
        return tensor
    if device.type == "cuda" and tensor.is_cpu:
        # A copy from ordinary memory may wait for all the work before it.
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def resident(array: np.ndarray, dtype: torch.dtype | None, device: torch.device) -> Tensor:
    """Return a large array as a contiguous tensor, with no copy where none is needed. Never write to it."""
    import torch

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(np.ascontiguousarray(array)).to(device, dtype)


def read(tables: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the tensors in nested dictionaries into numbers and arrays, with one transfer for all."""
    import torch

    tensors: list[Tensor] = []
    homes: list[tuple[dict[str, Any], str]] = []

    def copied(table: Mapping[str, Any]) -> dict[str, Any]:
        copy = dict(table)
        for name, value in table.items():
            if type(value) is float:
                continue
            if isinstance(value, dict):
                copy[name] = copied(value)
            elif isinstance(value, torch.Tensor):
                tensors.append(value.detach() if value.requires_grad else value)
                homes.append((copy, name))
        return copy

    result = copied(tables)
    for (table, name), tensor in zip(homes, _on_host(tensors), strict=True):
        table[name] = tensor.numpy() if tensor.ndim else tensor.item()
    return result


def _on_host(tensors: list[Tensor]) -> list[Tensor]:
    import torch

    if all(tensor.is_cpu for tensor in tensors):
        return tensors
    joined = torch.cat([tensor.double().flatten() for tensor in tensors]).cpu()
    parts = joined.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape).to(tensor.dtype) for part, tensor in zip(parts, tensors, strict=True)]


class Stopwatch:
    """Times the work that is begun between its creation and `stop`, without waiting for it."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._began = self._ended = self._now()

    def stop(self) -> None:
        self._ended = self._now()

    @property
    def seconds(self) -> float:
        """Ask only after something later has been read."""
        return self._began.elapsed_time(self._ended) / 1e3 if self._on_gpu else self._ended - self._began

    def _now(self) -> Any:
        if not self._on_gpu:
            return time.perf_counter()
        import torch

        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event


@contextlib.contextmanager
def working_on(device: torch.device, *, tf32: bool) -> Iterator[None]:
    """Set the arithmetic, whatever the caller has set, and make a GPU the current one."""
    import torch

    if device.type != "cuda":
        with full_precision():
            yield
        return
    with torch.cuda.device(device), gpu_arithmetic(tf32=tf32):
        yield


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Keep the caller's TF32, bfloat16 and autocast from our work, and give them back afterwards."""
    if "torch" not in sys.modules:
        # Then nobody has set anything, and work that needs no PyTorch is spared the time to load it.
        yield
        return
    import torch

    backends: Any = torch.backends
    parts = backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn, backends.cuda.matmul
    with contextlib.ExitStack() as restore, _without_autocast():
        for part in parts:
            restore.callback(_restore_precision, part, part.fp32_precision)
            part.fp32_precision = "ieee"
        # PyTorch has an older switch beside these. Reading it raises unless they agree with it or are "ieee".
        restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        yield


@contextlib.contextmanager
def _without_autocast() -> Iterator[None]:
    """Step out of the caller's autocast contexts, and open none.

    PyTorch keeps its rounded copies of the weights until the outermost context ends, even a disabled one.
    Inside one, a model that uses autocast would compute with its first weights for ever.
    """
    import torch

    with contextlib.ExitStack() as restore:
        for kind in ("cpu", "cuda"):
            restore.callback(torch.set_autocast_enabled, kind, torch.is_autocast_enabled(kind))
            torch.set_autocast_enabled(kind, False)
        # The depth can only be read by changing it.
        torch.autocast_increment_nesting()
        for _ in range(torch.autocast_decrement_nesting()):
            torch.autocast_decrement_nesting()
            restore.callback(torch.autocast_increment_nesting)
        yield


@contextlib.contextmanager
def gpu_arithmetic(*, tf32: bool) -> Iterator[None]:
    """Left alone, a GPU rounds to ten bits in convolutions, and sums in any order."""
    import torch

    matmul: Any = torch.backends.cuda.matmul
    cudnn: Any = torch.backends.cudnn
    with full_precision(), contextlib.ExitStack() as restore:
        for part in (cudnn.conv, cudnn.rnn):
            restore.callback(_restore_precision, part, part.fp32_precision)
        # The older switches set the newer ones too. If only those were set, reading these would raise.
        restore.callback(setattr, cudnn, "allow_tf32", cudnn.conv.fp32_precision == "tf32")
        matmul.allow_tf32 = cudnn.allow_tf32 = tf32
        # Without it, "no TF32" would only mean "as PyTorch's overall setting says".
        for part in (matmul, cudnn.conv, cudnn.rnn):
            part.fp32_precision = "tf32" if tf32 else "ieee"
        for name, value in (("deterministic", True), ("benchmark", False)):
            restore.callback(setattr, cudnn, name, getattr(cudnn, name))
            setattr(cudnn, name, value)
        yield


def _restore_precision(part: Any, precision: str) -> None:
    """A part shows the overall setting as its own. Given that, it would no longer follow a change of it."""
    part.fp32_precision = "none"
    if part.fp32_precision != precision:
        part.fp32_precision = precision


def allows_tf32() -> bool:
    import torch

    return torch.backends.cuda.matmul.fp32_precision == "tf32"
