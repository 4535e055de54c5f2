"""The settings of the radio, and what a scheme declares about its use of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from jaxtyping import Float, Int
from pydantic import Field, TypeAdapter, ValidationInfo, field_validator, model_validator

from airfed.core.component import (
    OFF_AT_ONE,
    OFF_AT_ZERO,
    OFF_IF_FALSY,
    OR_NONE,
    Component,
    Count,
    NonNegative,
    Number,
    OffIf,
    Positive,
)
from airfed.core.errors import SettingError
from airfed.core.units import (
    AngleSpread,
    Decibels,
    Delay,
    Duration,
    Frequency,
    Power,
    PowerDensity,
    PowerOrZero,
    to_decibels,
    typed,
)
from airfed.plugins.plugin import with_settings
from airfed.radio.beamforming.settings import Array, Surface
from airfed.radio.channels import CHANNELS, Channel
from airfed.radio.fading import Jakes
from airfed.radio.interferers import OutsideInterferer
from airfed.radio.measured import Measured
from airfed.radio.path_loss import CARRIER, PathLoss
from airfed.radio.port_rules import PORT_RULES, FewestTruncated, PortRule
from airfed.radio.timeline import Sounding

_THERMAL_DBM_PER_HZ = -174
_NOISE_FIGURE_DB = 7

Threshold = Annotated[Number, Field(ge=1e-9, le=100)]
Subcarriers = Annotated[Count, Field(le=8_192)]
Rule = Annotated[PortRule, PORT_RULES]


@dataclass(frozen=True)
class Usage:
    """How a scheme uses the radio. Its airtime follows from this, and so do the settings that it refuses.

    A scheme declares it as the class attribute `usage`.

    Example:
        >>> from airfed import extend
        >>> extend.Digital.usage.access, extend.Broadband.usage.limit
        ('time-division', 'average')
    """

    access: Literal["coherent", "non-coherent", "time-division", "frequency-division"] = "coherent"
    """Whether the devices invert their channels so that their signals add up in phase, send at once with any
    phase, take turns, or share out the band.
    """
    limit: Literal["peak", "average"] = "peak"
    """Whether it keeps `max_power` in each symbol, or as a mean over a round or over the fading."""
    resends_truncated: bool = False
    """Whether truncated values are sent later, so that the server must not make up for them."""
    controls_power: bool = False
    """Whether a weak device arrives with a part of its amplitude, and so counts as part of a sender."""
    scales_by_threshold: bool = False
    """Whether `threshold` sets the transmit power too."""
    working_bytes: int = 0
    """The memory that it needs for each device and parameter, beside the updates and the gains."""
    divides_by_senders: bool = False
    """Whether it gives `receive` the `senders` to divide by. Under `privacy`, airfed then does so for it."""

    @property
    def is_orthogonal(self) -> bool:
        """Whether each device has resources of its own, so that no signals add up."""
        return self.access in ("time-division", "frequency-division")


class RadioSettings(Component):
    """The keys of a link that describe its radio."""

    max_power: Power
    """The limit P on the power of one device's OFDM symbol, summed over its subcarriers. Some schemes keep it
    in every symbol, and some only on average.
    """
    noise_power: PowerOrZero = typed("-50 dBm")
    """The power N0 of the server's noise on one subcarrier; "0 W" turns the noise off. The default is the
    FAir-FL paper's value. Where the path loss follows from distances, it is thermal noise with a noise
    figure of 7 dB instead, which is our assumption.
    """
    noise_density: Annotated[PowerDensity | None, OR_NONE] = None
    """In place of `noise_power`, which is then the density × `subcarrier_spacing` × `noise_figure`. Beside a
    noise figure, its default is the thermal -174 dBm/Hz.
    """
    noise_figure: Annotated[Decibels | None, OR_NONE] = None
    """What the receiver adds to `noise_density`. Beside a density, its default is 0 dB."""
    subcarriers: Subcarriers = 64
    """The number F of subcarriers in an OFDM symbol. The default is the FAir-FL paper's value."""
    subcarrier_spacing: Frequency = typed("15 kHz")
    """The distance between subcarriers, which is one over a symbol's duration. The default is our assumption.
    """
    carrier: Frequency = typed(CARRIER)
    """The carrier frequency, on which the path loss depends. The default is our assumption."""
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
    """The quality of a device's channel state information (CSI): the correlation r between the scattering
    that it knows and the one that its signal sees. One is perfect CSI, and zero is none. It inverts the mean
    of the gain given its CSI, which has r² of the power.
    """
    path_loss: PathLoss | None = None
    """Each device's mean power gain to the server, given directly or by its distance or position. Without it,
    all have a mean gain of one. It multiplies the path gains of a channel file.
    """
    interferers: Annotated[tuple[OutsideInterferer, ...], Field(max_length=1_000), OFF_IF_FALSY] = ()
    """Transmitters outside the network. They need the devices' positions, and disturb no `downlink`."""
    round_time: Annotated[Duration | None, OR_NONE] = None
    """The time from the start of one round to the start of the next, which the metric `time_s` then gives.
    A channel in time moves on meanwhile. Without it, each round begins when the last one ends.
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
    imaginary parts ("complex"). The digital and non-coherent schemes refuse "complex".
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
    amplifier_efficiency: Annotated[Positive, Field(le=1), OFF_AT_ONE] = 1.0
    """The share of the power that a device's amplifier radiates, of what it draws."""
    circuit_power: Annotated[PowerOrZero, OFF_AT_ZERO] = typed("0 W")
    """What a device's radio draws beside its amplifier, while it sends or hears a `downlink`."""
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
    def _derive_noise(self) -> Self:
        is_given = "noise_power" in self.model_fields_set
        if self.noise_density or self.noise_figure:
            noise = _as_power(f"{self._noise_dbm():.13g} dBm")
            if is_given and not math.isclose(noise, self.noise_power):
                raise SettingError("noise_power", "follows from noise_density and noise_figure. Remove it.")
        elif is_physical(self) and not is_given:
            # The paper's noise suits a mean gain of one. It would drown a signal that has travelled 100 m.
            dbm = _THERMAL_DBM_PER_HZ + _NOISE_FIGURE_DB + to_decibels(self.subcarrier_spacing)
            noise = _as_power(f"{dbm:.1f} dBm")
        else:
            return self
        # The settings are frozen.
        vars(self)["noise_power"] = noise
        return self

    def _noise_dbm(self) -> float:
        figure = self.noise_figure or 1
        if figure < 1:
            raise SettingError("noise_figure", "must be 0 dB or more.")
        density = to_decibels(self.noise_density / 1e-3) if self.noise_density else _THERMAL_DBM_PER_HZ
        return density + to_decibels(figure * self.subcarrier_spacing)

    def identity(self) -> dict[str, Any]:
        """The noise counts by its power, and the carrier only where a path loss follows it."""
        identity = super().identity()
        for key in ("noise_density", "noise_figure"):
            identity.pop(key, None)
        if not (self.path_loss and self.path_loss.follows_carrier):
            del identity["carrier"]
        return identity


def _as_power(text: str) -> float:
    return TypeAdapter(PowerOrZero).validate_python(text)


def is_physical(settings: RadioSettings) -> bool:
    """Tell whether the path loss follows from distances, so that defaults should be those of a real cell."""
    return settings.path_loss is not None and not settings.path_loss.gains


def path_gains_of(
    settings: RadioSettings, devices: Int[np.ndarray, " device"], seed: int
) -> Float[np.ndarray, " device"] | None:
    """Return the mean power gains of the direct paths, or None where nothing sets them."""
    gains = settings.path_loss.of(devices, seed) if settings.path_loss else None
    if isinstance(settings.channel, Measured):
        return settings.channel.path_gains(devices) * (1 if gains is None else gains)
    return gains


def for_devices(link: Any, devices: int) -> Any:
    """Return the link whose channel file is scaled by so many devices, and not by all that it holds."""
    if not isinstance(link.channel, Measured) or link.channel.is_cut:
        return link
    return with_settings(link, channel=link.channel.cut(link.subcarriers, devices))


def for_receiver(link: Any, position: Sequence[float] | None, seed: int) -> Any:
    """Return the link to a receiver there, or else to the server. Its noise includes the interferers."""
    path_loss = link.path_loss
    if path_loss and path_loss.has_positions:
        if position is None:
            path_loss.check_server()
        path_loss = path_loss.seen_from(path_loss.server if position is None else position)
    if not link.interferers:
        return link if path_loss is link.path_loss else with_settings(link, path_loss=path_loss)
    points = np.array([interferer.position for interferer in link.interferers])
    powers = np.array([interferer.power for interferer in link.interferers])
    heard = powers @ path_loss.from_points(points, np.arange(len(points)), seed, "interferers")
    noise = link.noise_power + float(heard) / link.subcarriers
    return with_settings(link, path_loss=path_loss, noise_power=noise, interferers=())
