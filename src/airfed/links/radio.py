"""The settings that every link over a fading channel shares."""

import math
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from jaxtyping import Float, Int
from pydantic import Field, TypeAdapter, ValidationInfo, field_validator, model_validator

from airfed.core.component import OFF_AT_ONE, OFF_AT_ZERO, OR_NONE, Count, NonNegative, Number, OffIf
from airfed.core.errors import SettingError
from airfed.core.units import AngleSpread, Delay, Duration, Frequency, Power, PowerOrZero, to_decibels, typed
from airfed.links import arrays
from airfed.links.base import Plan
from airfed.links.beam_scheduling import ByBeam
from airfed.links.scheduling import SCHEDULERS, Best, Counted, Within
from airfed.links.settings import LinkSettings
from airfed.links.sparsifiers import OWN_MASKS_DO_NOT_ADD_UP, RandomMask, TopK
from airfed.plugins.blame import blaming
from airfed.radio.beamforming.settings import Array, Surface
from airfed.radio.channels import CHANNELS, Channel
from airfed.radio.fading import MAX_PORTS, Jakes
from airfed.radio.knowledge import ChannelEstimator
from airfed.radio.measured import Measured
from airfed.radio.path_loss import CARRIER, PathLoss
from airfed.radio.port_rules import PORT_RULES, FewestTruncated, PortRule, Random, Strongest
from airfed.radio.synchronisation import CYCLIC_PREFIX
from airfed.radio.timeline import Sounding, Timeline
from airfed.radio.waves import Waves
from airfed.training.task import Task

MAX_GAINS_IN_A_SYMBOL = 2**24
BUDGET_SLACK = 2
"""The factor on a round's budget from which a run gets a note. It is our assumption."""
OVER_BUDGET = (
    "In some rounds a device spent more than twice the energy that link.max_power allows, which no built-in "
    "scheme does. Compare this one by the metric energy_j, and not at an equal limit."
)
_THERMAL_DBM_PER_HZ = -174
_NOISE_FIGURE_DB = 7
_FASTEST_FADING = 0.1
"""The Doppler shift over the spacing, at which the subcarriers leak -18 dB into each other."""
_FADES_ANEW = (
    'since this channel fades anew in each symbol. Use the channel "waves", or link.coherence = "round".'
)

Threshold = Annotated[Number, Field(ge=1e-9, le=100)]
Rule = Annotated[PortRule, PORT_RULES]


class RadioLink(LinkSettings):
    """The radio that every scheme shares: OFDM from devices with fluid antennas to one server.

    A scheme of your own is a subclass with a method `aggregate(updates, weights, round_)`, which returns a
    `Delivery`. It inherits the radio's settings, and its own fields become settings too. The arguments of
    every scheme's `aggregate` are those of `Ideal.aggregate`.

    Example:
        >>> from airfed import extend, testing
        >>> class Clipped(extend.RadioLink):
        ...     limit: float = 0.01
        ...
        ...     def aggregate(self, updates, weights, round_):
        ...         clipped = updates.clamp(-self.limit, self.limit)
        ...         ports = extend.select_ports(self, clipped, round_)
        ...         sent = extend.superpose(ports, clipped, weights)
        ...         return extend.receive(sent, extend.peak_scaling(sent))
        >>> link = Clipped(max_power="0 dBm", limit=0.02)
        >>> link.max_power  # In watts.
        0.001
        >>> testing.check_link(link)
    """

    kind: str = ""
    """The name by which an experiment chooses the scheme."""
    max_power: Power
    """The limit P on the power of one device's OFDM symbol, summed over its subcarriers. Some schemes keep it
    in every symbol, and some only on average.
    """
    noise_power: PowerOrZero = typed("-50 dBm")
    """The power N0 of the server's noise on one subcarrier; "0 W" turns the noise off. The default is the
    FAir-FL paper's value. Where the path loss follows from distances, positions or areas, it is thermal
    noise with a noise figure of 7 dB instead, which is our assumption.
    """
    subcarriers: Annotated[Count, Field(le=8_192)] = 64
    """The number F of subcarriers in an OFDM symbol. The default is the FAir-FL paper's value."""
    subcarrier_spacing: Frequency = typed("15 kHz")
    """The distance between subcarriers, which is one over a symbol's duration. The default is our assumption.
    """
    carrier: Frequency = typed(CARRIER)
    """The carrier frequency, from which the default of `path_loss.reference_gain` follows. The default is our
    assumption.
    """
    threshold: Threshold = 0.3
    """A device stays silent on a subcarrier whose gain, before path loss, has a magnitude (not a power) below
    this threshold τ. The default is our assumption. It truncates 8.6% of Rayleigh gains.
    """
    channel: Annotated[Channel, CHANNELS] = Jakes()
    """The fading on each device's ports, and how many ports there are."""
    port_rule: Rule = FewestTruncated()
    """How a device picks the port on which it sends."""
    coherence: Literal["symbol", "round", "run"] = "symbol"
    """How long one draw of the channel lasts: one symbol, one round or the whole run."""
    knowledge: Annotated[NonNegative, Field(le=1), OFF_AT_ONE] = 1.0
    """How well a device knows its fading: the correlation r between the scattering that it believes in and
    the one that its signal meets. One is perfect knowledge, and zero is none. It inverts the mean of the gain
    given what it knows, which has r² of the power.
    """
    path_loss: PathLoss | None = None
    """Each device's mean power gain to the server, given directly or by its distance or position. Without it,
    all have a mean gain of one. It multiplies the path gains of a channel file.
    """
    round_time: Annotated[Duration | None, OR_NONE] = None
    """The time from the start of one round to the start of the next, which the metric `time_s` then gives.
    A channel in time moves on meanwhile. Without it, each round begins when the last one leaves the air.
    """
    sounding: Annotated[Sounding | None, OR_NONE] = None
    """The pilots by which the devices learn their ports, at a cost in airtime. Without it, they know every
    port at every symbol free of cost.
    """
    phase_error: Annotated[AngleSpread, OFF_AT_ZERO] = typed("0 deg")
    """Each device's signal arrives turned by a Gaussian phase with this standard deviation σ."""
    phase_coherence: Literal["symbol", "round"] = "symbol"
    """How long one draw of the phase error lasts: one symbol or one round."""
    timing_error: Annotated[Delay, OFF_AT_ZERO] = typed("0 ns")
    """In each round, each device is late by a time that is uniform between zero and this. It must lie within
    the cyclic prefix, which we assume to be 7% of a symbol.
    """
    packing: Literal["real", "complex"] = "real"
    """How many parameters a subcarrier carries: one as its real part ("real"), or two as its real and
    imaginary parts ("complex"). The schemes digital and non-coherent refuse "complex".
    """
    senders: Literal["own", "actual", "expected"] = "expected"
    """How the server makes up for devices that were truncated. It divides all parameters by the round's mean
    share of senders ("expected"), so that all schemes know the same. Or it divides each by the share that
    sent it ("actual"), or as the scheme's source does ("own").
    """
    peak_limit: Annotated[Power | None, OR_NONE] = None
    """The most power that a device's amplifier gives to one symbol. A symbol that needs more is scaled down
    to it, unknown to the server.
    """
    server: Array = Array()
    """The server's antennas, and how it combines what they receive."""
    surface: Annotated[Surface, OffIf(lambda surface: not surface.elements)] = Surface()
    """A reflecting surface (RIS) between the devices and the server."""

    @field_validator("path_loss")
    @classmethod
    def _tell_carrier(cls, path_loss: PathLoss | None, info: ValidationInfo) -> PathLoss | None:
        # A carrier that was refused is missing.
        carrier = info.data.get("carrier")
        return path_loss.at_carrier(carrier) if isinstance(path_loss, PathLoss) and carrier else path_loss

    @field_validator("channel")
    @classmethod
    def _tell_subcarriers(cls, channel: Channel, info: ValidationInfo) -> Channel:
        subcarriers = info.data.get("subcarriers")
        return channel.cut(subcarriers) if isinstance(channel, Measured) and subcarriers else channel

    @model_validator(mode="after")
    def _default_to_thermal_noise(self) -> Self:
        """The paper's noise suits a mean gain of one. It would drown a signal that has travelled 100 m."""
        if self.path_loss and not self.path_loss.gains and "noise_power" not in self.model_fields_set:
            dbm = _THERMAL_DBM_PER_HZ + _NOISE_FIGURE_DB + to_decibels(self.subcarrier_spacing)
            # The settings are frozen.
            vars(self)["noise_power"] = TypeAdapter(PowerOrZero).validate_python(f"{dbm:.1f} dBm")
        return self

    @model_validator(mode="after")
    def _check_radio(self) -> Self:
        fastest = _FASTEST_FADING * self.subcarrier_spacing
        if isinstance(self.channel, Waves) and self.channel.doppler > fastest:
            raise SettingError(
                "channel.doppler",
                f"passes {fastest:g} Hz, a tenth of subcarrier_spacing. The subcarriers would disturb each "
                "other, which is not modelled. Lower it, or raise the spacing.",
            )
        prefix = CYCLIC_PREFIX / self.subcarrier_spacing
        if self.timing_error > prefix:
            raise SettingError(
                "timing_error",
                f"passes the cyclic prefix of {prefix * 1e6:.3g} us. Overlapping symbols are not modelled.",
            )
        if self.sounding and self.knowledge < 1:
            raise SettingError(
                "knowledge",
                "follows from the pilots where there is sounding. Set sounding.pilot_snr instead.",
            )
        if isinstance(self.sparsify, TopK) and not isinstance(self, InTurns):
            raise SettingError("sparsify", f'= "top-k" {OWN_MASKS_DO_NOT_ADD_UP}')
        arrays.check_settings(self)
        return self

    @model_validator(mode="after")
    def _check_scheduler(self) -> Self:
        if isinstance(self.scheduling, Within) and (not self.path_loss or self.path_loss.gains):
            raise SettingError("scheduling", '= "within" needs link.path_loss.distances, positions or areas.')
        return self

    def check(self, devices: int) -> None:
        """Refuse settings that do not fit this many devices. A run calls it before it starts.

        Args:
            devices: How many devices the experiment has.

        Example:
            >>> from airfed.extend import OverTheAir
            >>> OverTheAir(max_power="0 dBm", scheduling={"kind": "random", "count": 5}).check(3)
            Traceback (most recent call last):
            airfed.core.errors.SettingError: ...5 is more than the 3 devices.
        """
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
            threshold = 0 if isinstance(self, NoInversion) else self.threshold
            self.channel.check(devices, self.subcarriers, threshold)
        if isinstance(self.channel, Waves):
            self.channel.check(devices, self.subcarriers)
        if self.sounding and not fading_lasts(self):
            raise SettingError("link.sounding", f"cannot tell of later symbols, {_FADES_ANEW}")
        with blaming("link.channel"):
            cannot_stay = self.coherence == "run" and self.channel.follows_time(self.subcarriers)
        if cannot_stay:
            raise SettingError(
                "link.coherence",
                '= "run" is for channels without time. Waves stay at a Doppler shift of 0 Hz.',
            )
        arrays.check_size(self, devices)
        _check_scheduling(self, devices)

    def plan(self, task: Task) -> Plan:
        """Check the link against a learning job, and return it with the notes for the user. A run calls it.

        Args:
            task: What is known before training, such as each device's samples and the model's size.

        Example:
            >>> from airfed.extend import Digital
            >>> from airfed.training.task import Task
            >>> task = Task(samples=(50, 50), processed=(50, 50), features=10, parameters=11, rounds=5)
            >>> Digital(max_power="0 dBm").plan(task).notes
            ()
        """
        devices = len(task.samples)
        self.check(devices)
        notes = arrays.notes_on_effort(self, devices, slots_in_a_round(self, task.parameters))
        return Plan(for_devices(self, devices), notes=notes)  # type: ignore[arg-type]

    def identity(self) -> dict[str, Any]:
        """Return the settings that can change a result. The carrier counts only where a path loss follows it.

        Example:
            >>> from airfed.extend import OverTheAir
            >>> "carrier" in OverTheAir(max_power="0 dBm", path_loss={"distances": ["50 m"]}).identity()
            True
        """
        identity = super().identity()
        if not (self.path_loss and self.path_loss.follows_carrier):
            del identity["carrier"]
        return identity

    def _slots_for(self, parameters: int) -> int:
        """Return the subcarrier-symbols that a device needs for so many parameters."""
        return analog_uses(self, parameters)


class NoInversion(RadioLink):
    """A scheme whose devices do not invert their channel, so that their signals never add up in phase."""

    port_rule: Rule = Strongest()
    """How a device picks the port on which it sends. This scheme truncates nothing, so it heeds `threshold`
    only through a rule that does.
    """

    @model_validator(mode="after")
    def _check_packing(self) -> Self:
        if packed(self) > 1:
            reason = (
                "uses both parts of a subcarrier already" if isinstance(self, InTurns) else "has no phase"
            )
            raise SettingError(
                "packing", f'= "complex" is for coherent analog schemes. "{self.kind}" {reason}.'
            )
        return self

    @model_validator(mode="after")
    def _check_one_antenna(self) -> Self:
        reason = f'sets a beam for signals that add up in phase. Those of "{self.kind}" do not.'
        if self.surface.elements:
            raise SettingError("surface", reason)
        if arrays.has_array(self):
            raise SettingError("server", reason)
        if isinstance(self.scheduling, ByBeam):
            raise SettingError("scheduling", reason)
        return self


class InTurns(NoInversion):
    """A scheme whose devices send one after another."""


def packed(link: RadioLink) -> int:
    """Return the parameters on one subcarrier."""
    return 2 if link.packing == "complex" else 1


def analog_uses(link: RadioLink, parameters: int) -> int:
    """Return the subcarrier-symbols that carry so many parameters."""
    return math.ceil(parameters / packed(link))


def symbol_width(link: RadioLink) -> int:
    """Return the parameters in one analog symbol."""
    return packed(link) * link.subcarriers


def round_budget(link: RadioLink, slots: int) -> float:
    """Return the energy [J] that one device may spend on so many subcarrier-symbols."""
    return link.max_power * math.ceil(slots / link.subcarriers) / link.subcarrier_spacing


def timeline_of(link: RadioLink) -> Timeline:
    sounding = link.sounding if _uses_pilots(link) else None
    return Timeline(link.subcarrier_spacing, link.channel.ports, sounding, paths=arrays.sounded_paths(link))


def _uses_pilots(link: RadioLink) -> bool:
    """A scheme that detects energy needs the gains only to choose ports or devices by them."""
    if not isinstance(link, NoInversion) or isinstance(link, InTurns):
        return True
    chooses_ports = link.channel.ports > 1 and not isinstance(link.port_rule, Random)
    scheduling = link.scheduling
    if not SCHEDULERS.is_built_in(scheduling):
        return True
    return chooses_ports or (isinstance(scheduling, Best) and scheduling.needs_gains)


def estimator_of(link: RadioLink, start: float = 0.0) -> ChannelEstimator:
    """Return what the devices know in a transmission that begins at `start` seconds."""
    return ChannelEstimator(
        link.channel,
        replace(timeline_of(link), start=start),
        link.subcarriers,
        link.knowledge,
        held=link.coherence != "symbol",
        frozen=link.coherence == "run",
    )


def fading_lasts(link: RadioLink) -> bool:
    """Tell whether what a device learns of its channel can hold for more than one symbol."""
    with blaming("link.channel"):
        return link.coherence != "symbol" or link.channel.follows_time(link.subcarriers)


def slots_in_a_round(link: RadioLink, parameters: int) -> int:
    """Return the subcarrier-symbols of a built-in scheme, for one device and a model of this size."""
    sparsify = link.sparsify
    if isinstance(sparsify, RandomMask):
        parameters = sparsify.count(parameters)
    return link._slots_for(parameters)


def require_room(link: RadioLink, airtime: float, buffer_time: float = 0.0) -> None:
    """`buffer_time` is the part of the airtime that the model's buffers take."""
    round_time = link.round_time
    if round_time and airtime > round_time * (1 + 1e-6):
        part = f", {buffer_time:.3g} s of it for the model's buffers" if buffer_time else ""
        raise SettingError(
            "link.round_time",
            f"= {round_time:g} s is shorter than the {airtime:.6g} s that a round is on the air{part}. "
            "Raise it.",
        )


def for_devices(link: RadioLink, devices: int) -> RadioLink:
    """Return the link whose channel file is scaled by so many devices, and not by all that it holds."""
    if not isinstance(link.channel, Measured):
        return link
    return link.model_copy(update={"channel": link.channel.cut(link.subcarriers, devices)})


def path_gains_of(
    link: RadioLink, devices: Int[np.ndarray, " device"], seed: int
) -> Float[np.ndarray, " device"] | None:
    """Return the mean power gains of the direct paths, or None where nothing sets them."""
    gains = link.path_loss.of(devices, seed) if link.path_loss else None
    if isinstance(link.channel, Measured):
        return link.channel.path_gains(devices) * (1 if gains is None else gains)
    return gains


def _check_scheduling(link: RadioLink, devices: int) -> None:
    scheduling = link.scheduling
    if isinstance(scheduling, Counted) and scheduling.count > devices:
        raise SettingError(
            "link.scheduling.count", f"= {scheduling.count} is more than the {devices} devices."
        )
    if isinstance(scheduling, Best) and scheduling.needs_gains:
        gains = path_gains_of(for_devices(link, devices), np.arange(devices), seed=0)
        paths_differ = gains is not None and np.ptp(gains) > 0
        if not (paths_differ or fading_lasts(link)):
            raise SettingError("link.scheduling", f"finds no channel better than another, {_FADES_ANEW}")
    if isinstance(scheduling, ByBeam) and not fading_lasts(link):
        raise SettingError("link.scheduling", f"cannot choose for a whole round, {_FADES_ANEW}")
    if isinstance(scheduling, Within) and link.path_loss and not link.path_loss.areas:
        nearest = np.min(link.path_loss.distances_of(np.arange(devices)))  # type: ignore[arg-type]
        if nearest > scheduling.distance:
            raise SettingError(
                "link.scheduling.distance", f"leaves no device. The nearest is at {nearest:g} m."
            )
