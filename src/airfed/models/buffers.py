"""How many values a device must send beside its update: those of the buffers that training changes."""

from collections.abc import Mapping, Sequence
from typing import Any

from airfed.kernels.arrays import on_host


def count_changed(sent: Mapping[str, Any], trained: Sequence[Mapping[str, Any]]) -> int:
    """Return the real values in those of the buffers `sent` that differ on some device.

    A single whole number is taken for a count of steps, such as BatchNorm's, which the server knows.
    """
    count = 0
    for name, buffer in sent.items():
        before = on_host(buffer)
        is_counter = before.size == 1 and before.dtype.kind in "iu"
        if not is_counter and any((on_host(own[name]) != before).any() for own in trained):
            count += before.size * (2 if before.dtype.kind == "c" else 1)
    return count
