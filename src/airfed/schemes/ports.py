"""The first step of every scheme: draw the channel, and let each device choose its port."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Complex, Float

from airfed.kernels.arrays import on_host
from airfed.kernels.backend import Backend
from airfed.kernels.choice import HOST, backend_for
from airfed.kernels.devices import upload
from airfed.links.band import other_receivers
from airfed.links.round import Round, count, fitted, require_sent, rows_before
from airfed.radio import arrays
from airfed.radio.candidates import power_floor
from airfed.radio.radio import Radio
from airfed.radio.selection import PortFinder, Selection
from airfed.radio.settings import for_receiver
from airfed.radio.waves import Waves
from airfed.schemes.attackers import as_reported

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.schemes.base import RadioLink

_NO_PORT = -1
_RULES_MEMORY = "port-rule"
_LAST_PORTS = "last-ports"
PORT_TABLES = _RULES_MEMORY, _LAST_PORTS


@dataclass(frozen=True)
class Crosstalk:
    """The way from the devices to the other receivers of a shared band."""

    finder: PortFinder
    found: Selection

    def ratios(self, neighbour: PortFinder, threads: int) -> Complex[np.ndarray, "device slot"]:
        """Return the factor with which a value arrives there, if it was inverted for the own receiver."""
        known = self.found.gains
        assert known is not None
        ratios = neighbour.through(self.found.ports, known.shape[1], threads)
        # A gain of zero is truncated anyway.
        ratios /= (known + (known == 0)) * np.sqrt(self.finder.mean_gains).astype(np.float32)[:, None]
        return ratios


@dataclass(frozen=True)
class Ports:
    """What the devices see at their chosen ports in one transmission. `select_ports` returns it.

    A slot carries one parameter. It is one subcarrier of one symbol, or half of one with complex packing.
    A device believes in the gain ĥ, and its signal sees the gain h. All tensors are on the updates' device.
    """

    link: RadioLink
    """The link whose settings the later steps follow."""
    round_: Round
    """The round from whose streams the fading and the noise are drawn."""
    peak: Float[Tensor, ""]
    """β, the largest magnitude among the values to send; FAir-FL, eq. (15)."""
    power: Float[Tensor, "device slot"]
    """[device, slot], the known power gain |ĥ|² before path loss, as a ratio."""
    path_gain: Float[Tensor, " device"]
    """[device], the mean power gain that `power` leaves out, as a ratio. With an array or a surface it is the
    scale on which the threshold is measured, and not the device's own path gain.
    """
    mismatch: Complex[Tensor, "device slot"] | None
    """[device, slot], the factor h/ĥ with which an inverted value arrives, turned by any error of
    synchronisation. None stands for one.
    """
    robust_share: Float[Tensor, ""]
    """The share of the choices of ports that the robust rule made."""
    silenced_share: Float[Tensor, ""]
    """The share of the choices that took a wholly truncated port although another was not."""
    noise_gain: Float[Tensor, " slot"] | None = None
    """[slot], the factor on the noise's power from a blind combiner. None stands for one."""
    _crosstalk: Crosstalk | None = field(default=None, repr=False)
    _total_power: Float[Tensor, "device slot"] | None = field(default=None, repr=False)
    """As `Selection.total_power`."""

    @property
    def keep(self) -> Bool[Tensor, "device slot"]:
        """[device, slot], True where the known magnitude |ĥ| reaches the threshold, so the device sends."""
        return self.power >= float(power_floor(self.link.threshold))

    @property
    def true_power(self) -> Float[Tensor, "device slot"]:
        """[device, slot], the power gain |h|² that the signal sees, before path loss."""
        return self.power if self.mismatch is None else self.power * self.mismatch.abs().square()


def for_each_slot(ports: Ports, of_symbols: Float[Tensor, "*rows symbol"]) -> Float[Tensor, "*rows slot"]:
    repeated = of_symbols[..., None].expand(*of_symbols.shape, ports.link.radio.symbol_width)
    return repeated.flatten(-2)[..., : ports.power.shape[1]]


def select_ports(
    link: RadioLink,
    values: Float[Tensor, "device slot"],
    round_: Round,
    weights: Float[Tensor, " device"] | None = None,
) -> Ports:
    """Draw the channel, and let the link's rule pick a port for each device and symbol.

    It is the first step of a scheme, and costs nothing. Until `receive` has ended the transmission, the same
    round gives the same channel again. The example of `receive` shows all steps.

    Args:
        link: The scheme, whose settings give the channel and the port rule.
        values: [device, slot], what the devices will send, with a row for each of `round_.devices`.
        round_: The one that `aggregate` was given.
        weights: [device], which matter only to a server with an array or a surface. Without them it aims at
            all devices alike, which suits `peak_scaling`. With them it favours those whose weighted values
            are larger, which suits `tight_scaling` and `average_scaling`.
    """
    values = as_reported(values, round_)
    low, high = values.aminmax()
    sizes = None
    if weights is not None and arrays.has_beam_metrics(link):
        sizes = weights.double().abs() * values.norm(dim=1)
    return select_for_values(link, round_, values.shape[1], high.maximum(-low), sizes)


def select_for_values(
    link: RadioLink,
    round_: Round,
    size: int,
    peak: Tensor,
    sizes: Tensor | None,
    *,
    keeps_total_power: bool = False,
) -> Ports:
    """As `select_ports`, from no more than it needs to know of the values. The flag is the finder's."""
    aims = on_host(sizes) if sizes is not None and arrays.has_beam_metrics(link) else None
    ports = _select(
        link, round_, link.radio.analog_slots(size), peak, aims, keeps_total_power=keeps_total_power
    )
    if link.radio.packing == 1:
        return ports
    by_slot = {name: getattr(ports, name) for name in ("power", "mismatch", "noise_gain", "_total_power")}
    for_both_parts = {
        name: gains.repeat_interleave(2, -1)[..., :size].contiguous()
        for name, gains in by_slot.items()
        if gains is not None
    }
    return replace(ports, **for_both_parts)


def select_for_slots(
    link: RadioLink, round_: Round, slots: int, peak: Float[Tensor, ""], sizes: np.ndarray | None = None
) -> Ports:
    """As `select_ports`, for a scheme that does not send one value in each subcarrier-symbol.

    Args:
        link: As for `select_ports`.
        round_: Likewise.
        slots: The subcarrier-symbols in which each device sends.
        peak: β, the largest magnitude among the values, for port rules that go by it.
        sizes: [device], the amplitudes with which the devices should arrive, for an array's beam.

    Example:
        >>> import torch
        >>> from airfed import extend, testing
        >>> class Turns(extend.RadioLink):  # Each value takes four slots, and always arrives.
        ...     usage = extend.Usage("time-division")
        ...
        ...     def slots_for(self, parameters):
        ...         return 4 * parameters
        ...
        ...     def aggregate(self, updates, weights, round_):
        ...         slots = self.slots_for(updates.shape[1])
        ...         ports = extend.select_for_slots(self, round_, slots, updates.abs().max())
        ...         round_.record(mean_gain=ports.power.mean())
        ...         round_.charge(extend.airtime_cost(self.radio, slots, len(updates)))
        ...         return weights @ updates
        >>> testing.check_link(Turns(max_power="0 dBm"))
    """
    return _select(link, round_, slots, peak, sizes, keeps_total_power=False)


def _select(
    link: RadioLink,
    round_: Round,
    slots: int,
    peak: Tensor,
    sizes: np.ndarray | None,
    *,
    keeps_total_power: bool,
) -> Ports:
    require_sent(link, round_)
    link = fitted(link, round_)
    radio = link.radio
    peak = peak.detach().double()
    others = other_receivers(round_)
    finder = port_finder(radio, round_, slots, peak, HOST if others else backend_for(peak.device), sizes)
    if others:
        seed = round_.streams.seed
        radios = [for_receiver(link, position, seed).radio for position, _ in others]
        neighbours = [radio.finder(sent, slots) for radio, (_, sent) in zip(radios, others, strict=True)]
        finder = replace(finder, neighbours=tuple(neighbours), keeps_phase=True)
    if keeps_total_power:
        finder = replace(finder, keeps_total_power=True)
    found = finder.select(slots, round_.threads)
    keep_choice(radio, round_, found)
    if arrays.has_beam_metrics(link):
        weights, _ = arrays.aim_for(link, round_.devices, sizes)
        direct_gains = radio.direct_gains(round_.devices, round_.streams.seed)
        round_.record(**arrays.beam_metrics(link, found, direct_gains, weights))
    gains = np.ones(len(round_.devices)) if found.path_gains is None else found.path_gains
    place = functools.partial(upload, device=peak.device)
    return Ports(
        link,
        round_,
        peak,
        power=place(found.power),
        path_gain=place(gains),
        mismatch=None if found.mismatch is None else place(found.mismatch),
        robust_share=place(found.robust).double().mean(),
        silenced_share=place(found.silenced).double().mean(),
        noise_gain=None if found.noise_gain is None else place(found.noise_gain),
        _crosstalk=Crosstalk(finder, found) if others else None,
        _total_power=None if found.total_power is None else place(found.total_power),
    )


def port_finder(
    radio: Radio,
    round_: Round,
    slots: int,
    peak: float | Tensor = 1.0,
    backend: Backend = HOST,
    sizes: np.ndarray | None = None,
) -> PortFinder:
    """Return the radio's finder for the round's next transmission, with what the port rule remembers."""
    memory = radio.first_memory
    if memory is not None:
        memory, _ = rows_before(round_, _RULES_MEMORY, memory)
    return radio.finder(round_.transmission, slots, peak, backend, sizes, memory)


def keep_choice(radio: Radio, round_: Round, found: Selection) -> None:
    """Keep the port rule's memory, and count the switches where a port lasts for more than a symbol."""
    if found.memory is not None:
        round_.state.table(_RULES_MEMORY).write(round_.devices, found.memory)
    ports_last = (
        found.memory is not None or radio.timeline.sounding or isinstance(radio.settings.channel, Waves)
    )
    # A turn has ports for its full length, although its device may be done long before.
    if not ports_last or radio.usage.is_orthogonal:
        return
    ports = on_host(found.ports)
    last, is_first = rows_before(round_, _LAST_PORTS, _NO_PORT)
    if is_first:
        before = np.vstack([last, ports[:-1]])
        count(round_, "port_switches", int(np.count_nonzero((ports != before) & (before != _NO_PORT))))
    round_.state.table(_LAST_PORTS).write(round_.devices, ports[-1])
