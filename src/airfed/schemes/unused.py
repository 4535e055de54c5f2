"""Which settings of a link have no effect, and why.

The user's own link, channel or port rule may read any setting, so only what holds whatever they do is listed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from airfed.core.component import Component
from airfed.core.errors import InputError
from airfed.links.base import Traits, traits_of
from airfed.links.schedulers import Counted, most_senders
from airfed.radio.beamforming.combiners import Blind
from airfed.radio.fading import Fading, IndependentPorts
from airfed.radio.measured import Measured
from airfed.radio.port_rules import Hybrid, Random, Sticky, Strongest
from airfed.radio.waves import Waves
from airfed.schemes.base import RadioLink
from airfed.schemes.swarm import SwarmLink
from airfed.swarm.allocations import Optimal


@dataclass(frozen=True)
class Unused:
    """A setting that differs from its default, and yet has no effect."""

    key: str
    """Dotted, as in an experiment."""
    reason: str
    """It goes on from "since", and says what to write."""
    causes: tuple[str, ...]
    """The settings that take its effect away."""
    is_meant: bool
    """Whether the user has switched the feature off in so many words, as `ports = 1` does for a baseline."""

    def __str__(self) -> str:
        return f"{self.key} has no effect, since {self.reason}"


class _Row(NamedTuple):
    """Settings that share a reason. Keys are relative to the link, and separated by spaces."""

    keys: str
    reason: str
    causes: str
    is_meant: bool = False


def unused_settings(link: Any, participants: int | None = None) -> list[Unused]:
    """Return the settings without effect, if so many devices take part in a round."""
    traits = traits_of(link)
    found = list(_of_counts(traits, participants))
    if traits.is_opaque:
        return found
    for row in _rows(link, traits):
        causes = tuple(f"link.{cause}" for cause in row.causes.split())
        changed = [key for key in row.keys.split() if _is_changed(link, key)]
        found += [Unused(f"link.{key}", row.reason, causes, row.is_meant) for key in changed]
    return found


def require_used(link: Any) -> None:
    """Refuse a setting without effect, for a link that is no part of an experiment."""
    for unused in unused_settings(link):
        if not unused.is_meant:
            raise InputError(str(unused))


def _of_counts(traits: Traits, participants: int | None) -> Iterator[Unused]:
    scheduler = traits.scheduling
    if participants and (traits.groups or 1) > (senders := most_senders(scheduler, participants)):
        reason = f"{traits.groups} is more than the {senders} devices that send in a round. Lower it."
        yield Unused("link.groups", reason, causes=(), is_meant=False)
    count = scheduler.count if isinstance(scheduler, Counted) else 0
    if participants and count > participants:
        reason = f"{count} is more than the {participants} devices that take part in a round. Lower it."
        yield Unused("link.scheduling.count", reason, causes=(), is_meant=False)


def _rows(link: Any, traits: Traits) -> Iterator[_Row]:
    if isinstance(link, SwarmLink):
        yield from _of_swarm(link)
    if traits.radio:
        for rows in (_of_scheme, _of_ports, _of_channel, _of_server):
            yield from rows(link)


def _of_swarm(link: SwarmLink) -> Iterator[_Row]:
    if isinstance(link.allocation, Optimal) and link.allocation.solver == "quadrature":
        yield _Row(
            "allocation.samples allocation.sample_seed",
            'the solver "quadrature" draws nothing. Set link.allocation.solver to a dual one, or remove it.',
            "allocation.solver",
        )


def _of_scheme(link: RadioLink) -> Iterator[_Row]:
    scheme = f'"{link.kind}"'
    has_one_port = link.channel.ports == 1
    usage = link.usage
    has_downlink = traits_of(link).hardware.downlink is not None
    if usage.access != "coherent":
        yield _Row("senders", f"{scheme} truncates nothing. Remove it.", "kind")
        yield _Row(
            "phase_error phase_coherence timing_error",
            f"the signals of {scheme} need not arrive in phase. Remove it.",
            "kind",
        )
        if has_one_port or type(link.port_rule) in (Strongest, Sticky, Random):
            yield _Row(
                "threshold",
                f"{scheme} truncates nothing, and no port is chosen by the threshold. Remove it.",
                "kind port_rule channel.ports",
            )
        if (
            has_one_port
            and isinstance(link.channel, Fading)
            and not (link.scheduling.needs_gains or has_downlink)
        ):
            yield _Row(
                "knowledge sounding.pilot_snr",
                f"the devices of {scheme} need their gains only to choose a port, and have one. Remove it.",
                "kind channel.ports scheduling",
            )
    if link.sounding and not (link.radio.timeline.sounding or has_downlink):
        yield _Row(
            "sounding",
            f"{scheme} needs pilots only to choose ports or devices by their gains. Remove it.",
            "kind port_rule channel.ports scheduling",
        )
    if usage.resends_truncated:
        yield _Row("senders", f"{scheme} sends later what it truncates. Remove it.", "kind")
    if isinstance(link.server.combiner, Blind):
        reason = 'under the combiner "blind" no device knows its gains, so none truncates. Remove it.'
        if not usage.scales_by_threshold:
            yield _Row("threshold", reason, "kind server.combiner")
        if not usage.controls_power:
            yield _Row("senders", reason, "kind server.combiner")
    if not link.phase_error:
        yield _off(link, "phase_error", "phase_coherence", "there is no phase error")


def _of_ports(link: RadioLink) -> Iterator[_Row]:
    channel = link.channel
    if channel.ports == 1:
        ports = "channel.use_ports" if isinstance(channel, Measured) else "channel.ports"
        keys = "port_rule channel.aperture channel.correlation sounding.switch_time"
        yield _off(link, ports, keys, "a device has one port")
    if type(channel) is IndependentPorts and not channel.rician_factor:
        yield _Row(
            "channel.aperture",
            'the ports of "independent" are uncorrelated at any distance. Use "jakes", or remove it.',
            "channel.kind channel.rician_factor",
        )
    if type(link.port_rule) is Hybrid and not link.noise_power:
        yield _off(link, "noise_power", "port_rule.noise_limit port_rule.criterion", "there is no noise")


def _of_channel(link: RadioLink) -> Iterator[_Row]:
    channel = link.channel
    if not (link.path_loss and link.path_loss.follows_carrier):
        yield _Row(
            "carrier",
            "no law of link.path_loss depends on it here. Remove it.",
            "path_loss",
        )
    if link.subcarriers == 1:
        yield _off(link, "subcarriers", "channel.spectrum timing_error", "there is one subcarrier")
    moves = isinstance(channel, Waves) and channel.doppler > 0
    if isinstance(channel, Waves) and not moves:
        yield _off(link, "channel.doppler", "channel.heading", "nothing moves")
    if isinstance(channel, Fading) and not channel.rician_factor:
        yield _off(link, "channel.rician_factor", "channel.ray_angle", "there is no line of sight")
    if channel.ports == 1 and not moves:
        yield _off(link, "channel.ports", "channel.ray_angle", "a device has one port")


def _of_server(link: RadioLink) -> Iterator[_Row]:
    if not link.surface.elements:
        keys = "surface.bits surface.phases surface.gain path_loss.surface path_loss.surface_exponent"
        yield _off(link, "surface.elements", keys, "there is no surface")
    if link.server.antennas == 1 and not isinstance(link.server.combiner, Blind):
        yield _off(link, "server.antennas", "server.combiner", "the server has one antenna")


def _off(link: RadioLink, switch: str, keys: str, fact: str) -> _Row:
    """Return the row for the settings of a feature that `switch` leaves off."""
    table, name = _place(link, switch)
    is_written = name in (table.model_fields_set if isinstance(table, Component) else table.settings)
    causes = f"{switch} channel.kind" if switch.startswith("channel.") else switch
    return _Row(
        keys, f"{fact}. {'Raise' if is_written else 'Set'} link.{switch}, or remove it.", causes, is_written
    )


def _is_changed(link: Component, key: str) -> bool:
    table, name = _place(link, key)
    return name in _fields(table) and not table.is_default(name)


def _place(link: Component, key: str) -> tuple[Any, str]:
    """Return the table that would hold a dotted key, and the key's name in it."""
    table, _, name = key.rpartition(".")
    return getattr(link, table) if table else link, name


def _fields(table: object) -> dict[str, Any]:
    """A plug-in is no `Component`, so its keys are never judged."""
    return type(table).model_fields if isinstance(table, Component) else {}
