"""The one training loop, and the segments of it between checkpoints."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from airfed.algorithms.cohort import LocalRound, personal_tables
from airfed.core.streams import Streams
from airfed.data.dataset import Dataset
from airfed.engine.processors import Processor
from airfed.engine.setup import Setup
from airfed.kernels.choice import backend_for
from airfed.kernels.devices import Stopwatch, read, working_on
from airfed.links.base import Link, traits_of
from airfed.links.clock import begin_round, end_round, is_exhausted
from airfed.links.state import State, as_arrays, from_arrays
from airfed.models.evaluation import Evaluator
from airfed.models.federation import Federation
from airfed.models.steps import one_torch_thread
from airfed.networks.fleet import FleetRound
from airfed.networks.parts import DEVICE_MODELS, Parts, finish
from airfed.plugins.naming import fingerprint
from airfed.plugins.plugin import plugins_in
from airfed.store.state import OTHER_FROZEN_WEIGHTS, Checkpoint, Row, Segment, Status

DIVERGENCE = 1e6
"""A run has diverged when a loss is this many times the training loss of its first round, of either sign."""

_KEEPS_STATE = (
    '"{}" changed a value of its own while it ran. No checkpoint holds that, and runs may share it. If it '
    "affects the numbers, they will not repeat. Keep it in round_.state or in the memory that it "
    "returns, and draw from the streams or the chunk that it gets."
)


class FinishedRound(NamedTuple):
    number: int
    """Counted from one."""
    model: Tensor
    metrics: dict[str, Any]
    notes: tuple[str, ...]
    loss: float | None
    """None where no device trained."""
    seconds: float
    is_finite: bool
    """Whether all parameters are."""
    evaluation: dict[str, Any]


Evaluation = Callable[[int, Tensor], Mapping[str, Any]]
"""Gets a round's number and model, and returns numbers to be read with the round's own."""


def train(
    setup: Setup,
    federation: Federation,
    link: Link,
    model: Tensor,
    state: State,
    rounds: range,
    evaluation: Evaluation = lambda number, model: {},
) -> Iterator[FinishedRound]:
    """Yield round after round, and change `state` as they go. The caller decides when to stop."""
    radio = traits_of(link).radio
    around = setup.around(state)
    for index in rounds:
        watch = Stopwatch(federation.device)
        round_ = begin_round(setup.seed, index, len(setup.shares), state, federation.threads)
        local = LocalRound(federation, index, setup.training.schedule.scale(index, setup.rounds), state)
        fleet = FleetRound(setup.fleet, len(setup.shares), state, round_.now)
        parts = Parts(setup.training, link, local, setup.facts.buffer_values, fleet, around)
        model = setup.network.advance(parts, model, round_)
        loss = finish(parts, round_)
        if setup.guarantee:
            setup.guarantee.account(state).record(round_)
        watch.stop()

        own: dict[str, Any] = {
            "loss": loss,
            # It is finite only if every parameter is, and is one number to read from a GPU.
            "sum": model.sum(dtype=torch.float64),
            "evaluation": dict(evaluation(index + 1, model)),
        }
        metrics, notes, own = end_round(round_, radio, own)
        is_finite = math.isfinite(own["sum"])
        yield FinishedRound(
            index + 1, model, metrics, notes, own["loss"], watch.seconds, is_finite, own["evaluation"]
        )


def federate(setup: Setup, dataset: Dataset, threads: int, device: str = "cpu") -> Federation:
    dataset = setup.as_trained(dataset)
    return Federation(
        dataset, setup.shares, setup.model, setup.facts, setup.training, Streams(setup.seed), threads, device
    )


class Loop:
    """Advances one run. Its state is stored in the checkpoints, so any worker can take the run up."""

    def __init__(
        self, setup: Setup, link: Link, dataset: Dataset, threads: int, processor: Processor
    ) -> None:
        self.setup = setup
        self.link = link
        self.processor = processor
        plugins = [*plugins_in(link), *plugins_in(setup.training), *plugins_in(setup.network)]
        plugins += plugins_in(setup.attackers and setup.attackers.attack)
        self._fingerprints = [(plugin, fingerprint(plugin.target)) for plugin in plugins]
        with self._numerics():
            self.federation = federate(setup, dataset, threads, processor.device)
        self._evaluator = Evaluator(self.federation, setup.split, setup.metrics)

    def advance(self, start: Checkpoint | None, seconds: float, on_round: Callable[[Row], None]) -> Segment:
        """Train from a checkpoint until the run ends or `seconds` have passed. Nothing is written."""
        federation = self.federation
        deadline = time.monotonic() + seconds
        rows = []
        notes: dict[str, None] = {}
        with self._numerics():
            frozen = federation.trainer.frozen_checksum
            start = start or Checkpoint(0, federation.state(federation.initial_params), {}, math.nan, frozen)
            if start.frozen_checksum != frozen:
                raise ValueError(f"{OTHER_FROZEN_WEIGHTS} To train it anew, add --force.")
            state = from_arrays(start.state, federation.device)
            if is_exhausted(state):
                return self._segment([], start, "exhausted", [])
            first_loss = start.first_loss
            model = federation.restore(start.model)
            rounds = range(start.round, self.setup.rounds)
            evaluation = functools.partial(self._evaluation_if_due, state)
            for done in train(self.setup, federation, self.link, model, state, rounds, evaluation):
                if math.isnan(first_loss) and done.loss is not None:
                    first_loss = done.loss
                row, status = self._judge(done, first_loss, state)
                rows.append(row)
                notes |= dict.fromkeys(done.notes)
                on_round(row)
                if status != "unfinished" or time.monotonic() > deadline:
                    break
            end = Checkpoint(done.number, federation.state(done.model), as_arrays(state), first_loss, frozen)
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

    def _evaluation_if_due(self, state: State, number: int, params: Tensor) -> dict[str, Any]:
        is_due = number >= self.setup.rounds or number % self.setup.evaluate_every == 0
        return self._evaluation(params, state) if is_due else {}

    def _evaluation(self, params: Tensor, state: State) -> dict[str, Any]:
        scores: dict[str, Any] = self._evaluator.scores(
            params, personal_tables(state), state.get(DEVICE_MODELS)
        )
        return scores | {"params": params} if self.setup.least_squares else scores

    def _notes_on_state(self) -> list[str]:
        """Tell of plug-ins that the first segment has changed. One look is enough, and hashing takes time."""
        changed = [plugin for plugin, before in self._fingerprints if fingerprint(plugin.target) != before]
        self._fingerprints = []
        return [_KEEPS_STATE.format(plugin.kind) for plugin in changed]

    def _judge(self, done: FinishedRound, first_loss: float, state: State) -> tuple[dict[str, Any], Status]:
        """Return a round's metrics, and how the run stands after it."""
        row = {
            "round": done.number,
            **({} if done.loss is None else {"train_loss": done.loss}),
            **done.metrics,
            "seconds": done.seconds,
        }
        status = self._status(done, first_loss, state)
        scores = dict(done.evaluation)
        if status != "unfinished" and not scores:
            scores = read(self._evaluation(done.model, state))
        if scores and (problem := self.setup.least_squares):
            scores["loss_gap"] = problem.gap(scores.pop("params"))
        for name in row.keys() & scores.keys():
            raise ValueError(f'The link or the network records "{name}" too. Give the metric another `name`.')
        row |= scores
        # The training loss comes before the round's noise, so it cannot tell of the last round.
        if _exploded(scores.get("test_loss", scores.get("loss", 0)), first_loss):
            status = "diverged"
        return row, status

    def _status(self, done: FinishedRound, first_loss: float, state: State) -> Status:
        if _exploded(done.loss or 0, first_loss) or not done.is_finite:
            return "diverged"
        if done.number >= self.setup.rounds:
            return "completed"
        return "exhausted" if is_exhausted(state) else "unfinished"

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
    return not math.isfinite(loss) or abs(loss) > DIVERGENCE * abs(first_loss) > 0
