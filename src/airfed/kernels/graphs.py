"""Work that a GPU does again and again, launched as one CUDA graph."""

import collections
import contextlib
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence

import torch
from torch import Tensor

from airfed.kernels.choice import backend_for
from airfed.kernels.devices import allows_tf32
from airfed.kernels.first_use import failure_of, require_close

Work = Callable[..., Sequence[Tensor]]
Replay = Callable[[], Sequence[Tensor]]

_MOST_GRAPHS = 4
"""Each holds the memory of its work. The oldest goes first."""
_TOLERANCE = 1e-5
"""Both launch the same kernels, but a few of PyTorch's add in any order."""


@contextlib.contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Work that reads a value must fail before its capture, whose failure can break the generator."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(before)


def capture_on_gpu(work: Work, inputs: Sequence[Tensor]) -> Replay:
    """Return what does the work again, on whatever `inputs` hold by then."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    # The outer context gives the stream back even if the capture fails.
    with torch.cuda.stream(stream):
        # The libraries set up their workspaces for each stream, which they may not do within a capture.
        with _refusing_to_wait():
            work(*inputs)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            outputs = work(*inputs)
    torch.cuda.current_stream().wait_stream(stream)

    def replay() -> Sequence[Tensor]:
        graph.replay()
        return outputs

    return replay


CAPTURES = {"cuda": capture_on_gpu}
"""By the type of device. On any other, work is simply done."""


def can_capture(device: torch.device) -> bool:
    return device.type in CAPTURES


class _Graph:
    def __init__(self, work: Work, inputs: Sequence[Tensor]) -> None:
        # The graph reads the tensors that the work holds, so these must outlive their run.
        self._work = work
        self._inputs = [one.clone() for one in inputs]
        self._replay = CAPTURES[inputs[0].device.type](work, self._inputs)

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        for own, given in zip(self._inputs, inputs, strict=True):
            own.copy_(given)
        return [output.clone() for output in self._replay()]


_kept: collections.OrderedDict[Hashable, _Graph] = collections.OrderedDict()
"""They outlive a run, so the runs of a sweep share their graph."""
_recent: collections.deque[int] = collections.deque(maxlen=_MOST_GRAPHS)
"""The work that was last done without one. Only what comes again soon is worth a capture."""
_refused: dict[int, str] = {}
"""The note on each work whose graph has failed."""


def repeated(key: Hashable, work: Work, *inputs: Tensor) -> Sequence[Tensor]:
    """Return `work(*inputs)`, from a graph once the same key and shapes have come before.

    `key` must hold all else that the work depends on. The work may neither change its inputs nor read a
    value.
    """
    device = inputs[0].device
    if not can_capture(device):
        return work(*inputs)
    backend = backend_for(device)
    if note := _refused.get(hash(key)):
        backend.notes.add(note)
        return work(*inputs)
    whole_key = key, backend, allows_tf32(), tuple((one.shape, one.dtype) for one in inputs)
    if whole_key in _kept:
        _kept.move_to_end(whole_key)
        return _kept[whole_key](*inputs)
    has_come_before = hash(whole_key) in _recent
    _recent.append(hash(whole_key))
    outputs = work(*inputs)

    def capture_and_check() -> None:
        # Captured on zeros and checked on the real inputs, so that a value which it has frozen shows.
        graph = _Graph(work, [torch.zeros_like(one) for one in inputs])
        require_close(graph(*inputs), outputs, _TOLERANCE)
        _kept[whole_key] = graph
        if len(_kept) > _MOST_GRAPHS:
            _kept.popitem(last=False)

    # A run that has diverged can check nothing.
    can_check = has_come_before and all(output.isfinite().all() for output in outputs)
    if can_check and (note := failure_of(capture_and_check, "The CUDA graph of local training")):
        _refused[hash(key)] = note
        backend.notes.add(note)
    return outputs
