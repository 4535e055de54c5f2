"""A radio link alone: a run's first round, repeated on independent channels and noise."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from airfed.algorithms.cohort import LocalRound
from airfed.algorithms.fedavg import FedAvg
from airfed.core.errors import InputError
from airfed.core.memory import require_memory
from airfed.core.streams import Streams
from airfed.engine.jobs import prepare
from airfed.engine.setup import Setup, set_up
from airfed.experiments.sweep import Point
from airfed.kernels.devices import full_precision
from airfed.links.base import Around, Link, plan_for, traits_of
from airfed.links.clock import begin_round
from airfed.links.delivery import Delivery
from airfed.links.scheduled import LAST_SCHEDULED
from airfed.links.scope import UPLINK
from airfed.links.state import State, as_arrays
from airfed.links.uplink import LinkRounds
from airfed.models.catalogue import ImageNetwork
from airfed.networks.fleet import Fleet, FleetRound
from airfed.networks.parts import Parts
from airfed.networks.star import Star
from airfed.plugins.blame import blaming
from airfed.plugins.plugin import with_settings
from airfed.radio.arrays import has_array
from airfed.schemes.footprint import link_bytes
from airfed.schemes.ports import PORT_TABLES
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
    radio = traits_of(point.experiment.link).radio
    return radio is not None and has_array(radio.settings)


class Probe:
    """Sends whole rounds over a point's link. Making one refuses bad input."""

    def __init__(self, point: Point, updates: Updates, *, with_beams: bool = False) -> None:
        """`with_beams` gives a single antenna the metrics of a beam too."""
        experiment = point.experiment
        if not traits_of(experiment.link).radio:
            raise InputError(f'{point.source}: measuring needs a radio scheme, such as "over-the-air".')
        if not isinstance(experiment.network, Star):
            raise InputError(
                f'{point.source}: this network decides who sends what. Measure network = "star".'
            )
        self._point = point
        self._is_real = updates == "real"
        model, devices = experiment.model, experiment.data.devices
        is_plain = type(experiment.training.algorithm) is FedAvg and not experiment.training.personal
        is_known = is_plain and not experiment.data.may_count_clients
        self._has_parts_around = bool(
            experiment.privacy or experiment.attack or experiment.training.robust_aggregator
        )
        is_known &= not self._has_parts_around
        if not self._is_real and isinstance(model, ImageNetwork) and devices and is_known:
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
        self._link = _repeatable(plan.link, experiment.seed, with_beams=with_beams)
        self._devices = experiment.training.participants(len(task.samples), Streams(experiment.seed), 0)
        self._population = len(task.samples)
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
                rounds = LinkRounds(streams.seed, threads)
                updates, weights = updates_for(streams)
                around = self._setup.around(rounds.state) if self._has_parts_around else Around()
                with blaming("link"):
                    delivery = rounds.send(
                        0, self._link, updates, weights, self._devices, self._population, around=around
                    )
                rows.append(_statistics(delivery))
                self.notes += [note for note in delivery.notes if note not in self.notes]
            seconds = time.perf_counter() - began
        summary = _summary(pd.DataFrame(rows)) | {
            "channel_snr_db": self._channel_snr_db(),
            "seconds": seconds,
        }
        if _keeps_memory(rounds.state[UPLINK]):
            summary["first_round_only"] = True
        return summary

    @functools.cached_property
    def _setup(self) -> Setup:
        experiment = self._point.experiment
        return set_up(experiment, experiment.data.load())

    def _channel_snr_db(self) -> float:
        """Return the devices' mean of g P / (F N0) in dB: a subcarrier's mean SNR at one antenna."""
        radio = traits_of(self._link).radio
        assert radio
        settings = radio.settings
        received = radio.direct_gains(self._devices, self._point.experiment.seed) * settings.max_power
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(np.mean(10 * np.log10(received / (settings.subcarriers * settings.noise_power))))

    def _count_rounds(self, symbols: int | None) -> int:
        radio = traits_of(self._link).radio
        assert radio
        rounds = math.ceil((symbols or _DEFAULT_SYMBOLS) / math.ceil(self._size / radio.symbol_width))
        if symbols is None:
            rounds = min(rounds, _MAX_DEFAULT_ROUNDS)
        return max(rounds, _MIN_ROUNDS_OF_LASTING_FADES if radio.fading_lasts else _MIN_ROUNDS)

    def _real_updates(self, threads: int) -> Callable[[Streams], tuple[Tensor, Tensor]]:
        from airfed.engine.loop import federate

        setup, dataset = self._setup, self._point.experiment.data.load()
        with blaming("model"):
            federation = federate(setup, dataset, threads)
            state = State()
            local = LocalRound(federation, 0, setup.training.schedule.scale(0, setup.rounds), state)
            parts = Parts(setup.training, self._link, local, 0, FleetRound(Fleet(), self._population, state))
            round_ = begin_round(setup.seed, 0, self._population, state, threads)
            received = parts.broadcast(federation.initial_params, self._devices, round_)
            updates = parts.train(received, self._devices, round_)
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


def _repeatable(link: Any, seed: int, *, with_beams: bool) -> Link:
    """Return a link whose devices stay where they are under other seeds, and that no next round hurries."""
    path_loss = link.path_loss and link.path_loss.placed(seed)
    server = link.server.compared() if with_beams else link.server
    return with_settings(link, path_loss=path_loss, server=server, round_time=None)


def _keeps_memory(state: State) -> bool:
    """Tell whether a scheme keeps anything. The tables of the ports and of the scheduler are not its own."""
    names = (path.rpartition("/")[2].partition("#")[0] for path in as_arrays(state))
    return any(name not in (*PORT_TABLES, LAST_SCHEDULED) for name in names)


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
