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
from airfed.links.base import Delivery, Link, Memory, Round, carry, is_exhausted, on_host
from airfed.store.state import Checkpoint, Segment, Status
from airfed.training.federation import Federation
from airfed.training.models import Linear
from airfed.training.quadratic import QuadraticFederation
from airfed.training.steps import one_torch_thread

DIVERGENCE = 1e6
"""A run has diverged when a loss is this many times the training loss of its first round."""


@dataclass(frozen=True)
class Step:
    index: int
    params: Tensor
    delivery: Delivery
    loss: float
    seconds: float


def train(
    federation: Federation | QuadraticFederation,
    link: Link,
    params: Tensor,
    memory: Memory,
    rounds: range,
) -> Iterator[Step]:
    """Yield round after round. The caller evaluates, stores and decides when to stop."""
    training, streams = federation.training, federation.streams
    for index in rounds:
        began = time.perf_counter()
        devices = training.participants(len(federation.shares), streams, index)
        round_ = Round(index, streams.at("link", index), devices, memory, federation.threads)
        scale = training.schedule.scale(index, rounds.stop)
        updates, loss = federation.local_updates(params, index, devices, scale)
        delivery = carry(link, updates, federation.weights(devices), round_)
        federation.merge_buffers(devices, delivery.arrived)
        params, memory = params.add(delivery.update, alpha=training.server_learning_rate), delivery.memory
        yield Step(index, params, delivery, loss, time.perf_counter() - began)


def federate(
    setup: Setup, dataset: Dataset, threads: int, device: str = "cpu"
) -> Federation | QuadraticFederation:
    model, streams = setup.model, Streams(setup.seed)
    sizes = [len(share) for share in setup.shares]
    # A Gram matrix for each device pays only while it is small.
    small = setup.least_squares and len(sizes) * setup.least_squares.gram.size < 10**6
    if small and isinstance(model, Linear) and setup.training.is_plain_descent(max(sizes)):
        return QuadraticFederation(dataset, setup.shares, model.intercept, setup.training, streams)
    return Federation(dataset, setup.shares, model, setup.training, streams, threads, device)


def advance(
    setup: Setup,
    link: Link,
    dataset: Dataset,
    checkpoint: Checkpoint | None,
    *,
    threads: int,
    device: str,
    seconds: float,
    on_round: Callable[[int], None] = lambda _: None,
) -> Segment:
    """Train from a checkpoint until the run ends or `seconds` have passed. Nothing is written."""
    if checkpoint and is_exhausted(link, checkpoint.memory):
        return Segment([], checkpoint, "exhausted", (), device)
    deadline = time.monotonic() + seconds
    # Overflow is how a run diverges, and is reported as such.
    with one_torch_thread(), _exact_convolutions(device), np.errstate(over="ignore", invalid="ignore"):
        federation, problem = federate(setup, dataset, threads, device), setup.least_squares
        start = checkpoint or Checkpoint(0, federation.state(federation.initial_params), {}, math.nan)
        first_loss = start.first_loss
        rows: list[dict[str, Any]] = []
        notes: dict[str, None] = {}
        params = federation.restore(start.model)
        for step in train(federation, link, params, start.memory, range(start.round, setup.rounds)):
            done = step.index + 1
            first_loss = step.loss if done == 1 else first_loss
            status = _status(step, link, first_loss, setup.rounds)
            row = {"round": done, "train_loss": step.loss, **step.delivery.metrics, "seconds": step.seconds}
            if status != "unfinished" or done % setup.evaluate_every == 0:
                scores = federation.evaluate(step.params)
                row |= scores | ({"loss_gap": problem.gap(step.params.cpu().numpy())} if problem else {})
                # The training loss comes before the round's noise, so it cannot tell of the last round.
                status = (
                    "diverged"
                    if _exploded(scores.get("test_loss", scores.get("loss", 0)), first_loss)
                    else status
                )
            rows.append(row)
            notes |= dict.fromkeys(step.delivery.notes)
            on_round(done)
            if status != "unfinished" or time.monotonic() > deadline:
                break
        memory = {name: on_host(value) for name, value in step.delivery.memory.items()}
        end = Checkpoint(done, federation.state(step.params), memory, first_loss)
    return Segment(rows, end, status, tuple(notes), device)


def _exact_convolutions(device: str) -> contextlib.AbstractContextManager[Any]:
    """By default a GPU rounds to ten bits in convolutions, and sums in any order."""
    if device == "cpu":
        return contextlib.nullcontext()
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)


def _exploded(loss: float, first_loss: float) -> bool:
    return not math.isfinite(loss) or loss > DIVERGENCE * first_loss > 0


def _status(step: Step, link: Link, first_loss: float, rounds: int) -> Status:
    if _exploded(step.loss, first_loss) or not math.isfinite(step.params.abs().max()):
        return "diverged"
    if step.index + 1 >= rounds:
        return "completed"
    return "exhausted" if is_exhausted(link, step.delivery.memory) else "unfinished"
