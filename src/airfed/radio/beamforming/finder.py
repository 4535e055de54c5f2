"""A server's array and a surface, reduced to one gain for each device: z = f^H h."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Int

from airfed.kernels.arrays import at_ports
from airfed.radio.beamforming.aiming import Aimer, best_stops
from airfed.radio.beamforming.array_channel import ArrayChannel
from airfed.radio.beamforming.combiners import Blind
from airfed.radio.beamforming.paths import Beams
from airfed.radio.beamforming.settings import Array
from airfed.radio.candidates import Candidates
from airfed.radio.gains import Gains
from airfed.radio.port_rules import choose_in_order
from airfed.radio.selection import PortFinder, Selection, Span

_MOST_ALTERNATIONS = 3
_GAINS_AT_ONCE = 2**18

PortFading = Complex[np.ndarray, "#case device port subcarrier path"]


class _View(NamedTuple):
    """What is known and decided at some looks."""

    fading: PortFading
    usable: PortFading
    """The same, but zero where no beam could lift a port to the threshold."""
    from_surface: Complex[np.ndarray, "look antenna element"]
    beams: Beams
    ports: Int[np.ndarray, "look device"]


@dataclass(frozen=True, kw_only=True)
class ArrayFinder(PortFinder):
    """It finds the beams with the ports. Its gains are z over the root of `path_gains`."""

    channel: ArrayChannel
    aimer: Aimer
    path_gains: Float[np.ndarray, " device"]
    start: Beams | None = None
    """A beam to do no worse than."""

    def select(self, slots: int, threads: int = 1) -> Selection:
        out = self._empty(slots)
        if self.keeps_total_power:
            out.total_power = np.empty_like(out.power)
        self._in_order_if_needed(functools.partial(self._fill, out), self._looks(out, threads), threads)
        return out

    def trace(self, symbols: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        width = self.address.subcarriers
        out = self._empty(symbols * width)
        known = np.empty((symbols, len(self.path_gains), self.estimator.channel.ports, width), np.complex64)
        true = np.empty_like(known)
        for looks in self._looks(out, threads=1):
            view = self._see(out, looks)
            for span, rows in self._symbols_of(looks, out):
                known[span.symbols] = self._known_gains(view.fading, view)[rows]
                for port in range(known.shape[2]):
                    at_port = view._replace(ports=np.full_like(view.ports, port))
                    true[span.symbols, :, port] = self._true_gains(at_port, span, rows)
        return known, true, out.ports[np.arange(symbols) // self.estimator.symbols_in_a_look(symbols)]

    def _looks(self, out: Selection, threads: int) -> list[Span]:
        """Return spans whose symbols stand for looks."""
        count, slots = len(out.ports), out.power.shape[1]
        width = self.address.subcarriers
        length = min(self._at_once(self.estimator.channel.ports), math.ceil(count / threads))
        if self.memory is not None:
            # A rule's memory must be final before the next look builds on it.
            length = 1
        # Where each symbol has a look, the last one's idle subcarriers must not sway its beam.
        has_a_look_a_symbol = count == math.ceil(slots / width)
        return Span.covering(slots if has_a_look_a_symbol else count * width, width, length)

    def _symbols_of(self, looks: Span, out: Selection) -> list[tuple[Span, Int[np.ndarray, " symbol"]]]:
        """Return the symbols that follow some looks, and which of those looks each one follows."""
        width, slots = self.address.subcarriers, out.power.shape[1]
        every = self.estimator.symbols_in_a_look(math.ceil(slots / width))
        end = min(slots, looks.symbols.stop * every * width)
        spans = Span.covering(end, width, self._at_once(ports=1), first=looks.symbols.start * every)
        return [(span, np.array(span.symbols) // every - looks.symbols.start) for span in spans]

    def _at_once(self, ports: int) -> int:
        gains = len(self.path_gains) * ports * self.channel.paths * self.channel.address.subcarriers
        return max(1, _GAINS_AT_ONCE // gains)

    def _fill(self, out: Selection, looks: Span) -> None:
        view = self._see(out, looks)
        known = self._known_gains(at_ports(view.usable, view.ports)[:, :, None], view)[:, :, 0]
        power = (np.abs(known) ** 2).astype(np.float32)
        for span, rows in self._symbols_of(looks, out):
            span.write(out.power, power[rows])
            if out.mismatch is not None:
                # A gain of zero is truncated anyway.
                divisor = np.where(known == 0, 1, known)[rows, :, : span.width]
                span.write(out.mismatch, self._true_gains(view, span, rows) / divisor)
            if out.total_power is not None:
                span.write(out.total_power, self._total_power(view, span, rows))
            if out.noise_gain is not None:
                squares = (np.abs(view.beams.combiners[rows]) ** 2).sum(2)
                span.write(out.noise_gain[None], squares[:, None] * self.path_gains[0])

    def _see(self, out: Selection, looks: Span) -> _View:
        """Start at the strongest ports. Then let the beam and the rule answer each other."""
        channel = self.channel
        fading = channel.known(looks.symbols)[:, :, :, : looks.width]
        from_surface = channel.from_surface(looks.symbols)
        usable = self._usable(fading, from_surface)
        phases = channel.random_phases(looks.symbols) if channel.has_random_phases else None
        ports = channel.strongest_ports(fading)
        beams = self.aimer.aim(channel.as_paths(at_ports(usable, ports), from_surface), phases, self.start)
        for _ in range(_MOST_ALTERNATIONS):
            candidates = self._candidates(_View(fading, usable, from_surface, beams, ports), looks)
            choice = choose_in_order(self.rule, candidates, out.memory)
            moved = np.flatnonzero((choice.ports != ports).any(1))
            if not len(moved):
                break
            ports = choice.ports
            paths = channel.as_paths(at_ports(usable, ports)[moved], from_surface[moved])
            better = self.aimer.aim(paths, None if phases is None else phases[moved], beams.cases(moved))
            beams = Beams(beams.combiners.copy(), beams.phases.copy())
            beams.combiners[moved], beams.phases[moved] = better
        out.note(looks.symbols, candidates, choice)
        return _View(fading, usable, from_surface, beams, ports)

    def _usable(self, fading: PortFading, from_surface: np.ndarray) -> PortFading:
        """A fade that one antenna would truncate must not draw the beam away from the other devices."""
        return fading * (self.channel.best_powers(fading, from_surface) >= self.budget.floor)[..., None]

    def _candidates(self, view: _View, looks: Span) -> Candidates:
        """Under a fixed beam, each device has the ports of a single antenna."""
        gains = Gains.of(self._known_gains(view.usable, view))
        chunk = self._look_chunk(self._rules_address, looks.symbols)
        candidates = Candidates.score(gains, self.budget, chunk, self.path_gains)
        copies = looks.width // gains.real.shape[3]
        if self.rule.needs_plain_gains:
            # Other rules choose the same from one subcarrier of a flat channel, in far less time.
            gains = Gains(gains.real.repeat(copies, 3), gains.imag.repeat(copies, 3))
        return replace(candidates, gains=gains, cost=candidates.cost * copies, kept=candidates.kept * copies)

    def _known_gains(
        self, fading: PortFading, view: _View
    ) -> Complex[np.ndarray, "look device port subcarrier"]:
        """Return what the devices would invert."""
        return self._arriving(fading, view)

    def _true_gains(
        self, view: _View, span: Span, rows: np.ndarray
    ) -> Complex[np.ndarray, "symbol device #subcarrier"]:
        """Return the gains that the signals see in some symbols, which follow these rows of the view."""
        fading = self._true_fading(view, span, rows)
        own = view._replace(from_surface=view.from_surface[rows], beams=view.beams.cases(rows))
        gains = self._arriving(fading[:, :, None], own)[:, :, 0, : span.width]
        if self.misalignment:
            return gains * self.misalignment.turns(self._data_chunk(span.symbols))[..., : span.width]
        return gains

    def _total_power(
        self, view: _View, span: Span, rows: np.ndarray
    ) -> Float[np.ndarray, "symbol device #subcarrier"]:
        """Return ‖h‖² over the `path_gains`, for the same symbols as `_true_gains`."""
        paths = self.channel.as_paths(self._true_fading(view, span, rows), view.from_surface[rows])
        heard = paths.through(view.beams.phases[rows]).direct.swapaxes(1, 2)
        return (heard.real**2 + heard.imag**2).sum(-1) / self.path_gains[:, None]

    def _true_fading(
        self, view: _View, span: Span, rows: np.ndarray
    ) -> Complex[np.ndarray, "#symbol device subcarrier path"]:
        known = at_ports(view.fading, view.ports)[rows]
        return self.channel.true_gains(span.symbols, known, view.ports[rows])

    def _arriving(
        self, fading: PortFading, view: _View
    ) -> Complex[np.ndarray, "case device port subcarrier"]:
        amplitudes = self.channel.amplitudes / np.sqrt(self.path_gains)[:, None]
        factors = view.beams.factors(view.from_surface)[:, None] * amplitudes[:, None]
        return np.einsum("...ukp,...kp->...uk", fading, factors.astype(np.complex64))


class _BlindFinder(ArrayFinder):
    """The devices send as if all had the one gain that leaves the same noise in the mean."""

    def _see(self, out: Selection, looks: Span) -> _View:
        """The combiner counts on gains of unit power, and an estimate has less."""
        view = super()._see(out, looks)
        combiners = view.beams.combiners / self.estimator.known_power
        return view._replace(beams=view.beams._replace(combiners=combiners))

    def _empty(self, slots: int) -> Selection:
        out = super()._empty(slots)
        return replace(out, mismatch=np.empty(out.power.shape, np.complex64), noise_gain=np.empty(slots))

    def _usable(self, fading: PortFading, from_surface: np.ndarray) -> PortFading:
        return fading

    def _known_gains(self, fading: PortFading, view: _View) -> np.ndarray:
        return np.ones(fading.shape[:4])

    def _arriving(self, fading: PortFading, view: _View) -> np.ndarray:
        """The server does not divide by that gain."""
        return super()._arriving(fading, view) * np.sqrt(self.path_gains[0])


def finder_for_array(
    finder: PortFinder, server: Array, channel: ArrayChannel, weights: np.ndarray, start: Beams | None
) -> ArrayFinder:
    """`channel` is that of the fixed array. Movable antennas take their places for the transmission."""
    devices = finder.address.devices
    is_blind = isinstance(server.combiner, Blind)
    if is_blind:
        weights = 1 / channel.mean_gains
        unit_gains = np.full(len(weights), server.antennas / weights.sum())
    else:
        # A beam gives up what the others have to spare. So τ on z goes by the device that needs most.
        unit_gains = weights**2 * (channel.mean_gains / weights**2).min()
    if server.aperture is not None:
        order = devices.argsort()
        at_all_stops = replace(channel, places=server.stops).first_paths().of_devices(order)
        channel = replace(channel, places=server.stops[best_stops(server, at_all_stops, weights[order])])
    is_thorough = finder.estimator.held or bool(finder.estimator.timeline.sounding)
    aimer = Aimer(server.combiner, weights, devices, channel.surface.bits, is_thorough)
    settings: dict[str, Any] = vars(finder) | {"path_gains": unit_gains}
    return (_BlindFinder if is_blind else ArrayFinder)(**settings, channel=channel, aimer=aimer, start=start)
