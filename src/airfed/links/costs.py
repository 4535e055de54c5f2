"""What a round costs in time and energy, by cause, and the metrics that follow from it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from airfed.kernels.arrays import is_tensor, on_host

if TYPE_CHECKING:
    from airfed.radio.radio import Radio

TOTALS = ("peak_power_w", "energy_j", "channel_uses", "time_s", "pilot_uses")
"""The metrics that follow from costs."""
_SUMS = ("energy_j", "channel_uses", "pilot_uses")


class Cost(NamedTuple):
    """The time and the energy of one activity, for `Round.charge`. What is None is not modelled.

    Example:
        >>> import numpy as np
        >>> from airfed.extend import Cost
        >>> Cost("compute", seconds=np.array([0.2, 0.5]), energy=np.array([0.1, 0.3])).duration
        0.5
    """

    cause: str
    """What it is for: "uplink", "downlink", "compute", "flight", or a word of your own."""
    seconds: Any = None
    """Its length: one number, or an array [device] for devices that work side by side."""
    energy: Any = None
    """[device], a NumPy array or a tensor: what each device spends, in joules."""
    shared_energy: float | None = None
    """The joules that belong to no single device, such as the server's."""
    channel_uses: float | None = None
    """The subcarrier-symbols that it takes, with those of the pilots."""
    pilot_uses: float | None = None
    """The pilots' part of the channel uses."""
    peak_power: Any = None
    """The largest power of any device's symbol, in watts."""
    devices: Any = None
    """[device], the ids. By default, those of the round that is charged."""
    start: float | None = None
    """When it began, in seconds into the round. `Round.charge` sets it."""
    radio: Radio | None = None
    """The radio that carried it, if one did. The steps of a scheme set it."""
    active: Any = None
    """The seconds for which each device's radio is on: one number, or [device]. With a `radio`, the round is
    charged `link.circuit_power` for them."""

    @property
    def duration(self) -> float:
        """The seconds until the slowest device is done."""
        if self.seconds is None or isinstance(self.seconds, float):
            return self.seconds or 0.0
        seconds = on_host(self.seconds)
        return float(seconds.max()) if seconds.size else 0.0


def placed(cost: Cost, start: float, devices: np.ndarray) -> Cost:
    """Return the cost at a time, and with these devices unless it names its own."""
    *amounts, own, _, radio, active = cost
    devices = devices if own is None else np.asarray(own)
    energy = cost.energy
    if energy is not None and getattr(energy, "shape", None) != devices.shape:
        raise ValueError(
            f"A cost's energy must be an array with the joules for each of the {len(devices)} devices. Those "
            "of no single device are its shared_energy."
        )
    if cost.seconds is not None and (isinstance(cost.seconds, str) or not cost.duration >= 0):
        raise ValueError(
            f"A cost's seconds must be plain numbers that are not negative, unlike {cost.seconds!r}."
        )
    joules = energy.tolist() if isinstance(energy, np.ndarray) else []
    if min(joules, default=0) < 0 or (cost.shared_energy or 0) < 0:
        raise ValueError(f'The cost "{cost.cause}" has a negative energy.')
    return Cost._make((*amounts, devices, start, radio, active))


def airtime_cost(radio: Radio, slots: int, devices: int, energy: Any = None, peak_power: Any = None) -> Cost:
    """Return the cost of one transmission with its pilots, for a scheme that does not call `receive`.

    The example of `select_for_slots` shows it.

    Args:
        radio: The scheme's `radio`. Its `usage` says whether the devices send at once or in turns.
        slots: The subcarrier-symbols in which each device sends.
        devices: How many send.
        energy: [device], what each radiates, in joules.
        peak_power: The largest power of any symbol, in watts.
    """
    seconds, channel_uses, pilot_uses = radio.airtime(slots, devices)
    own = seconds / max(devices, 1) if radio.usage.access == "time-division" else seconds
    return Cost(
        "uplink", seconds, energy, None, channel_uses, pilot_uses, peak_power, radio=radio, active=own
    )


def totals(costs: Sequence[Cost]) -> dict[str, Any]:
    """Return the metrics of some charged costs. They stay tensors where the costs hold any."""
    sums: dict[str, Any] = {}
    peaks, starts, ends = [], [], []
    for cost in costs:
        for name, amount in zip(_SUMS, (joules_of(cost), cost.channel_uses, cost.pilot_uses), strict=True):
            if amount is not None:
                sums[name] = sums[name] + amount if name in sums else amount
        if cost.peak_power is not None:
            peaks.append(cost.peak_power)
        if cost.seconds is not None:
            starts.append(cost.start or 0)
            ends.append(starts[-1] + cost.duration)
    if ends:
        sums["time_s"] = max(ends) - min(starts)
    return {"peak_power_w": _largest(peaks), **sums} if peaks else sums


def joules_of(cost: Cost) -> Any:
    """Return the energy of all its devices and the shared one, or None where neither is modelled."""
    if cost.energy is None:
        return cost.shared_energy
    own = cost.energy.sum() if is_tensor(cost.energy) else sum(cost.energy.tolist())
    return own + cost.shared_energy if cost.shared_energy else own


def _largest(values: list[Any]) -> Any:
    """Python's `max` would read the tensors, and make a GPU wait."""
    first, *others = sorted(values, key=is_tensor, reverse=True)
    return functools.reduce(type(first).clamp_min, others, first) if is_tensor(first) else max(values)
