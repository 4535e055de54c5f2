"""Holding every link to what the loop, the store and the report rely on, and to its full costs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from airfed.kernels.arrays import detached_like, is_tensor, on_host
from airfed.links.accounts import ENERGY_PARTS, SERVER_ENERGY, TIME_PARTS
from airfed.links.costs import TOTALS, Cost, airtime_cost
from airfed.links.delivery import Delivery, DeviceMetrics, as_number
from airfed.links.sparsifiers import OWN_MASKS_DO_NOT_ADD_UP
from airfed.links.state import DeviceTable

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.links.round import Round
    from airfed.radio.radio import Radio

BUDGET_SLACK = 2
"""The factor on a round's budget from which a run gets a note. It is our assumption."""
OVER_BUDGET = (
    "In some rounds a device spent more than twice the energy that link.max_power allows, which no built-in "
    "scheme does. Compare this one by the metric energy_j, and not at an equal limit."
)
_UNDERSTATED = (
    "The link's metrics state less {} than its transmissions took, so the run counts those instead. For "
    "transmissions at the same time, give round_.send a `start`."
)

_RESERVED = {"round", "seconds", "train_loss", "test_accuracy", "test_loss", "loss", "loss_gap"}
_RESERVED |= {"run", "series", "seed", "status", "max_power_w", *TIME_PARTS, *ENERGY_PARTS, SERVER_ENERGY}
_RESERVED |= {"rounds_to_target", "time_to_target_s", "energy_to_target_j", "battery_to_target_wh"}
_ONE_NUMBER = {*TOTALS, "snr_db", "aggregation_error", "arrivals"}
"""Metrics that the report adds up or plots."""
TAKEN_NAMES = {*_RESERVED, *_ONE_NUMBER, "test_error", "case"}


@dataclass(frozen=True)
class Checked:
    """It stands directly around each link that is sent over."""

    link: Any
    radio: Radio | None
    slots_for: Callable[[int], int] | None = None
    """As in `Traits`."""

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        if not updates.numel():
            return self._silence(updates, round_)
        has_own_masks = round_.mask is not None and round_.mask.ndim == 2
        if has_own_masks and self.radio and not self.radio.usage.is_orthogonal:
            raise ValueError(f"link.sparsify {OWN_MASKS_DO_NOT_ADD_UP}")

        given = self.link.aggregate(updates, weights, round_)
        if not isinstance(given, Delivery):
            given = Delivery(given, np.ones(len(updates), bool))
        update, arrived, rows = _checked_arrays(given, updates)
        metrics = {}
        for name, value in DeviceMetrics.of(given.metrics).unread.items():
            metrics[str(name)] = checked_metric(str(name), value)
        stated = {name: as_number(metrics.pop(name)) for name in TOTALS if name in metrics}
        self._charge_the_rest(given, stated, updates, round_)

        # A link's memory is NumPy's, on any device.
        memory = {
            name: value if isinstance(value, DeviceTable) else on_host(value)
            for name, value in given.memory.items()
        }
        notes = (given.notes,) if isinstance(given.notes, str) else tuple(map(str, given.notes))
        return Delivery(update, arrived, metrics, memory, notes, rows)

    def _silence(self, updates: Tensor, round_: Round) -> Delivery:
        """With nothing to send, the band is held all the same, so a channel in time moves on."""
        if self.radio:
            slots = self.radio.slots_for(max(1, updates.shape[1]))
            round_.charge(airtime_cost(self.radio, slots, 1, np.zeros(len(updates)), peak_power=0.0))
        nobody = np.zeros(len(updates), bool)
        return Delivery(updates.new_zeros(updates.shape[1]), nobody, memory=round_.memory, rows=updates[:0])

    def _charge_the_rest(
        self, given: Delivery, stated: dict[str, float], updates: Tensor, round_: Round
    ) -> None:
        """A link costs what it has charged, or else what its metrics state if that is more."""
        charged = set(map(id, round_.costs))
        for cost in given.costs:
            # It was made in a round of the link's own making.
            if id(cost) not in charged:
                round_.charge(cost)
        if self.radio and not any(cost.radio or cost.channel_uses for cost in round_.costs):
            # A scheme with physics of its own holds the band too.
            assert self.slots_for
            airtime = airtime_cost(self.radio, self.slots_for(updates.shape[1]), len(updates))
            fields = {"time_s": "seconds", "channel_uses": "channel_uses", "pilot_uses": "pilot_uses"}
            unstated: dict[str, Any] = {fields[name]: None for name in stated.keys() & fields}
            round_.charge(airtime._replace(**unstated))
        if stated:
            round_.charge(self._excess(stated, round_))
            round_.note(OVER_BUDGET, when=self._is_over_budget(stated, updates))

    def _excess(self, stated: Mapping[str, float], round_: Round) -> Cost:
        charged = DeviceMetrics({}, round_.costs)
        excess = dict(stated)
        for name in stated.keys() & charged.keys() - {"peak_power_w"}:
            is_equal = math.isclose(stated[name], charged[name], rel_tol=1e-6)
            excess[name] = 0 if is_equal else max(0, stated[name] - charged[name])
            round_.note(_UNDERSTATED.format(name), when=not is_equal and stated[name] < charged[name])
        return Cost(
            "uplink",
            seconds=excess.get("time_s"),
            shared_energy=excess.get("energy_j"),
            channel_uses=excess.get("channel_uses"),
            pilot_uses=excess.get("pilot_uses"),
            peak_power=excess.get("peak_power_w"),
            radio=self.radio,
        )

    def _is_over_budget(self, stated: Mapping[str, float], updates: Tensor) -> bool:
        if not self.radio:
            return False
        devices, parameters = updates.shape
        # A scheme may take more symbols than one pass over the parameters does.
        data_uses = stated.get("channel_uses", 0) - stated.get("pilot_uses", 0)
        budget = devices * self.radio.budget(max(self.radio.analog_slots(parameters), data_uses))
        return stated.get("energy_j", 0) > BUDGET_SLACK * budget


def _checked_arrays(given: Delivery, updates: Tensor) -> tuple[Tensor, np.ndarray, Tensor | None]:
    update = detached_like(given.update, updates)
    arrived = on_host(given.arrived)
    if update.shape != updates.shape[1:] or arrived.shape != updates.shape[:1] or arrived.dtype != bool:
        raise ValueError(
            f"A link must return an update of shape {tuple(updates.shape[1:])}, and a boolean for each of "
            f"the {len(updates)} devices as `arrived`. These have the shapes {tuple(update.shape)} and "
            f"{arrived.shape}."
        )
    if given.rows is None:
        return update, arrived, None
    rows = detached_like(given.rows, updates)
    if rows.shape != (np.count_nonzero(arrived), *update.shape):
        raise ValueError(
            f"A delivery's rows must be those of the {np.count_nonzero(arrived)} devices that arrived, with "
            f"{len(update)} values each. They have the shape {tuple(rows.shape)}."
        )
    return update, arrived, rows


def checked_metric(name: str, value: Any) -> Any:
    """Return a value that the store can write. A tensor of one real number stays unread."""
    if name in _RESERVED:
        raise ValueError(f"A link's metrics cannot be named {name}.")
    if type(value) in (int, float) or (is_tensor(value) and not value.ndim and not value.is_complex()):
        return value
    if type(value) is list and name not in _ONE_NUMBER and all(type(one) in (int, float) for one in value):
        return value.copy()
    plain = on_host(value).tolist()
    if not _is_storable(plain):
        raise ValueError(f"The metric {name} must be a real number, a text or a list of them: {value!r}.")
    if name in _ONE_NUMBER and not isinstance(plain, int | float):
        raise ValueError(f"The metric {name} must be one number for all devices.")
    return plain


def _is_storable(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str | int) and _is_storable(entry) for key, entry in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_storable, value))
    return value is None or isinstance(value, str | int | float)
