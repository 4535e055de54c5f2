"""Checking a kernel or a graph against plain PyTorch before a run relies on it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from airfed.core.errors import AirfedWarning, first_line

if TYPE_CHECKING:
    from torch import Tensor


class Mismatch(Exception):
    pass


def require_close(found: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> None:
    """The tolerance is on each tensor's error over its norm. A NaN fails."""
    for one, wanted in zip(found, expected, strict=True):
        error = float((one.to(wanted).double() - wanted.double()).norm())
        size = float(wanted.double().norm())
        if one.shape != wanted.shape or not error <= tolerance * size:
            raise Mismatch(f"it is off by {error:.2g} in {size:.2g}")


def failure_of(check: Callable[[], None], subject: str) -> str | None:
    """Run a check. If it fails, warn, and return the note for each run that must do without `subject`."""
    try:
        check()
    except Exception as error:  # A compiler or a driver has no one error for what it cannot do.
        cause = first_line(error)
        note = f"{subject} failed its first use in this process. Plain PyTorch took its place. Cause: {cause}"
        warnings.warn(note, AirfedWarning, stacklevel=2)
        return note
    return None
