"""A radio link alone, with no data and no training."""

import collections
import time
import warnings
from typing import Any

import numpy as np

from airfed.core.errors import AirfedWarning, InputError
from airfed.core.streams import Streams
from airfed.experiments.sweep import Point
from airfed.links.base import Round, carry
from airfed.links.radio import RadioLink
from airfed.plugins.blame import blaming
from airfed.plugins.plugin import unwrap

MAX_SYMBOLS = 10_000_000
_BLOCK_VALUES = 2**22
_REPORTED = ("truncated_share", "inversion_cost", "relative_noise", "robust_share", "outage")


def radio_link(point: Point) -> RadioLink:
    link = unwrap(point.experiment.link)
    if not isinstance(link, RadioLink):
        raise InputError(
            f'{point.source}: link.kind must be "over-the-air", or a rival, for link statistics.'
        )
    if point.experiment.data.devices is None:
        raise InputError(f"{point.source}: data.devices must be given, since link statistics load no data.")
    return link


def measure(point: Point, symbols: int, threads: int) -> dict[str, float]:
    """Return the link's means over `symbols` OFDM symbols, for independent Gaussian updates with β = 1."""
    import torch

    from airfed.training.steps import one_torch_thread

    link: Any = radio_link(point)
    devices, streams = np.arange(point.experiment.data.devices or 0), Streams(point.experiment.seed)
    block = min(symbols, max(1, _BLOCK_VALUES // (len(devices) * link.subcarriers)))
    notes: dict[str, None] = {}
    if getattr(link.port_rule, "criterion", "relative") != "relative":
        notes["This criterion depends on the largest update β, which is taken as 1 without training."] = None
    if link.coherence == "round":
        notes["Without rounds, the channel is drawn for each symbol."] = None
        link = link.model_copy(update={"coherence": "symbol"})
    drawn = streams.generator("updates").standard_normal((len(devices), block * link.subcarriers), np.float32)
    updates, weights = (
        torch.from_numpy(drawn / np.abs(drawn).max()),
        torch.full((len(devices),), 1 / len(devices)),
    )
    wanted = link.error_free(updates, weights) if hasattr(link, "error_free") else weights @ updates

    def send(index: int, count: int) -> dict[str, Any]:
        slots, round_ = (
            count * link.subcarriers,
            Round(index, streams.at("link", index), devices, {}, threads),
        )
        delivery = carry(link, updates[:, :slots], weights, round_)
        notes.update(dict.fromkeys(delivery.notes if count > 1 else ()))
        if delivery.memory:
            notes["These are the figures of a first round: the link's memory helps only in later ones."] = (
                None
            )
        metrics = {"outage": delivery.metrics.get("truncated_share", np.nan), **delivery.metrics}
        error = (delivery.update - wanted[:slots]).double().square().mean() / wanted.double().square().mean()
        return {name: metrics.get(name, np.nan) for name in _REPORTED} | {"aggregation_error": float(error)}

    means: dict[str, float] = collections.defaultdict(float)
    with one_torch_thread(), blaming("link"):
        send(0, 1)  # Compiles, or loads the compiled kernels.
        began = time.perf_counter()
        for index, start in enumerate(range(0, symbols, block)):
            count = min(block, symbols - start)
            for name, value in send(index, count).items():
                means[name] += value * count / symbols
        seconds = time.perf_counter() - began
    for note in notes:
        warnings.warn(f"{point.source}: {note}", AirfedWarning, stacklevel=1)
    return means | {"seconds": seconds}
