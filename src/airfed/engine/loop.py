"""The one training loop, and the stretches of it between checkpoints."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from airfed.core.streams import Streams
from airfed.data.dataset import Dataset
from airfed.engine.tasks import Setup
from airfed.links.base import Delivery, Link, Memory, Round, is_exhausted, on_host
from airfed.links.contract import carry
from airfed.plugins.naming import fingerprint
from airfed.plugins.plugin import plugins_in
from airfed.store.state import Checkpoint, Segment, Status
from airfed.training.federation import Federation
from airfed.training.steps import one_torch_thread

DIVERGENCE = 1e6
"""A run has diverged when a loss is this many times the training loss of its first round."""

_KEEPS_STATE = (
    '"{}" changed a value of its own while it ran. No checkpoint holds that, and runs may share it. If it '
    "affects the numbers, they will not repeat. Keep state in a Delivery's memory, and draw from "
    "round_.streams or the chunk."
)


@dataclass(frozen=True)
class Trained:
    """One round that is done."""

    number: int
    """Counted from one."""
    params: Tensor
    delivery: Delivery
    loss: float
    seconds: float


def train(
    federation: Federation, link: Link, params: Tensor, memory: Memory, rounds: range
) -> Iterator[Trained]:
    """Yield round after round. The caller evaluates, stores and decides when to stop."""
    training, streams = federation.training, federation.streams
    for index in rounds:
        began = time.perf_counter()
        devices = training.participants(len(federation.shares), streams, index)
        scale = training.schedule.scale(index, rounds.stop)
        updates, loss = federation.local_updates(params, index, devices, scale)

        round_ = Round(index, streams.at("link", index), devices, memory, federation.threads)
        delivery = carry(link, updates, federation.weights(devices), round_)
        # They are the largest array of a run, and would live on beside the next round's.
        del updates

        federation.merge_buffers(devices, delivery.arrived)
        params = params.add(delivery.update, alpha=training.server_learning_rate)
        memory = delivery.memory
        yield Trained(index + 1, params, delivery, loss, time.perf_counter() - began)


def federate(setup: Setup, dataset: Dataset, threads: int, device: str = "cpu") -> Federation:
    return Federation(
        dataset, setup.shares, setup.model, setup.training, Streams(setup.seed), threads, device
    )


class Loop:
    """Advances one run. Its state lies in the checkpoints, so any worker can take the run up."""

    def __init__(self, setup: Setup, link: Link, dataset: Dataset, threads: int, device: str) -> None:
        self.setup = setup
        self.link = link
        self.device = device
        self._fingerprints = [(plugin, fingerprint(plugin.target)) for plugin in plugins_in(link)]
        with self._numerics():
            self.federation = federate(setup, dataset, threads, device)

    def advance(self, start: Checkpoint | None, seconds: float, on_round: Callable[[int], None]) -> Segment:
        """Train from a checkpoint until the run ends or `seconds` have passed. Nothing is written."""
        federation = self.federation
        if start and is_exhausted(self.link, start.memory):
            return Segment([], start, "exhausted", (), self.device, federation.trainer.name)
        deadline = time.monotonic() + seconds
        rows = []
        notes: dict[str, None] = {}
        with self._numerics():
            start = start or Checkpoint(0, federation.state(federation.initial_params), {}, math.nan)
            first_loss = start.first_loss
            params = federation.restore(start.model)
            for done in train(
                federation, self.link, params, start.memory, range(start.round, self.setup.rounds)
            ):
                if done.number == 1:
                    first_loss = done.loss
                row, status = self._judge(done, first_loss)
                rows.append(row)
                notes |= dict.fromkeys(done.delivery.notes)
                on_round(done.number)
                if status != "unfinished" or time.monotonic() > deadline:
                    break
            memory = {name: on_host(value) for name, value in done.delivery.memory.items()}
            end = Checkpoint(done.number, federation.state(done.params), memory, first_loss)
        notes |= dict.fromkeys(self._notes_on_state())
        return Segment(rows, end, status, tuple(notes), self.device, federation.trainer.name)

    def _notes_on_state(self) -> list[str]:
        """Tell of plug-ins that the first stretch has changed. One look is enough, and hashing takes time."""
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
        if status == "unfinished" and done.number % self.setup.evaluate_every:
            return row, status
        scores = self.federation.evaluate(done.params)
        row |= scores
        if problem := self.setup.least_squares:
            row["loss_gap"] = problem.gap(done.params.cpu().numpy())
        # The training loss comes before the round's noise, so it cannot tell of the last round.
        if _exploded(scores.get("test_loss", scores.get("loss", 0)), first_loss):
            status = "diverged"
        return row, status

    def _status(self, done: Trained, first_loss: float) -> Status:
        if _exploded(done.loss, first_loss) or not math.isfinite(done.params.abs().max()):
            return "diverged"
        if done.number >= self.setup.rounds:
            return "completed"
        return "exhausted" if is_exhausted(self.link, done.delivery.memory) else "unfinished"

    @contextlib.contextmanager
    def _numerics(self) -> Iterator[None]:
        # Overflow is how a run diverges, and is reported as such.
        with (
            one_torch_thread(),
            _exact_convolutions(self.device),
            np.errstate(over="ignore", invalid="ignore"),
        ):
            yield


def _exact_convolutions(device: str) -> contextlib.AbstractContextManager[Any]:
    """By default a GPU rounds to ten bits in convolutions, and sums in any order."""
    if device == "cpu":
        return contextlib.nullcontext()
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)


def _exploded(loss: float, first_loss: float) -> bool:
    return not math.isfinite(loss) or loss > DIVERGENCE * first_loss > 0
