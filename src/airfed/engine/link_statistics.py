"""A radio link alone, with no training."""

from __future__ import annotations

import collections
import math
import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from airfed.core.errors import AirfedWarning, InputError
from airfed.core.memory import require_memory
from airfed.core.streams import Streams
from airfed.data.arrays import InMemory
from airfed.experiments.sweep import Point
from airfed.kernels.devices import full_precision
from airfed.links.arrays import has_array, notes_on_effort
from airfed.links.base import Delivery, OwnAggregate, Round
from airfed.links.beam_scheduling import ByBeam
from airfed.links.contract import carry
from airfed.links.error_feedback import ErrorFeedback
from airfed.links.finding import BeamRound
from airfed.links.footprint import link_bytes
from airfed.links.ledger import links_own
from airfed.links.over_the_air import OverTheAir
from airfed.links.radio import RadioLink, notes_on_settings, symbol_width
from airfed.links.scheduling import SCHEDULERS, Best
from airfed.links.settings import notes_on_names
from airfed.links.sparsifiers import Dense
from airfed.links.tight_scaling import TightScaling
from airfed.plugins.blame import blaming
from airfed.plugins.plugin import Plugin, unwrap
from airfed.radio.channels import follows_time
from airfed.radio.port_rules import Hybrid

if TYPE_CHECKING:
    from torch import Tensor

MAX_SYMBOLS = 10_000_000
PEAK_OVER_DEVIATION = 5
"""The largest update β over the updates' standard deviation. It is our assumption."""

_BLOCK_VALUES = 2**22
"""So many updates are sent at once, as one round."""
_SHORT_RUN = 16
"""Where the fading lasts, one run shows few fades. So there are many runs of at least so many symbols."""
_REPORTED = ("truncated_share", "inversion_cost", "relative_noise", "robust_share")
_OF_BEAMS = ("beam_cost_db", "beam_gain_db", "selection_gap")

PEAK_IS_ONE = "This criterion depends on the largest update β, which is taken as 1 without training."
_NO_ROUNDS = "Without rounds, the channel is drawn for each symbol."
_SYMBOL_BY_SYMBOL = (OverTheAir, TightScaling, ErrorFeedback)
_SHORT_ROUNDS = (
    "These are the figures of rounds of {} symbols. This scheme works with a whole round, so where a run's "
    "longer rounds meet more fades, its figures differ. Take them from a run's metrics."
)
_NO_MEMORY = "These are the figures of a first round: the link's memory helps only in later ones."


def has_beams(point: Point) -> bool:
    link = unwrap(point.experiment.link)
    return isinstance(link, RadioLink) and has_array(link)


def depends_on_peak(link: RadioLink) -> bool:
    return isinstance(link.port_rule, Hybrid) and link.port_rule.criterion != "relative"


def _needs_lasting_fades(link: RadioLink, with_beams: bool) -> bool:
    """Tell whether the figures would be wrong with a channel that is drawn anew for each symbol."""
    scheduling = link.scheduling
    reads_gains = (
        scheduling.needs_gains if isinstance(scheduling, Best) else not SCHEDULERS.is_built_in(scheduling)
    )
    reads_gains = reads_gains or isinstance(scheduling, ByBeam)
    if link.coherence != "symbol" and (link.sounding or reads_gains or with_beams):
        return True
    return link.coherence == "run" or follows_time(link.channel, link.subcarriers)


class Probe:
    """Sends independent Gaussian updates with β = 1 over a point's link. Making one refuses bad input."""

    def __init__(self, point: Point, symbols: int, *, with_beams: bool = False) -> None:
        """`with_beams` measures a single antenna as an array is: on the same fades, with a beam's metrics."""
        radio = unwrap(point.experiment.link)
        devices = point.experiment.data.devices
        if not isinstance(radio, RadioLink):
            raise InputError(f'{point.source}: link statistics need a radio, such as "over-the-air".')
        if devices is None:
            raise InputError(
                f"{point.source}: data.devices must be given, since link statistics load no data."
            )
        if isinstance(data := unwrap(point.experiment.data), InMemory) and data.why_uncounted:
            message = f"{point.source}: {devices} devices are assumed, unless you give data.devices. "
            warnings.warn(message + data.why_uncounted, AirfedWarning, stacklevel=4)
        self._source = point.source
        self._streams = Streams(point.experiment.seed)
        self._devices = np.arange(devices)
        self._symbols = symbols
        self._round_type = BeamRound if with_beams else Round
        self._width = symbol_width(radio)
        self._block = min(symbols, max(1, _BLOCK_VALUES // (devices * self._width)))
        self._notes = [*notes_on_settings(radio), *notes_on_names(point.experiment.link)]
        with blaming("link.channel"):
            self._in_short_runs = _needs_lasting_fades(radio, with_beams)
        if self._in_short_runs:
            every = radio.sounding.every if radio.sounding else 1
            self._block = min(symbols, every * math.ceil(_SHORT_RUN / every))
            if type(radio) not in _SYMBOL_BY_SYMBOL or radio.senders == "expected":
                self._notes.append(_SHORT_ROUNDS.format(self._block))
        else:
            self._notes += notes_on_effort(radio, devices, self._block * radio.subcarriers)
        needed = link_bytes(radio, devices, self._block * self._width)
        require_memory(needed, f"{point.source}: the link", "Use fewer devices, ports or taps.")

        if depends_on_peak(radio):
            self._notes.append(PEAK_IS_ONE)
        self._link: Any = point.experiment.link
        changes: dict[str, Any] = {"round_time": None} if radio.round_time else {}
        if radio.coherence == "round" and not self._in_short_runs:
            self._notes.append(_NO_ROUNDS)
            changes["coherence"] = "symbol"
        if radio.path_loss and radio.path_loss.areas:
            # Each short run has a seed of its own, which must not move the devices.
            changes["path_loss"] = radio.path_loss.placed(devices, point.experiment.seed)
        if changes:
            radio = radio.model_copy(update=changes)
            self._link = replace(self._link, target=radio) if isinstance(self._link, Plugin) else radio

    def measure(self, threads: int) -> dict[str, float]:
        """Return the link's means over the symbols, and the seconds that they took."""
        import torch

        from airfed.training.steps import one_torch_thread

        updates = torch.from_numpy(self._draw_updates())
        weights = torch.full((len(self._devices),), 1 / len(self._devices))
        radio = unwrap(self._link)
        with full_precision():
            if isinstance(radio, OwnAggregate):
                wanted = radio.error_free(updates, weights)
            else:
                wanted = weights @ updates

        def send(index: int, symbols: int) -> Delivery:
            streams = self._streams
            if self._in_short_runs:
                streams = Streams(int(streams.generator("runs", index).integers(2**63)))
            round_ = self._round_type(index, streams.at("link", index), self._devices, {}, threads)
            return carry(self._link, updates[:, : symbols * self._width], weights, round_)

        sums: dict[str, float] = collections.defaultdict(float)
        counts: collections.Counter[str] = collections.Counter()
        with one_torch_thread(), full_precision(), blaming("link"):
            send(0, 1)  # Compiles, or loads the compiled kernels.
            began = time.perf_counter()
            for index, start in enumerate(range(0, self._symbols, self._block)):
                symbols = min(self._block, self._symbols - start)
                delivery = send(index, symbols)
                for name, value in _statistics(delivery, wanted).items():
                    sums[name] += value * symbols / self._symbols
                    counts[name] += symbols
                self._notes += delivery.notes
                if links_own(delivery.memory) or not isinstance(radio.sparsify, Dense):
                    self._notes.append(_NO_MEMORY)
            seconds = time.perf_counter() - began
        for note in dict.fromkeys(self._notes):
            warnings.warn(f"{self._source}: {note}", AirfedWarning, stacklevel=1)
        # A round in which nobody sends has no beam.
        means = {name: total * (self._symbols / counts[name]) for name, total in sums.items()}
        return dict.fromkeys((*_REPORTED, "outage"), math.nan) | means | {"seconds": seconds}

    def _draw_updates(self) -> np.ndarray:
        """The peak is set, since the largest of many draws would grow with the number of symbols."""
        shape = len(self._devices), self._block * self._width
        updates = self._streams.generator("updates").standard_normal(shape, np.float32)
        updates = (updates / PEAK_OVER_DEVIATION).clip(-1, 1)
        updates[0, 0] = 1
        return updates


def _statistics(delivery: Delivery, wanted: Tensor) -> dict[str, Any]:
    statistics: dict[str, Any] = {
        name: delivery.metrics[name] for name in _REPORTED if name in delivery.metrics
    }
    if "outage" in delivery.metrics:
        statistics["outage"] = delivery.metrics["outage"]
    elif "truncated_share" in statistics:
        statistics["outage"] = statistics["truncated_share"]
    error = (delivery.update - wanted[: len(delivery.update)]).double().square().mean()
    statistics["aggregation_error"] = float(error / wanted.double().square().mean())
    if "pilot_uses" in delivery.metrics:
        metrics: Mapping[str, Any] = delivery.metrics
        statistics["pilot_share"] = metrics["pilot_uses"] / metrics["channel_uses"]
    statistics |= {name: delivery.metrics[name] for name in _OF_BEAMS if name in delivery.metrics}
    if "scheduled" in delivery.metrics:
        statistics["scheduled_share"] = np.size(delivery.metrics["scheduled"]) / len(delivery.arrived)
    return statistics
