"""Data that the workers of one machine map, where each would else get a copy through a pipe."""

import contextlib
import mmap
import os
import pickle
import sys
import weakref
from pathlib import Path
from typing import Any

_ALIGNMENT = 64


def shared(content: object) -> object:
    """Return what pickles as the content. It is that itself off Linux, or under a limit on a file's size."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        with contextlib.suppress(OSError):
            return _Shared(content)
    return content


class _Shared:
    """The arrays stay in a file in memory. That file ends with this object."""

    def __init__(self, content: object) -> None:
        arrays: list[pickle.PickleBuffer] = []
        self._pickle = pickle.dumps(content, protocol=5, buffer_callback=arrays.append)
        self._descriptor = os.memfd_create("airfed")
        weakref.finalize(self, os.close, self._descriptor)
        self._spans = []
        with open(self._descriptor, "wb", closefd=False) as file:
            for array in arrays:
                self._spans.append(slice(file.tell(), file.tell() + file.write(array.raw())))
                file.write(bytes(-file.tell() % _ALIGNMENT))

    def __reduce__(self) -> tuple[Any, ...]:
        return _mapped, (Path(f"/proc/{os.getpid()}/fd/{self._descriptor}"), self._pickle, self._spans)


def _mapped(path: Path, pickled: bytes, spans: list[slice]) -> object:
    with path.open("rb") as file:
        # What a worker writes to, it gets a copy of.
        memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return pickle.loads(pickled, buffers=[memory[span] for span in spans])
