"""A server's array and a surface, reduced to one gain for each device: z = f^H h."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Complex, Float, Int

from airfed.beamforming.aiming import Aimer
from airfed.beamforming.combiners import Blind
from airfed.beamforming.hearing import Hearing
from airfed.beamforming.moving import best_stops
from airfed.beamforming.paths import Beams, Paths
from airfed.beamforming.settings import Array
from airfed.kernels.arrays import at_ports
from airfed.radio.gains import Gains
from airfed.radio.port_rules import PORT_RULES, Candidates, Choice, choose_in_order
from airfed.radio.selection import PortFinder, Selection, Span

_MOST_ALTERNATIONS = 3
_GAINS_AT_ONCE = 2**18


class _Sight(NamedTuple):
    """What is known and decided at some looks."""

    fading: Complex[np.ndarray, "look device port subcarrier path"]
    from_surface: Complex[np.ndarray, "look antenna element"]
    beams: Beams
    ports: Int[np.ndarray, "look device"]


@dataclass(frozen=True, kw_only=True)
class ArrayFinder(PortFinder):
    """It finds the beams with the ports. Its gains are z over the root of `path_gains`."""

    hearing: Hearing
    aimer: Aimer
    path_gains: Float[np.ndarray, " device"]

    @classmethod
    def around(cls, finder: PortFinder, server: Array, hearing: Hearing, weights: np.ndarray) -> Self:
        """`hearing` is that of the fixed array. Movable antennas take their places for the transmission."""
        mean_gains = hearing.mean_gains
        if isinstance(server.combiner, Blind):
            weights = 1 / mean_gains
            # The devices send as if all had the one gain that leaves the same noise in the mean.
            path_gains = np.full(len(weights), server.antennas / weights.sum())
        else:
            # A beam gives up what the others have to spare. So τ is measured against the neediest device.
            path_gains = weights**2 * (mean_gains / weights**2).min()
        if server.aperture is not None:
            at_all_stops = first_paths(replace(hearing, places=server.stops))
            order = finder.address.devices.argsort()
            stops = best_stops(server, at_all_stops.of_devices(order), weights[order])
            hearing = replace(hearing, places=server.stops[stops])
        is_thorough = finder.observer.held or bool(finder.observer.timeline.sounding)
        aimer = Aimer(server.combiner, weights, finder.address.devices, hearing.surface.bits, is_thorough)
        settings: dict[str, Any] = vars(finder) | {"path_gains": path_gains}
        return cls(**settings, hearing=hearing, aimer=aimer)

    def select(self, slots: int, threads: int = 1) -> Selection:
        out = self._empty(slots)
        if self._is_blind:
            out.mismatch = np.empty(out.power.shape, np.complex64)
            out.noise_gain = np.empty(slots)
        self._in_order_if_needed(functools.partial(self._fill, out), self._looks(out, threads), threads)
        return out

    def trace(self, symbols: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        width = self.address.subcarriers
        out = self._empty(symbols * width)
        every = self.observer.symbols_in_a_look(symbols)
        known = np.empty((symbols, len(self.path_gains), self.observer.channel.ports, width), np.complex64)
        true = np.empty_like(known)
        for looks in self._looks(out, threads=1):
            sight = self._see(out, looks)
            for span in self._symbols_of(looks, out):
                rows = np.array(span.symbols) // every - looks.symbols.start
                for port in range(known.shape[2]):
                    own = sight._replace(ports=np.full_like(sight.ports, port))
                    known[span.symbols, :, port] = self._believed(own)[rows]
                    true[span.symbols, :, port] = self._met(own, span, rows)
        return known, true, out.ports[np.arange(symbols) // every]

    @property
    def _is_blind(self) -> bool:
        return isinstance(self.aimer.combiner, Blind)

    def _looks(self, out: Selection, threads: int) -> list[Span]:
        """Return spans of looks. A rule's memory must be final before the next look builds on it."""
        count, slots = len(out.ports), out.power.shape[1]
        width = self.address.subcarriers
        length = min(self._at_once(self.observer.channel.ports), math.ceil(count / threads))
        has_a_look_a_symbol = count == math.ceil(slots / width)
        return Span.covering(
            slots if has_a_look_a_symbol else count * width, width, 1 if self.memory is not None else length
        )

    def _symbols_of(self, looks: Span, out: Selection) -> list[Span]:
        width, slots = self.address.subcarriers, out.power.shape[1]
        every = self.observer.symbols_in_a_look(math.ceil(slots / width))
        end = min(slots, looks.symbols.stop * every * width)
        return Span.covering(end, width, self._at_once(1), first=looks.symbols.start * every)

    def _at_once(self, ports: int) -> int:
        gains = len(self.path_gains) * ports * self.hearing.paths * self.hearing.address.subcarriers
        return max(1, _GAINS_AT_ONCE // gains)

    def _fill(self, out: Selection, looks: Span) -> None:
        sight = self._see(out, looks)
        believed = self._believed(sight)
        power = (np.abs(believed) ** 2).astype(np.float32)
        every = self.observer.symbols_in_a_look(math.ceil(out.power.shape[1] / self.address.subcarriers))
        for span in self._symbols_of(looks, out):
            rows = np.array(span.symbols) // every - looks.symbols.start
            span.write(out.power, power[rows])
            if out.mismatch is not None:
                # A gain of zero is truncated anyway.
                divisor = np.where(believed == 0, 1, believed)[rows, :, : span.width]
                span.write(out.mismatch, self._met(sight, span, rows) / divisor)
            if out.noise_gain is not None:
                squares = (np.abs(sight.beams.combiners[rows]) ** 2).sum(2)
                span.write(out.noise_gain[None], squares[:, None] * self.path_gains[0])

    def _see(self, out: Selection, looks: Span) -> _Sight:
        """Start at the strongest ports. Then let the beam and the rule answer each other."""
        hearing = self.hearing
        fading = hearing.known(looks.symbols)[:, :, :, : looks.width]
        from_surface = hearing.from_surface(looks.symbols)
        phases = hearing.random_phases(looks.symbols) if _has_random_phases(hearing) else None
        ports = _strongest_ports(hearing, fading)
        beams = self.aimer.aim(hearing.as_paths(at_ports(fading, ports), from_surface), phases)
        for _ in range(_MOST_ALTERNATIONS):
            candidates = self._candidates(_Sight(fading, from_surface, beams, ports), looks)
            choice: Choice = choose_in_order(self.rule, candidates, out.memory)
            moved = np.flatnonzero((choice.ports != ports).any(1))
            if not len(moved):
                break
            ports = choice.ports
            paths = hearing.as_paths(at_ports(fading, ports)[moved], from_surface[moved])
            better = self.aimer.aim(paths, None if phases is None else phases[moved], beams.cases(moved))
            beams = Beams(beams.combiners.copy(), beams.phases.copy())
            beams.combiners[moved], beams.phases[moved] = better
        out.note(looks.symbols, candidates, choice)
        return _Sight(fading, from_surface, beams, ports)

    def _candidates(self, sight: _Sight, looks: Span) -> Candidates:
        """Under a fixed beam, each device has the ports of a single antenna."""
        arriving = np.ones(sight.fading.shape[:4]) if self._is_blind else self._arriving(sight.fading, sight)
        chunk = self._look_chunk(self._rules_address, looks.symbols)
        candidates = Candidates.score(Gains.of(arriving), self.budget, chunk, self.path_gains)
        copies = looks.width // arriving.shape[3]
        gains = candidates.gains
        if not PORT_RULES.is_built_in(self.rule):
            # Ours choose the same from one subcarrier of a flat channel, in far less time.
            gains = Gains(gains.real.repeat(copies, 3), gains.imag.repeat(copies, 3))
        return replace(candidates, gains=gains, cost=candidates.cost * copies, kept=candidates.kept * copies)

    def _believed(self, sight: _Sight) -> Complex[np.ndarray, "look device subcarrier"]:
        """Return what each device inverts."""
        fading = at_ports(sight.fading, sight.ports)
        if self._is_blind:
            return np.ones(fading.shape[:3])
        return self._arriving(fading[:, :, None], sight)[:, :, 0]

    def _met(
        self, sight: _Sight, span: Span, rows: np.ndarray
    ) -> Complex[np.ndarray, "symbol device #subcarrier"]:
        """Return what the signals meet in some symbols, which belong to these rows of the sight."""
        known = at_ports(sight.fading, sight.ports)[rows]
        fading = self.hearing.met(span.symbols, known, sight.ports[rows])
        own = sight._replace(from_surface=sight.from_surface[rows], beams=sight.beams.cases(rows))
        met = self._arriving(fading[:, :, None], own)[:, :, 0, : span.width]
        if self._is_blind:
            met = met * np.sqrt(self.path_gains[0])
        if self.misalignment:
            met = met * self.misalignment.turns(self._data_chunk(span.symbols))[..., : span.width]
        return met

    def _arriving(
        self, fading: Complex[np.ndarray, "#case device port subcarrier path"], sight: _Sight
    ) -> Complex[np.ndarray, "case device port subcarrier"]:
        amplitudes = self.hearing.amplitudes / np.sqrt(self.path_gains)[:, None]
        factors = sight.beams.factors(sight.from_surface)[:, None] * amplitudes[:, None]
        return np.einsum("...ukp,...kp->...uk", fading, factors.astype(np.complex64))


def first_paths(hearing: Hearing) -> Paths:
    """Return the gains at each device's strongest port as a transmission begins, with any random phases."""
    first = range(1)
    fading = hearing.known(first)
    paths = hearing.as_paths(at_ports(fading, _strongest_ports(hearing, fading)), hearing.from_surface(first))
    return paths.through(hearing.random_phases(first)) if _has_random_phases(hearing) else paths


def _has_random_phases(hearing: Hearing) -> bool:
    return hearing.surface.phases == "random" and hearing.surface.elements > 0


def _strongest_ports(hearing: Hearing, fading: np.ndarray) -> Int[np.ndarray, "look device"]:
    if fading.shape[2] == 1:
        return np.zeros(fading.shape[:2], np.int64)
    powers = fading.real**2 + fading.imag**2
    return np.einsum("tmukp,mp->tmu", powers, np.abs(hearing.amplitudes) ** 2).argmax(2)
