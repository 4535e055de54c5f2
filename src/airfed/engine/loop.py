"""The one training loop, and the segments of it between checkpoints."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from airfed.core.streams import Streams
from airfed.data.dataset import Dataset
from airfed.engine.processors import Processor
from airfed.engine.tasks import Setup
from airfed.kernels.arrays import on_host
from airfed.kernels.choice import backend_for
from airfed.kernels.devices import Stopwatch, read, upload, working_on
from airfed.links.base import Delivery, Link, Memory, Round, is_exhausted
from airfed.links.contract import carry_unread
from airfed.links.ledger import Ledger, links_own
from airfed.links.radio import RadioLink
from airfed.links.whole_round import with_whole_round
from airfed.models.federation import Federation
from airfed.models.steps import one_torch_thread
from airfed.plugins.naming import fingerprint
from airfed.plugins.plugin import plugins_in, unwrap
from airfed.store.state import Checkpoint, Segment, Status
from airfed.training.server import Server, Sgd, step_checked

DIVERGENCE = 1e6
"""A run has diverged when a loss is this many times the training loss of its first round."""

_KEEPS_STATE = (
    '"{}" changed a value of its own while it ran. No checkpoint holds that, and runs may share it. If it '
    "affects the numbers, they will not repeat. Keep state in the memory or state that it returns, and draw "
    "from the streams or the chunk that it gets."
)


@dataclass(frozen=True)
class Trained:
    """One round that is done."""

    number: int
    """Counted from one."""
    params: Tensor
    delivery: Delivery
    memory: Memory
    """The link's, with the state of the shared steps and of the server."""
    loss: float
    seconds: float
    is_finite: bool
    """Whether all parameters are."""
    evaluation: dict[str, Any]


Evaluation = Callable[[int, Tensor], Mapping[str, Any]]
"""Gets a round's number and parameters, and returns numbers to be read with the round's own."""


def train(
    federation: Federation,
    link: Link,
    params: Tensor,
    memory: Memory,
    rounds: range,
    evaluation: Evaluation = lambda number, params: {},
    buffer_values: int = 0,
) -> Iterator[Trained]:
    """Yield round after round. The caller stores them, and decides when to stop.

    A radio charges each device for `buffer_values` beside its update.
    """
    training, streams = federation.training, federation.streams
    for index in rounds:
        watch = Stopwatch(federation.device)
        devices = training.participants(len(federation.shares), streams, index)
        scale = training.schedule.scale(index, rounds.stop)
        updates, loss, buffers = federation.train(params.expand(len(devices), -1), index, devices, scale)

        round_ = Round(index, streams.at("link", index), devices, memory, federation.threads)
        unread = carry_unread(link, updates, federation.weights(devices), round_)
        # They are the largest array of a run, and would live on beside the next round's.
        del updates

        if isinstance(radio := unwrap(link), RadioLink):
            unread = with_whole_round(radio, unread, round_, buffer_values)
        if buffers:
            sizes = upload(federation.sizes[devices], federation.device)
            federation.merge_buffers(buffers, sizes * upload(unread.arrived, federation.device))
        step, memory = _server_step(training.server, unread.update, unread.memory)
        params = params.add(step, alpha=training.server_learning_rate)
        watch.stop()

        # The one place in a round where the host waits for a GPU.
        own = {"loss": loss, "peak": params.abs().max(), "evaluation": dict(evaluation(index + 1, params))}
        numbers = read(own | unread.numbers)
        delivery = unread.settled(numbers)
        is_finite = math.isfinite(numbers["peak"])
        yield Trained(
            index + 1,
            params,
            delivery,
            memory,
            numbers["loss"],
            watch.seconds,
            is_finite,
            numbers["evaluation"],
        )


def _server_step(server: Server, update: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
    if isinstance(server, Sgd):
        return update, memory
    ledger = Ledger.within(memory)
    step, state = step_checked(server, update, ledger.read("server"))
    ledger.write("server", state)
    return step, links_own(memory) | ledger.kept


def federate(setup: Setup, dataset: Dataset, threads: int, device: str = "cpu") -> Federation:
    return Federation(
        dataset, setup.shares, setup.model, setup.facts, setup.training, Streams(setup.seed), threads, device
    )


class Loop:
    """Advances one run. Its state lies in the checkpoints, so any worker can take the run up."""

    def __init__(
        self, setup: Setup, link: Link, dataset: Dataset, threads: int, processor: Processor
    ) -> None:
        self.setup = setup
        self.link = link
        self.processor = processor
        plugins = [*plugins_in(link), *plugins_in(setup.training)]
        self._fingerprints = [(plugin, fingerprint(plugin.target)) for plugin in plugins]
        with self._numerics():
            self.federation = federate(setup, dataset, threads, processor.device)

    def advance(self, start: Checkpoint | None, seconds: float, on_round: Callable[[int], None]) -> Segment:
        """Train from a checkpoint until the run ends or `seconds` have passed. Nothing is written."""
        federation = self.federation
        if start and is_exhausted(self.link, start.memory):
            return self._segment([], start, "exhausted", [])
        deadline = time.monotonic() + seconds
        rows = []
        notes: dict[str, None] = {}
        with self._numerics():
            start = start or Checkpoint(0, federation.state(federation.initial_params), {}, math.nan)
            first_loss = start.first_loss
            params = federation.restore(start.model)
            rounds = range(start.round, self.setup.rounds)
            evaluation, buffers = self._evaluation_if_due, self.setup.facts.buffer_values
            for done in train(federation, self.link, params, start.memory, rounds, evaluation, buffers):
                if done.number == 1:
                    first_loss = done.loss
                row, status = self._judge(done, first_loss)
                rows.append(row)
                notes |= dict.fromkeys(done.delivery.notes)
                on_round(done.number)
                if status != "unfinished" or time.monotonic() > deadline:
                    break
            memory = {name: on_host(value) for name, value in done.memory.items()}
            end = Checkpoint(done.number, federation.state(done.params), memory, first_loss)
        return self._segment(rows, end, status, [*notes, *self._notes_on_state()])

    def _segment(
        self, rows: list[dict[str, Any]], end: Checkpoint, status: Status, notes: list[str]
    ) -> Segment:
        federation = self.federation
        backend = backend_for(federation.device)
        hardware = self.processor.recorded | {"backend": backend.name}
        all_notes = (*notes, *backend.notes)
        return Segment(
            rows, end, status, all_notes, hardware, federation.trainer.name, federation.trainer_reason
        )

    def _evaluation_if_due(self, number: int, params: Tensor) -> dict[str, Any]:
        is_due = number >= self.setup.rounds or number % self.setup.evaluate_every == 0
        return self._evaluation(params) if is_due else {}

    def _evaluation(self, params: Tensor) -> dict[str, Any]:
        scores = dict(self.federation.trainer.evaluate(params))
        return scores | {"params": params} if self.setup.least_squares else scores

    def _notes_on_state(self) -> list[str]:
        """Tell of plug-ins that the first segment has changed. One look is enough, and hashing takes time."""
        changed = [plugin for plugin, before in self._fingerprints if fingerprint(plugin.target) != before]
        self._fingerprints = []
        return [_KEEPS_STATE.format(plugin.kind) for plugin in changed]

    def _judge(self, done: Trained, first_loss: float) -> tuple[dict[str, Any], Status]:
        """Return a round's metrics, and how the run stands after it."""
        row = {
            "round": done.number,
            "train_loss": done.loss,
            **done.delivery.metrics,
            "seconds": done.seconds,
        }
        status = self._status(done, first_loss)
        scores = dict(done.evaluation)
        if status != "unfinished" and not scores:
            scores = read(self._evaluation(done.params))
        if scores and (problem := self.setup.least_squares):
            scores["loss_gap"] = problem.gap(scores.pop("params"))
        row |= scores
        # The training loss comes before the round's noise, so it cannot tell of the last round.
        if _exploded(scores.get("test_loss", scores.get("loss", 0)), first_loss):
            status = "diverged"
        return row, status

    def _status(self, done: Trained, first_loss: float) -> Status:
        if _exploded(done.loss, first_loss) or not done.is_finite:
            return "diverged"
        if done.number >= self.setup.rounds:
            return "completed"
        return "exhausted" if is_exhausted(self.link, done.delivery.memory) else "unfinished"

    @contextlib.contextmanager
    def _numerics(self) -> Iterator[None]:
        # Overflow is how a run diverges, and is reported as such.
        with (
            one_torch_thread(),
            working_on(torch.device(self.processor.device), tf32=self.processor.tf32),
            np.errstate(over="ignore", invalid="ignore"),
        ):
            yield


def _exploded(loss: float, first_loss: float) -> bool:
    return not math.isfinite(loss) or loss > DIVERGENCE * first_loss > 0
