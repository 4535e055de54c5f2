"""What NumPy and PyTorch spell differently."""

import sys
from typing import Any

import numpy as np
from jaxtyping import Int


def namespace(array: Any) -> Any:
    """Return NumPy or, for a tensor, PyTorch."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def is_tensor(value: Any) -> bool:
    """It does not load PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def on_host(value: Any) -> np.ndarray:
    return np.asarray(value.detach().cpu() if is_tensor(value) else value)


def detached_like(value: Any, like: Any) -> Any:
    """Return a tensor without gradient, of the type and on the device of the tensor `like`."""
    if is_tensor(value) and value.dtype is like.dtype and value.device == like.device:
        return value.detach() if value.requires_grad else value
    return namespace(like).as_tensor(value).detach().to(like)


def at_ports(scores: np.ndarray, ports: Int[np.ndarray, "symbol device"]) -> np.ndarray:
    """Return the values [symbol, device, ...] of the chosen ports.

    Args:
        scores: [symbol, device, port, ...], any values of all ports, such as `candidates.cost`.
        ports: [symbol, device], the port to take for each, counted from zero.

    Example:
        >>> import numpy as np
        >>> from airfed.extend import at_ports
        >>> scores = np.array([[[10, 11, 12], [20, 21, 22]]])  # One symbol, two devices, three ports.
        >>> at_ports(scores, np.array([[2, 0]])).tolist()
        [[12, 20]]
    """
    if not isinstance(scores, np.ndarray):
        return scores.take_along_dim(ports.reshape(*ports.shape, *[1] * (scores.ndim - 2)), 2)[:, :, 0]
    rows = scores.reshape(ports.size, *scores.shape[2:])
    return rows[np.arange(ports.size), ports.ravel()].reshape(*ports.shape, *scores.shape[3:])


def in_symbols(values: Any, subcarriers: int) -> Any:
    """Return a copy of a tensor [device, slot] as [device, symbol, subcarrier], with zeros in idle slots."""
    from torch.nn.functional import pad

    return pad(values, (0, -values.shape[1] % subcarriers)).unflatten(1, (-1, subcarriers))


def by_symbol(values: Any, subcarriers: int) -> Any:
    """Sum a tensor [device, slot] to [symbol, device]."""
    return in_symbols(values, subcarriers).sum(2).T
