"""One round of the radio as a run meets it, with no training."""

import warnings
from dataclasses import dataclass

import numpy as np
from jaxtyping import Complex, Float, Int

from airfed.core.errors import AirfedWarning, InputError
from airfed.core.memory import require_memory
from airfed.core.streams import Streams
from airfed.engine.link_statistics import PEAK_IS_ONE, depends_on_peak
from airfed.experiments.sweep import Point
from airfed.links.base import Round
from airfed.links.radio import RadioLink
from airfed.links.steps import sounding_of
from airfed.plugins.blame import blaming
from airfed.plugins.plugin import unwrap

_BYTES_A_GAIN = 48
"""The planes, and the known and the true gains with a copy of each."""


@dataclass(frozen=True, repr=False)
class Trace:
    """The first symbols of one round."""

    gains: Complex[np.ndarray, "symbol device port subcarrier"]
    """As the signal meets them, with path loss."""
    known: Complex[np.ndarray, "symbol device port subcarrier"]
    """The same as the devices know them."""
    ports: Int[np.ndarray, "symbol device"]
    """The chosen ones, counted from zero."""
    times: Float[np.ndarray, " symbol"]
    """At which each symbol begins, in seconds from the start of the round."""
    devices: Int[np.ndarray, " device"]
    """The ids of those that take part in the round."""

    def __repr__(self) -> str:
        return "Trace of {} symbols, {} devices, {} ports and {} subcarriers".format(*self.gains.shape)


def trace(point: Point, index: int, symbols: int) -> Trace:
    experiment = point.experiment
    link = unwrap(experiment.link)
    if not isinstance(link, RadioLink):
        raise InputError(f'{point.source}: link.kind must be "over-the-air", or a rival, for a trace.')
    streams = Streams(experiment.seed)
    count = experiment.data.devices or len(experiment.data.split(experiment.data.load(), streams))
    link.check(count)
    devices = experiment.training.participants(count, streams, index)
    gains = symbols * len(devices) * link.channel.ports * link.subcarriers
    require_memory(gains * _BYTES_A_GAIN, f"{point.source}: the trace", "Ask for fewer symbols.")
    if depends_on_peak(link):
        warnings.warn(f"{point.source}: {PEAK_IS_ONE}", AirfedWarning, stacklevel=3)

    sounding, address = sounding_of(link, Round(index, streams.at("link", index), devices), peak=1.0)
    with blaming("link"):
        known, true, ports = sounding.trace(address, symbols)
    if sounding.path_gains is not None:
        amplitudes = np.sqrt(sounding.path_gains).astype(np.float32)[:, None, None]
        known, true = known * amplitudes, true * amplitudes
    return Trace(true, known, ports, np.arange(symbols) / link.subcarrier_spacing, devices)
