"""The settings that every link over a fading channel shares."""

import math
from typing import Annotated, Literal

from pydantic import Field

from airfed.core.component import Component, Count, NonNegative, Number
from airfed.core.errors import SettingError
from airfed.core.units import Frequency, Power, PowerOrZero, typed
from airfed.links.base import Plan
from airfed.radio.channels import CHANNELS, Channel
from airfed.radio.fading import MAX_PORTS, ReferencePort
from airfed.radio.measured import Measured
from airfed.radio.path_loss import PathLoss
from airfed.radio.port_rules import PORT_RULES, Hybrid, PortRule, Strongest
from airfed.training.task import Task

MAX_GAINS_IN_A_SYMBOL = 2**24
BUDGET_SLACK = 2
"""The factor on a round's budget from which a run gets a note. It is our assumption."""
OVER_BUDGET = (
    "In some rounds a device spent more than twice the energy that link.max_power allows. Unless the scheme "
    "keeps that limit on average, it is not fair to compare it at an equal limit. See the metric energy_j."
)

Threshold = Annotated[Number, Field(ge=1e-9, le=100)]
Rule = Annotated[PortRule, PORT_RULES]


class RadioLink(Component):
    """OFDM from devices with fluid antennas. A scheme adds its `aggregate`, and any settings of its own."""

    kind: str = ""
    max_power: Power
    """Limit P on one device's OFDM symbol, summed over subcarriers; FAir-FL, eq. (8)."""
    noise_power: PowerOrZero = typed("-50 dBm")
    """Noise power N0 on one subcarrier; eq. (9)."""
    subcarriers: Annotated[Count, Field(le=8_192)] = 64
    """F, the parameters that one symbol carries."""
    subcarrier_spacing: Frequency = typed("15 kHz")
    """The inverse of a symbol's duration. The default is our assumption."""
    threshold: Threshold = 0.003
    """Smallest magnitude |h| (not power) worth inverting; eq. (16). The default is our assumption."""
    channel: Annotated[Channel, CHANNELS] = ReferencePort()
    """The fading on each device's ports."""
    port_rule: Rule = Hybrid()
    """How a device picks its port for each symbol."""
    coherence: Literal["symbol", "round"] = "symbol"
    """How long one draw of the channel lasts."""
    knowledge: Annotated[NonNegative, Field(le=1)] = 1.0
    """r, the correlation between the scattering that a device knows and the one that its signal meets."""
    path_loss: PathLoss | None = None

    def check(self, devices: int) -> None:
        """Refuse what does not fit this many devices."""
        ports = getattr(self.channel, "ports", None)
        if not (isinstance(ports, int) and 1 <= ports <= MAX_PORTS):
            raise SettingError(
                "link.channel", f"needs `ports`, a whole number up to the limit of {MAX_PORTS:,}."
            )
        gains = devices * ports * self.subcarriers
        if gains > MAX_GAINS_IN_A_SYMBOL:
            raise SettingError(
                "link.channel.ports",
                f"= {ports} with {devices:,} devices and {self.subcarriers} subcarriers makes "
                f"{gains:,} gains a symbol, past the limit of {MAX_GAINS_IN_A_SYMBOL:,}. Lower one of them.",
            )
        if self.path_loss:
            self.path_loss.check(devices)
        if isinstance(self.channel, Measured):
            self.channel.check(devices, self.subcarriers)

    def plan(self, task: Task) -> Plan:
        self.check(len(task.samples))
        return Plan(self)  # type: ignore[arg-type]


def round_budget(link: RadioLink, slots: int) -> float:
    """Return the energy [J] that one device may spend on so many slots."""
    return link.max_power * math.ceil(slots / link.subcarriers) / link.subcarrier_spacing


class Rival(RadioLink):
    """A scheme from a paper without fluid antennas. FAir-FL's rules are made for its own power scaling."""

    threshold: Threshold = 0.3
    port_rule: Rule = Strongest()
