"""How `ofdma` shares out its band, and sets its devices' powers and clocks."""

import copy
from typing import Literal, Protocol

from airfed.core.component import Component
from airfed.core.errors import InputError, SettingError
from airfed.core.kinds import Kinds
from airfed.core.units import FrequencyOrZero, PowerOrZero, TimePrice, typed
from airfed.plugins.building import WithMethod
from airfed.plugins.plugin import Plugin
from airfed.radio.demand import UplinkDemand, UplinkPlan
from airfed.radio.least_energy import for_least_energy
from airfed.radio.shortest_round import for_shortest_round


class BandAllocator(Protocol):
    def allocate(self, demand: UplinkDemand) -> UplinkPlan: ...


class ShortestRound(Component):
    """The bands with which all packets are through soonest, at full power and at the highest clocks.

    Under a deadline, it serves as many devices as can meet it.
    """

    kind: Literal["shortest-round"] = "shortest-round"

    def allocate(self, demand: UplinkDemand) -> UplinkPlan:
        return for_shortest_round(demand)


class EqualBands(Component):
    """Each device gets the same share of the band, and sends at full power."""

    kind: Literal["equal"] = "equal"

    def allocate(self, demand: UplinkDemand) -> UplinkPlan:
        return demand.plan(demand.bandwidth / len(demand.gains))


class LeastEnergy(Component):
    """The clocks and powers with the least energy + λ × time, after FEDL (arXiv 1910.13067).

    All devices compute, and then each takes a turn on the whole band. Under a deadline, λ rises until the
    round fits. Where that takes less energy, or turns cannot fit, they send side by side instead, and each
    slows its clock and lowers its power to end at the deadline.
    """

    kind: Literal["least-energy"] = "least-energy"
    time_price: TimePrice = typed("1 J/s")
    """λ, the joules that a second is worth. The default is our assumption."""
    min_clock: FrequencyOrZero = typed("0 Hz")
    """The lowest clock to which a processor can be slowed."""
    min_power: PowerOrZero = typed("0 W")
    """The lowest transmit power."""

    def check(self, slowest_clock: float, max_power: float) -> None:
        for key, highest in (("min_clock", slowest_clock), ("min_power", max_power)):
            if getattr(self, key) > highest:
                raise SettingError(
                    f"link.allocation.{key}", f"lies above a device's highest, {highest:.4g}. Lower it."
                )

    def allocate(self, demand: UplinkDemand) -> UplinkPlan:
        return for_least_energy(demand, self.time_price, self.min_clock, self.min_power)


class UserBandAllocator(Plugin):
    def allocate(self, demand: UplinkDemand) -> UplinkPlan:
        given = self.target.allocate(copy.deepcopy(demand))
        try:
            if isinstance(given, UplinkPlan):
                return demand.plan(given.bandwidths, given.powers, given.clocks, in_turns=given.in_turns)
            return demand.plan(given)
        except InputError as error:
            raise SettingError("link.allocation", f'= "{self.kind}" passes a limit. {error}') from error


BAND_ALLOCATORS = Kinds(
    "band allocation",
    ShortestRound,
    EqualBands,
    LeastEnergy,
    plugin=WithMethod("allocate", 1, UserBandAllocator),
)
