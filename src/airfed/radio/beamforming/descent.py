"""The search for the beams of many cases at once, which does not depend on the scale of their gains."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from airfed.radio.beamforming.paths import Beams, Paths


class StepSchedule(NamedTuple):
    """A descent whose step shrinks, and whose soft maximum sharpens, geometrically."""

    length: int
    steps: tuple[float, float]
    """The first and the last."""
    sharpness: tuple[int, int]
    """Likewise, as powers of two."""


FULL = StepSchedule(200, (0.3, 0.004), (0, 7))
REFINING = StepSchedule(1_000, (0.02, 0.0002), (5, 10))
_AFTER_ALL_ROUNDING = StepSchedule(80, (0.4, 0.005), (0, 7))
_SUMMED = StepSchedule(16, (0.4, 0.05), (0, 0))
_BALANCING = StepSchedule(16, (0.05, 0.005), (3, 7))
_AFTER_ROUNDING = StepSchedule(40, (0.2, 0.01), (1, 5))
_ROUNDINGS = 12
_TURNINGS = 2


def quick_schedule(paths: Paths) -> StepSchedule:
    """Return a schedule for many cases, which ends a few percent above the full one."""
    unknowns = paths.direct.shape[3] + paths.elements
    return StepSchedule(min(FULL.length // 2, 8 + 4 * unknowns), (0.4, 0.015), (0, 5))


@dataclass
class _Lanes:
    """The points of all starts, in the kernel's layout."""

    combiners: Float[np.ndarray, "case subcarrier antenna 2 lane"]
    phases: Float[np.ndarray, "case element 2 lane"]


def search(
    paths: Paths,
    weights: Float[np.ndarray, "#case device"],
    schedule: StepSchedule,
    *,
    bits: int | None = None,
    start: Beams | None = None,
    draws: int = 1,
) -> Beams:
    """Return the beam whose largest cost of any device is least, of those that the starts lead to.

    On one subcarrier, the result is no worse than `start`. There is one draw of starts for all cases, or
    else one for each.
    """
    if paths.direct.shape[1] == 1:
        return _from_starts(paths, weights, schedule, bits, start, draws)
    phases = np.empty((len(paths.direct), 0), complex)
    if paths.elements:
        phases = _from_starts(paths, weights, schedule, bits, start, draws).phases
    return Beams(_across_band(paths.through(phases), weights), phases)


def refine(paths: Paths, weights: np.ndarray, schedule: StepSchedule, start: Beams) -> Beams:
    """Go on from one point."""
    descent = _BeamDescent(paths, weights)
    lanes = descent.fresh_lanes(1)
    _begin_at(lanes, start, slice(None))
    return _best(lanes, descent.follow(lanes, schedule))


def _from_starts(
    paths: Paths,
    weights: np.ndarray,
    schedule: StepSchedule,
    bits: int | None,
    start: Beams | None,
    draws: int,
) -> Beams:
    descent = _BeamDescent(paths, weights)
    lanes = descent.fresh_lanes(draws)
    if start:
        _begin_at(lanes, start, slice(1))
    costs = descent.follow(lanes, schedule)
    if not (bits and paths.elements):
        return _best(lanes, costs)
    free = _round_by_stages(descent, lanes, bits, draws)
    if start:
        _begin_at(lanes, start, slice(1))
    for _ in range(_TURNINGS):
        descent.follow(lanes, _AFTER_ROUNDING, free)
        descent.turn_elements(lanes, bits)
    found = _best(lanes, descent.follow(lanes, _AFTER_ALL_ROUNDING, free))
    return found._replace(phases=on_grid(found.phases, bits))


def _across_band(paths: Paths, weights: np.ndarray) -> Complex[np.ndarray, "case subcarrier antenna"]:
    """No start suits all subcarriers. So each finds its least summed cost, and then all share the load."""
    cases, subcarriers, devices, antennas = paths.direct.shape
    apart = Paths.without_surface(paths.direct.reshape(-1, 1, devices, antennas))
    own_weights = weights if len(weights) == 1 else weights.repeat(subcarriers, 0)
    own = _from_starts(apart, own_weights, _SUMMED, None, None, 1)
    start = Beams(own.combiners.reshape(cases, subcarriers, antennas), own.phases[:cases])
    return refine(paths, weights, _BALANCING, start).combiners


def _round_by_stages(descent: "_BeamDescent", lanes: _Lanes, bits: int, draws: int) -> np.ndarray:
    """Fix the phases nearest to the grid first, and let the others and the combiner make up for them."""
    elements = lanes.phases.shape[1]
    free = np.ones_like(lanes.phases[:, :, 0])
    # The starts may all have converged to one point. So half of them round loosely, to part again.
    looseness = np.linspace(-1, 1, free.shape[2]).clip(0) * np.pi / 2**bits
    dither = np.exp(1j * looseness * np.random.default_rng(0).uniform(-1, 1, (draws, *free.shape[1:])))
    left = np.unique(np.round(elements * np.linspace(0, 1, _ROUNDINGS, endpoint=False) ** 1.5))
    for still_free in left[left < elements][::-1]:
        phases = _as_complex(lanes.phases)
        loose = np.where(free, phases * dither, phases)
        rounded = on_grid(loose, bits)
        distances = np.where(free, np.abs(loose - rounded), -1)
        ranks = distances.argsort(1, kind="stable").argsort(1)
        free = (ranks >= elements - still_free).astype(np.float32, order="C")
        lanes.phases = _as_planes(np.where(free, phases, rounded))
        if still_free:
            descent.follow(lanes, _AFTER_ROUNDING, free)
    return free


def on_grid(phases: Complex[np.ndarray, "..."], bits: int) -> Complex[np.ndarray, "..."]:
    """Round each angle to a multiple of 2π/2^bits."""
    step = 2 * np.pi / 2**bits
    return np.exp(1j * step * np.round(np.angle(phases).astype(float) / step))


class _BeamDescent:
    """Gains in the kernel's form: rows of unit norm, with all scale in the needs."""

    def __init__(self, paths: Paths, weights: np.ndarray) -> None:
        gains = paths.direct
        if paths.elements:
            paths = paths.levelled()
            gains = np.concatenate([paths.direct, paths.to_surface], axis=3)
        norms = np.sqrt(np.einsum("...i,...i", gains, gains.conj()).real)
        # No beam reaches a device without gains, so it must not sway the search.
        inverses = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
        amplitudes = weights[:, None] * inverses
        largest = amplitudes.max(axis=(1, 2), keepdims=True)
        self.needs = np.ascontiguousarray((amplitudes / np.where(largest > 0, largest, 1)) ** 2, np.float32)
        self.gains = np.ascontiguousarray(gains * inverses[..., None], np.complex64)
        self.from_surface = np.ascontiguousarray(paths.from_surface, np.complex64)

    def fresh_lanes(self, draws: int) -> _Lanes:
        cases, subcarriers, _ = self.needs.shape
        antennas, elements = self.from_surface.shape[1:]
        combiners, phases = _starts(antennas, elements, draws)
        copies = cases // draws
        return _Lanes(combiners[:, None].repeat(subcarriers, 1).repeat(copies, 0), phases.repeat(copies, 0))

    def follow(
        self, lanes: _Lanes, schedule: StepSchedule, free: np.ndarray | None = None
    ) -> Float[np.ndarray, "case lane"]:
        """Move the lanes, and return their costs up to a factor."""
        from airfed.kernels.cpu import beams

        if free is None:
            free = np.ones(lanes.phases[:, :, 0].shape, np.float32)
        costs = np.empty((len(self.needs), beams.STARTS), np.float32)
        problem = self.gains, self.from_surface, self.needs, free
        beams.descend(*problem, *_by_step(schedule), lanes.combiners, lanes.phases, costs)
        return costs

    def turn_elements(self, lanes: _Lanes, bits: int) -> None:
        """Move single phases to the next points of the grid, where that helps."""
        from airfed.kernels.cpu import beams

        turns = np.exp(2j * np.pi / 2**bits * np.array([1, -1][:bits])).astype(np.complex64)
        beams.turn_elements(self.gains, self.from_surface, self.needs, turns, lanes.combiners, lanes.phases)


@functools.cache
def _by_step(schedule: StepSchedule) -> tuple[np.ndarray, np.ndarray]:
    squarings = np.linspace(*schedule.sharpness, schedule.length).round().astype(np.int64)
    return squarings, np.geomspace(*schedule.steps, schedule.length).astype(np.float32)


@functools.lru_cache(maxsize=32)
def _starts(antennas: int, elements: int, draws: int) -> tuple[np.ndarray, np.ndarray]:
    """They never change, so a beam follows from its gains and weights alone."""
    from airfed.kernels.cpu.beams import STARTS

    generators = [np.random.default_rng(draw) for draw in range(draws)]
    combiners = np.array([one.normal(size=(antennas, STARTS, 2)) @ [1, 1j] for one in generators])
    phases = np.exp(2j * np.pi * np.array([one.random((elements, STARTS)) for one in generators]))
    return _as_planes(combiners / np.linalg.norm(combiners, axis=1, keepdims=True)), _as_planes(phases)


def _begin_at(lanes: _Lanes, start: Beams, which: slice) -> None:
    lanes.combiners[..., which] = _as_planes(start.combiners[..., None])
    lanes.phases[..., which] = _as_planes(start.phases[..., None])


def _best(lanes: _Lanes, costs: np.ndarray) -> Beams:
    cases, best = np.arange(len(costs)), costs.argmin(1)
    combiners = lanes.combiners[cases, ..., best].astype(float).view(complex)[..., 0]
    phases = lanes.phases[cases, ..., best].astype(float).view(complex)[..., 0]
    return Beams(combiners / np.linalg.norm(combiners, axis=2, keepdims=True), phases / np.abs(phases))


def _as_planes(points: Complex[np.ndarray, "... lane"]) -> Float[np.ndarray, "... 2 lane"]:
    return np.ascontiguousarray(np.stack([points.real, points.imag], axis=-2), np.float32)


def _as_complex(planes: Float[np.ndarray, "... 2 lane"]) -> Complex[np.ndarray, "... lane"]:
    return planes[..., 0, :] + 1j * planes[..., 1, :]
