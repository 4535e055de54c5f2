"""What a round costs beside its update: the model's buffers, and the wait for the next round."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float

from airfed.kernels.arrays import on_host
from airfed.links.base import Delivery, Round
from airfed.links.finding import airtime_of, mean_gains, most_senders
from airfed.links.ledger import Ledger
from airfed.links.radio import RadioLink, require_room, slots_in_a_round
from airfed.links.scheduling import Counted, Everyone
from airfed.links.sparsifiers import SPARSIFIERS

_BITS_IN_A_VALUE = 32

Delivered = TypeVar("Delivered", bound=Delivery)


def require_round_fits(link: RadioLink, round_: Round, parameters: int, buffer_values: int) -> None:
    """Refuse before the run a round time that a built-in scheme's first round is sure to pass."""
    if not SPARSIFIERS.is_built_in(link.sparsify):
        return
    is_foreseen = isinstance(link.scheduling, Everyone | Counted)
    senders = most_senders(link, len(round_.devices)) if is_foreseen else 1
    airtime = airtime_of(link, slots_in_a_round(link, parameters), senders)
    quickest = np.sort(_buffer_symbols(link, mean_gains(link, round_), buffer_values))[:senders]
    buffer_time = quickest.sum() / link.subcarrier_spacing
    require_room(link, airtime + buffer_time, buffer_time)


def with_whole_round(link: RadioLink, delivery: Delivered, round_: Round, buffer_values: int) -> Delivered:
    """Return a delivery whose costs are those from the start of its round to the start of the next."""
    delivery = _with_buffers(link, delivery, round_, buffer_values)
    if not link.round_time:
        return delivery
    times = {"uplink_time_s": delivery.metrics.get("time_s", 0.0), "time_s": link.round_time}
    return replace(delivery, metrics={**delivery.metrics, **times})


def _with_buffers(link: RadioLink, delivery: Delivered, round_: Round, values: int) -> Delivered:
    """Charge so many values from each device, such as BatchNorm's statistics, to the metrics and the clock.

    A variance must stay positive, and would set an analog scale far too low. So buffers go as a digital
    message without errors. Each device whose update arrived takes the whole band in turn, at its full power
    P. It sends at the Shannon rate of its mean SNR, log2(1 + g P / (F N0)) bits a channel use.
    """
    if not values:
        return delivery
    gains = mean_gains(link, round_)[on_host(delivery.arrived)]
    if not gains.all():
        raise ValueError("A device with a gain of zero cannot send the model's buffers. Remove it.")
    symbols = float(_buffer_symbols(link, gains, values).sum())
    power = _full_power(link)
    seconds = symbols / link.subcarrier_spacing

    metrics: dict[str, Any] = {**delivery.metrics, "buffer_uses": symbols * link.subcarriers}
    costs = {"channel_uses": metrics["buffer_uses"], "time_s": seconds, "energy_j": power * seconds}
    metrics |= {name: metrics.get(name, 0) + cost for name, cost in costs.items()}
    if symbols:
        metrics["peak_power_w"] = max(float(metrics.get("peak_power_w", 0)), power)
    require_room(link, float(metrics["time_s"]), seconds)

    ledger = Ledger.within(delivery.memory)
    if clock := ledger.read("clock"):
        ledger.write("clock", {"now": np.array(clock["now"] + seconds)})
    return replace(delivery, metrics=metrics, memory={**delivery.memory, **ledger.kept})


def _buffer_symbols(
    link: RadioLink, gains: Float[np.ndarray, " device"], values: int
) -> Float[np.ndarray, " device"]:
    snr = gains * _full_power(link) / link.subcarriers / max(link.noise_power, 1e-200)
    bits_a_symbol = link.subcarriers * np.log1p(snr) / np.log(2)
    return np.ceil(values * _BITS_IN_A_VALUE / bits_a_symbol.clip(min=1e-200))


def _full_power(link: RadioLink) -> float:
    return min(link.max_power, link.peak_limit or link.max_power)
