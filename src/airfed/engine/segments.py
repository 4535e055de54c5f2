"""What the driver asks of a worker, and what a worker keeps from one request to the next."""

from __future__ import annotations

import functools
import traceback
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from airfed.data.dataset import Dataset
from airfed.engine.processors import Processor
from airfed.engine.setup import Setup
from airfed.links.base import Link
from airfed.plugins.opened_files import watching
from airfed.store.state import Checkpoint, Failure, Row, Segment

if TYPE_CHECKING:
    from airfed.engine.loop import Loop

Outcome = Segment | Failure


@dataclass(frozen=True, eq=False)
class Work:
    """What stays the same through one run."""

    setup: Setup
    link: Link
    dataset: Dataset
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    """By which a worker knows the run again."""

    @functools.cached_property
    def parcel(self) -> bytes | Failure:
        """All but the data, which many runs share."""
        import cloudpickle

        try:
            return cloudpickle.dumps((self.setup, self.link))
        except Exception as error:  # Pickling has no one error for what it cannot take.
            return Failure(f"A plug-in cannot be sent to a worker: {error}. Use --workers 1.")


@dataclass(frozen=True)
class SegmentRequest:
    """The next few seconds of a run."""

    checkpoint: Checkpoint | None
    threads: int
    processor: Processor
    seconds: float
    has_plugins: bool = False

    def on(self, device: str) -> SegmentRequest:
        return replace(self, processor=replace(self.processor, device=device))


class LoopCache:
    """Keeps a run's loop, with its federation, from one checkpoint to the next."""

    def __init__(self) -> None:
        self._key: object = None
        self._loop: Loop | None = None

    def attempt(
        self,
        token: str,
        unpack: Callable[[], tuple[Setup, Link]],
        dataset: Dataset,
        request: SegmentRequest,
        on_round: Callable[[Row], None] = lambda _: None,
    ) -> Outcome:
        from airfed.engine.loop import Loop

        key = token, request.threads, request.processor
        if key != self._key:
            self.clear()
        outcome: Outcome
        try:
            with watching(request.has_plugins) as opened:
                if self._loop is None:
                    self._key = key
                    self._loop = Loop(*unpack(), dataset, request.threads, request.processor)
                segment = self._loop.advance(request.checkpoint, request.seconds, on_round)
            outcome = replace(segment, opened=opened)
        except (Exception, SystemExit):
            outcome = Failure(traceback.format_exc())
        if not goes_on(outcome):
            self.clear()
        return outcome

    def clear(self) -> None:
        self._loop = None


def goes_on(outcome: Outcome) -> bool:
    return isinstance(outcome, Segment) and outcome.status == "unfinished"


def settled(outcome: Outcome) -> Future[Outcome]:
    future: Future[Outcome] = Future()
    future.set_result(outcome)
    return future
