"""The one place that picks a backend."""

from __future__ import annotations

import functools
import importlib.util
import os
from typing import TYPE_CHECKING

from airfed.core.errors import InputError
from airfed.kernels.backend import Backend
from airfed.kernels.cpu.backend import Numba

if TYPE_CHECKING:
    import torch

HOST = Numba()
"""It works on NumPy's arrays, which is what the user's own channel or rule gets."""
_VARIABLE = "AIRFED_BACKEND"


def backend_for(device: torch.device) -> Backend:
    if device.type == "cuda" and device.index is None:
        import torch

        # A tensor names the number of its GPU, and must find the same backend.
        device = torch.device("cuda", torch.cuda.current_device())
    return _backend(device, wants_plain())


def wants_plain() -> bool:
    """Tell whether the user has asked for plain PyTorch in place of our kernels."""
    asked = os.environ.get(_VARIABLE, "")
    if asked not in ("", "torch"):
        raise InputError(f'{_VARIABLE} = "{asked}" must be "torch", or not be set.')
    return bool(asked)


@functools.cache
def _backend(device: torch.device, plain: bool) -> Backend:
    if device.type == "cpu" and not plain:
        return HOST
    if device.type == "cuda" and not plain and importlib.util.find_spec("triton"):
        from airfed.kernels.gpu.backend import Triton

        return Triton(device)
    from airfed.kernels.plain.backend import Plain

    return Plain(device)
