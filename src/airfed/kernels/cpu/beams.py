"""Descent on the largest cost of any device, from many starts at once: one in each lane of a vector.

A device's cost is Σ_k need_k/|z_k|² over its subcarriers k, with z = f^H (d + G diag(θ) r). The descent is on
a soft maximum of the costs' logarithms. Its sharpness is a power of two, so it needs no exponential.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32

from airfed.kernels.cpu.vectors import (
    bare_inline,
    bare_part,
    inline,
    item,
    leaf,
    like,
    load,
    sqrt,
    store,
    where,
)

STARTS = 16
_MOMENTUM = f32(0.7)
_SWEEPS = 3
_TINY = f32(1e-30)
_NEGLIGIBLE = f32(1e-12)
"""Smaller shares count as zero, since their squares would be slow subnormal numbers."""


class Workspace(NamedTuple):
    """Arrays [..., lane], or [..., real and imaginary part, lane]."""

    combiners: np.ndarray
    phases: np.ndarray
    combiner_speeds: np.ndarray
    phase_speeds: np.ndarray
    factors: np.ndarray
    """[subcarrier, path]: z is the sum of these times the gains, direct ones first."""
    arriving: np.ndarray
    """z [subcarrier, device]."""
    costs: np.ndarray
    pulls: np.ndarray
    """[device]: the derivative of the soft maximum by each cost, up to a factor."""
    terms: np.ndarray
    """[device]: each one's pull on one subcarrier, over its z."""
    sums: np.ndarray
    """[path]: those terms times the gains, summed over the devices."""
    slopes: np.ndarray
    """[element]: the derivative by each phase."""


@bare_inline
def _get(array: np.ndarray, index: int) -> Any:
    return load(array, 2 * index * STARTS, STARTS), load(array, (2 * index + 1) * STARTS, STARTS)


@bare_inline
def _put(array: np.ndarray, index: int, real: Any, imag: Any) -> None:
    store(array, 2 * index * STARTS, real)
    store(array, (2 * index + 1) * STARTS, imag)


@bare_inline
def _zeros(work: Workspace) -> Any:
    return like(load(work.costs, 0, STARTS), 0)


@bare_inline
def _dot(
    numbers: np.ndarray, first: int, stride: int, vectors: np.ndarray, start: int, count: int, zero: Any
) -> Any:
    """Return Σ_i numbers[first + i stride] vectors[start + i]. Four sums hide the latency of each."""
    real, minus, imag, plus = zero, zero, zero, zero
    for index in range(count):
        number = item(numbers, first + index * stride)
        x, y = _get(vectors, start + index)
        real = real + x * number.real
        minus = minus + y * number.imag
        imag = imag + x * number.imag
        plus = plus + y * number.real
    return real - minus, imag + plus


@inline
def _room(subcarriers: int, devices: int, antennas: int, elements: int) -> Workspace:
    pairs, paths = 2 * STARTS, antennas + elements
    return Workspace(
        combiners=np.zeros(subcarriers * antennas * pairs, f32),
        phases=np.zeros(elements * pairs, f32),
        combiner_speeds=np.zeros(subcarriers * antennas * pairs, f32),
        phase_speeds=np.zeros(elements * STARTS, f32),
        factors=np.zeros(subcarriers * paths * pairs, f32),
        arriving=np.zeros(subcarriers * devices * pairs, f32),
        costs=np.zeros((devices, STARTS), f32),
        pulls=np.zeros(devices * STARTS, f32),
        terms=np.zeros(devices * pairs, f32),
        sums=np.zeros(paths * pairs, f32),
        slopes=np.zeros(elements * STARTS, f32),
    )


@bare_part
def _begin(work: Workspace, combiners: np.ndarray, phases: np.ndarray) -> None:
    """Stand still at these points."""
    for at in range(0, combiners.size, STARTS):
        store(work.combiners, at, load(combiners, at, STARTS))
        store(work.combiner_speeds, at, _zeros(work))
    for element in range(len(phases)):
        x, y = _get(phases, element)
        _put(work.phases, element, x, y)
        store(work.phase_speeds, element * STARTS, _zeros(work))


@bare_inline
def _largest_cost(work: Workspace) -> Any:
    largest = _zeros(work) + _TINY
    for device in range(len(work.costs)):
        cost = load(work.costs, device * STARTS, STARTS)
        largest = where(cost > largest, cost, largest)
    return largest


@bare_part
def _find_costs(gains: np.ndarray, from_surface: np.ndarray, needs: np.ndarray, work: Workspace) -> None:
    subcarriers, devices, paths = gains.shape
    antennas, elements = from_surface.shape
    zero = _zeros(work)
    for device in range(devices):
        store(work.costs, device * STARTS, zero)
    for k in range(subcarriers):
        for antenna in range(antennas):
            x, y = _get(work.combiners, k * antennas + antenna)
            _put(work.factors, k * paths + antenna, x, zero - y)
        for element in range(elements):
            x, y = _dot(from_surface, element, elements, work.factors, k * paths, antennas, zero)
            a, b = _get(work.phases, element)
            _put(work.factors, k * paths + antennas + element, x * a - y * b, x * b + y * a)
        for device in range(devices):
            row = k * devices + device
            x, y = _dot(gains, row * paths, 1, work.factors, k * paths, paths, zero)
            _put(work.arriving, row, x, y)
            cost = load(work.costs, device * STARTS, STARTS) + item(needs, row) / (x * x + y * y + _TINY)
            store(work.costs, device * STARTS, cost)


@bare_part
def _find_pulls(work: Workspace, largest: Any, squarings: int) -> None:
    """Each is (cost/largest)^(2^squarings) over the cost."""
    for device in range(len(work.costs)):
        cost = load(work.costs, device * STARTS, STARTS) + _TINY
        share = cost / largest
        for _ in range(squarings):
            share = where(share > _NEGLIGIBLE, share, 0)
            share = share * share
        store(work.pulls, device * STARTS, where(share > _NEGLIGIBLE, share, 0) / cost)


@bare_part
def _step_combiner(
    gains: np.ndarray, from_surface: np.ndarray, needs: np.ndarray, work: Workspace, k: int, step: f32
) -> None:
    """Move the combiner of subcarrier k, and add that subcarrier's part to the slopes of the phases."""
    _, devices, paths = gains.shape
    antennas, elements = from_surface.shape
    zero = _zeros(work)
    total = zero
    for device in range(devices):
        x, y = _get(work.arriving, k * devices + device)
        inverse = 1 / (x * x + y * y + _TINY)
        pull = load(work.pulls, device * STARTS, STARTS) * (item(needs, k * devices + device) * inverse)
        total = total + pull
        _put(work.terms, device, pull * (x * inverse), zero - pull * (y * inverse))
    for path in range(paths):
        x, y = _dot(gains, k * devices * paths + path, paths, work.terms, 0, devices, zero)
        _put(work.sums, path, x, y)

    for element in range(elements):
        x, y = _get(work.sums, antennas + element)
        a, b = _get(work.factors, k * paths + antennas + element)
        store(work.slopes, element * STARTS, load(work.slopes, element * STARTS, STARTS) - (x * b + y * a))
        a, b = _get(work.phases, element)
        _put(work.sums, antennas + element, x * a - y * b, x * b + y * a)

    square = zero + _TINY
    for antenna in range(antennas):
        x, y = _dot(from_surface, antenna * elements, 1, work.sums, antennas, elements, zero)
        direct_x, direct_y = _get(work.sums, antenna)
        a, b = _get(work.combiners, k * antennas + antenna)
        # Without its part along f, which a combiner of unit norm cannot follow.
        x, y = x + direct_x - total * a, y + direct_y - total * b
        _put(work.sums, antenna, x, y)
        square = square + x * x + y * y

    scale = step / sqrt(square)
    square = zero
    for antenna in range(antennas):
        x, y = _get(work.sums, antenna)
        a, b = _get(work.combiner_speeds, k * antennas + antenna)
        x, y = a * _MOMENTUM + x * scale, b * _MOMENTUM + y * scale
        _put(work.combiner_speeds, k * antennas + antenna, x, y)
        a, b = _get(work.combiners, k * antennas + antenna)
        x, y = x + a, y + b
        _put(work.combiners, k * antennas + antenna, x, y)
        square = square + x * x + y * y
    scale = 1 / sqrt(square)
    for antenna in range(antennas):
        x, y = _get(work.combiners, k * antennas + antenna)
        _put(work.combiners, k * antennas + antenna, x * scale, y * scale)


@bare_part
def _step_phases(work: Workspace, free: np.ndarray, step: f32) -> None:
    """Turn the free phases by `step` in the root mean square, and clear the slopes."""
    zero = _zeros(work)
    square, count = zero + _TINY, zero
    for element in range(len(free)):
        is_free = load(free, element * STARTS, STARTS)
        slope = load(work.slopes, element * STARTS, STARTS) * is_free
        square = square + slope * slope
        count = count + is_free
    scale = step * sqrt(count) / sqrt(square)
    for element in range(len(free)):
        at = element * STARTS
        slope = load(work.slopes, at, STARTS) * load(free, at, STARTS)
        turn = load(work.phase_speeds, at, STARTS) * _MOMENTUM + slope * scale
        store(work.phase_speeds, at, turn)
        store(work.slopes, at, zero)
        a, b = _get(work.phases, element)
        x, y = a - b * turn, b + a * turn
        length = sqrt(x * x + y * y)
        _put(work.phases, element, x / length, y / length)


@bare_inline
def _copy_where(lanes: Any, source: np.ndarray, target: np.ndarray) -> None:
    for at in range(0, source.size, STARTS):
        store(target, at, where(lanes, load(source, at, STARTS), load(target, at, STARTS)))


@leaf
def descend(
    gains: np.ndarray,
    from_surface: np.ndarray,
    needs: np.ndarray,
    free: np.ndarray,
    squarings: np.ndarray,
    steps: np.ndarray,
    combiners: np.ndarray,
    phases: np.ndarray,
    least: np.ndarray,
) -> None:
    """Replace each start by the best point on its way, and write that point's largest cost into `least`.

    The first axis of each array is the case. All cases share `gains` or `from_surface` if it has only one.

    Args:
        gains: [subcarrier, device, path], each row of unit norm. The paths are d, and then r.
        from_surface: G [antenna, element].
        needs: [subcarrier, device], at most one. Zero leaves a device out.
        free: [element, lane], zero for a phase that must stay and else one.
        combiners: [subcarrier, antenna, part, lane].
        phases: [element, part, lane].
    """
    _, subcarriers, devices, _ = gains.shape
    antennas, elements = from_surface.shape[1:]
    work = _room(subcarriers, devices, antennas, elements)
    zero = _zeros(work)
    for case in range(len(needs)):
        own_gains = gains[case % len(gains)]
        own_surface = from_surface[case % len(from_surface)]
        _begin(work, combiners[case], phases[case])
        best = zero + f32(np.inf)
        for number in range(len(steps) + 1):
            _find_costs(own_gains, own_surface, needs[case], work)
            largest = _largest_cost(work)
            is_better = largest < best
            best = where(is_better, largest, best)
            _copy_where(is_better, work.combiners, combiners[case])
            _copy_where(is_better, work.phases, phases[case])
            if number < len(steps):
                _find_pulls(work, largest, squarings[number])
                for k in range(subcarriers):
                    _step_combiner(own_gains, own_surface, needs[case], work, k, steps[number])
                _step_phases(work, free[case], steps[number])
        store(least, case * STARTS, best)


@leaf
def turn_elements(
    gains: np.ndarray,
    from_surface: np.ndarray,
    needs: np.ndarray,
    turns: np.ndarray,
    combiners: np.ndarray,
    phases: np.ndarray,
) -> None:
    """Turn one phase after another by any of the factors `turns` that lowers the largest cost.

    The combiners stay. The other arguments are those of `descend`.
    """
    _, subcarriers, devices, paths = gains.shape
    antennas, elements = from_surface.shape[1:]
    work = _room(subcarriers, devices, antennas, elements)
    tried = np.empty_like(work.arriving)
    zero = _zeros(work)
    for case in range(len(needs)):
        own_gains = gains[case % len(gains)]
        _begin(work, combiners[case], phases[case])
        _find_costs(own_gains, from_surface[case % len(from_surface)], needs[case], work)
        best = _largest_cost(work)
        for attempt in range(_SWEEPS * elements * len(turns)):
            element = attempt // len(turns) % elements
            turn = turns[attempt % len(turns)]
            for device in range(devices):
                cost = zero
                for k in range(subcarriers):
                    row = k * devices + device
                    change = item(own_gains, row * paths + antennas + element) * (turn - f32(1))
                    a, b = _times(_get(work.factors, k * paths + antennas + element), change)
                    x, y = _get(work.arriving, row)
                    x, y = x + a, y + b
                    _put(tried, row, x, y)
                    cost = cost + item(needs[case], row) / (x * x + y * y + _TINY)
                store(work.costs, device * STARTS, cost)
            largest = _largest_cost(work)
            is_better = largest < best
            best = where(is_better, largest, best)
            _copy_where(is_better, tried, work.arriving)
            _turn_where(is_better, phases[case], element, turn)
            for k in range(subcarriers):
                _turn_where(is_better, work.factors, k * paths + antennas + element, turn)


@bare_inline
def _times(vector: Any, number: np.complex64) -> Any:
    x, y = vector
    return x * number.real - y * number.imag, x * number.imag + y * number.real


@bare_inline
def _turn_where(lanes: Any, array: np.ndarray, index: int, turn: np.complex64) -> None:
    x, y = _get(array, index)
    a, b = _times((x, y), turn)
    _put(array, index, where(lanes, a, x), where(lanes, b, y))
