"""A radio link alone: a run's first round, repeated on independent channels and noise."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from airfed.core.errors import InputError
from airfed.core.memory import require_memory
from airfed.core.streams import Streams
from airfed.data.npz import Npz
from airfed.data.sources import Arrays, UserData
from airfed.engine.jobs import prepare
from airfed.engine.tasks import set_up
from airfed.experiments.sweep import Point
from airfed.kernels.devices import full_precision
from airfed.links.arrays import has_array
from airfed.links.base import Delivery, Link, Round, plan_for
from airfed.links.contract import carry
from airfed.links.finding import BeamRound
from airfed.links.footprint import link_bytes
from airfed.links.ledger import links_own
from airfed.links.radio import RadioLink, fading_lasts, symbol_width
from airfed.links.sparsifiers import Dense
from airfed.models.catalogue import ImageNetwork
from airfed.plugins.blame import blaming
from airfed.plugins.plugin import Plugin, unwrap
from airfed.training.task import Task

if TYPE_CHECKING:
    from torch import Tensor

Updates = Literal["real", "gaussian"]

MAX_SYMBOLS = 10_000_000
PEAK_OVER_DEVIATION = 5
"""The largest Gaussian update β over their standard deviation. It is our assumption."""
MIN_GAUSSIAN_SIZE = 4_096
"""Among fewer values, the one peak would change the variance."""

_DEFAULT_SYMBOLS, _MAX_DEFAULT_ROUNDS = 20_000, 500
_MIN_ROUNDS = 3
_MIN_ROUNDS_OF_LASTING_FADES = 30
"""Such a round may show a single fade of each device."""
_ALWAYS = ("truncated_share", "inversion_cost", "relative_noise", "robust_share", "outage")
_OF_BEAMS = ("beam_cost_db", "beam_gain_db", "selection_gap")


def has_beams(point: Point) -> bool:
    link = unwrap(point.experiment.link)
    return isinstance(link, RadioLink) and has_array(link)


class Probe:
    """Sends whole rounds over a point's link. Making one refuses bad input."""

    def __init__(self, point: Point, updates: Updates, *, with_beams: bool = False) -> None:
        """`with_beams` gives a single antenna the metrics of a beam too."""
        experiment = point.experiment
        if not isinstance(unwrap(experiment.link), RadioLink):
            raise InputError(f'{point.source}: measuring needs a radio scheme, such as "over-the-air".')
        self._point = point
        self._is_real = updates == "real"
        self._round_type = BeamRound if with_beams else Round
        model, devices = experiment.model, experiment.data.devices
        may_count_clients = isinstance(experiment.data, Arrays | Npz | UserData)
        if not self._is_real and isinstance(model, ImageNetwork) and devices and not may_count_clients:
            # All sizes are known, so the data need not be downloaded.
            task = Task((1,) * devices, (1,) * devices, 1, model.parameters, 1, experiment.seed)
            plan = plan_for(experiment.link, task)
        else:
            job = prepare(point)
            task, plan = job.task, job.plan
        if plan.refusal:
            raise InputError(f"{point.source}: {plan.refusal}")
        self.notes = list(plan.notes)
        """What a run would tell the user. Measuring adds to them."""
        self._link = _repeatable(plan.link, len(task.samples), experiment.seed)
        self._devices = experiment.training.participants(len(task.samples), Streams(experiment.seed), 0)
        self._size = task.parameters if self._is_real else max(task.parameters, MIN_GAUSSIAN_SIZE)
        needed = link_bytes(self._link, len(self._devices), self._size)
        require_memory(needed, f"{point.source}: the link", "Use fewer devices, ports or taps.")

    def measure(self, symbols: int | None, threads: int) -> dict[str, Any]:
        """Return the means over the rounds, with their margins and the seconds that they took."""
        from airfed.models.steps import one_torch_thread

        seed = self._point.experiment.seed
        # The first is the run's own round.
        others = Streams(seed).generator("repeats").integers(2**63, size=self._count_rounds(symbols) - 1)
        rows = []
        with one_torch_thread(), full_precision():
            updates_for = self._real_updates(threads) if self._is_real else self._gaussian_updates
            began = time.perf_counter()
            for streams in map(Streams, [seed, *others.tolist()]):
                round_ = self._round_type(0, streams.at("link", 0), self._devices, {}, threads)
                updates, weights = updates_for(streams)
                with blaming("link"):
                    delivery = carry(self._link, updates, weights, round_)
                rows.append(_statistics(delivery))
                self.notes += [note for note in delivery.notes if note not in self.notes]
            seconds = time.perf_counter() - began
        summary = _summary(pd.DataFrame(rows)) | {"seconds": seconds}
        if links_own(delivery.memory) or not isinstance(unwrap(self._link).sparsify, Dense):
            summary["first_round_only"] = True
        return summary

    def _count_rounds(self, symbols: int | None) -> int:
        radio = unwrap(self._link)
        rounds = math.ceil((symbols or _DEFAULT_SYMBOLS) / math.ceil(self._size / symbol_width(radio)))
        if symbols is None:
            rounds = min(rounds, _MAX_DEFAULT_ROUNDS)
        return max(rounds, _MIN_ROUNDS_OF_LASTING_FADES if fading_lasts(radio) else _MIN_ROUNDS)

    def _real_updates(self, threads: int) -> Callable[[Streams], tuple[Tensor, Tensor]]:
        from airfed.engine.loop import federate

        experiment = self._point.experiment
        dataset = experiment.data.load()
        with blaming("model"):
            federation = federate(set_up(experiment, dataset), dataset, threads)
            starts = federation.initial_params.expand(len(self._devices), -1)
            updates = federation.train(starts, 0, self._devices).updates
        if not (updates.isfinite().all() and updates.any()):
            raise InputError(
                f"{self._point.source}: the first round's updates are all zero, or not finite. "
                'Check training.learning_rate and the data, or send the updates "gaussian".'
            )
        # A link of the user's may change its arguments.
        return lambda _: (updates.clone(), federation.weights(self._devices))

    def _gaussian_updates(self, streams: Streams) -> tuple[Tensor, Tensor]:
        """The peak is set to one, since the largest of many draws would grow with the model."""
        import torch

        count = len(self._devices)
        updates = streams.generator("updates").standard_normal((count, self._size), np.float32)
        updates = (updates / PEAK_OVER_DEVIATION).clip(-1, 1)
        updates[0, 0] = 1
        return torch.from_numpy(updates), torch.full((count,), 1 / count)


def _repeatable(link: Link, devices: int, seed: int) -> Link:
    """Return a link whose devices stay where they are under other seeds, and that no next round hurries."""
    radio: RadioLink = unwrap(link)
    path_loss = radio.path_loss
    if path_loss and path_loss.areas:
        path_loss = path_loss.placed(devices, seed)
    fixed: Any = radio.model_copy(update={"path_loss": path_loss, "round_time": None})
    return replace(link, target=fixed) if isinstance(link, Plugin) else fixed


def _statistics(delivery: Delivery) -> dict[str, float]:
    metrics: Mapping[str, Any] = delivery.metrics
    statistics = {name: metrics.get(name, math.nan) for name in ("aggregation_error", *_ALWAYS)}
    statistics["outage"] = metrics.get("outage", statistics["truncated_share"])
    if "pilot_uses" in metrics:
        statistics["pilot_share"] = metrics["pilot_uses"] / metrics["channel_uses"]
    statistics |= {name: metrics[name] for name in _OF_BEAMS if name in metrics}
    if "scheduled" in metrics:
        statistics["scheduled_share"] = np.size(metrics["scheduled"]) / len(delivery.arrived)
    return statistics


def _summary(rounds: pd.DataFrame) -> dict[str, Any]:
    """A margin is half of Student's 95% interval. A round in which nobody sends lacks some metrics."""
    from scipy import stats

    with np.errstate(divide="ignore", invalid="ignore"):
        means = rounds.mean()
        margins = rounds.sem() * stats.t.ppf(0.975, rounds.count() - 1)
        snr_db = -10 * np.log10(means["aggregation_error"])
    return {
        "snr_db": snr_db,
        **means,
        "error_margin": margins["aggregation_error"],
        "outage_margin": margins["outage"],
        "rounds_sent": len(rounds),
    }
