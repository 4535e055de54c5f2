"""Port mixing, port scores and channel inversion."""

from typing import Any

import numpy as np
from numpy import float32 as f32

from airfed.kernels.cpu import gaussians
from airfed.kernels.cpu.gaussians import LANES
from airfed.kernels.cpu.vectors import inline, item, leaf, like, load, store, summing_leaf, total_of, where

_BLOCK_GAINS = 256


@inline
def _tie(source: np.ndarray, own: np.ndarray, tie: np.ndarray, out: np.ndarray) -> None:
    ports, subcarriers = out.shape
    for u in range(ports):
        own_part, shared_part = own[u], tie[u]
        for f in range(subcarriers):
            out[u, f] = own_part * item(source, u * subcarriers + f) + shared_part * item(source, f)


@leaf
def _stream_tied(
    key: np.ndarray,
    start: int,
    devices: np.ndarray,
    own: np.ndarray,
    shared: np.ndarray,
    real: np.ndarray,
    imag: np.ndarray,
) -> None:
    """The same draws, a few ports at a time, so that nothing but the result leaves the first-level cache."""
    symbols, _, ports, subcarriers = real.shape
    block = max(1, _BLOCK_GAINS // subcarriers)
    words, radii, scratch = gaussians.workspace(block * subcarriers)
    first = gaussians.aligned(2 * subcarriers, f32)
    for row in range(symbols * devices.size):
        state = gaussians.threefry(key, start + row // devices.size, devices[row % devices.size])
        for begin in range(0, ports, block):
            count = min(block, ports - begin)
            state = gaussians.next_words(state, words, 2 * count * subcarriers)
            gaussians.find_radii(words, radii, scratch, count * subcarriers)
            for u in range(begin, begin + count):
                a, b, to = item(own, u), item(shared, u), (row * ports + u) * subcarriers
                for f in range(0, subcarriers, LANES):
                    x, y = gaussians.gaussian(words, radii, (u - begin) * subcarriers + f)
                    if u == 0:
                        store(first, f, x)
                        store(first, subcarriers + f, y)
                    store(real, to + f, b * load(first, f, LANES) + a * x)
                    store(imag, to + f, b * load(first, subcarriers + f, LANES) + a * y)


@leaf
def draw_tied_to_first(
    key: np.ndarray, start: int, devices: np.ndarray, tie: np.ndarray, real: np.ndarray, imag: np.ndarray
) -> None:
    """Fill planes [symbol, device, port, subcarrier] with h_u = √(1 - tie_u²) z_u + tie_u z_0."""
    symbols, _, ports, subcarriers = real.shape
    own, shared = np.sqrt(1 - tie * tie).astype(f32), tie.astype(f32)
    if subcarriers % LANES == 0:
        _stream_tied(key, start, devices, own, shared, real, imag)
        return
    space = gaussians.workspace(ports * subcarriers)
    for n in range(symbols):
        for m in range(devices.size):
            gaussians.draw(key, start + n, devices[m], space)
            _tie(space[1], own, shared, real[n, m])
            _tie(space[2], own, shared, imag[n, m])


@leaf
def draw_mixed(
    key: np.ndarray, start: int, devices: np.ndarray, factor: np.ndarray, real: np.ndarray, imag: np.ndarray
) -> None:
    """Fill planes [symbol, device, port, subcarrier] with h = factor z, for a factor [port, mode]."""
    symbols, _, _, subcarriers = real.shape
    modes = factor.shape[1]
    space = gaussians.workspace(modes * subcarriers)
    x = space[1][: modes * subcarriers].reshape(modes, subcarriers)
    y = space[2][: modes * subcarriers].reshape(modes, subcarriers)
    for n in range(symbols):
        for m in range(devices.size):
            gaussians.draw(key, start + n, devices[m], space)
            np.dot(factor, x, real[n, m])
            np.dot(factor, y, imag[n, m])


@leaf
def draw_blocks(
    key: np.ndarray,
    start: int,
    devices: np.ndarray,
    blocks: np.ndarray,
    share: float,
    real: np.ndarray,
    imag: np.ndarray,
) -> None:
    """Fill planes with h_u = √(1 - share) z_u + √share c_b, where b is the block of port u."""
    symbols, _, ports, subcarriers = real.shape
    own, common = f32(np.sqrt(1 - share)), f32(np.sqrt(share))
    space = gaussians.workspace((ports + blocks[-1] + 1) * subcarriers)
    for n in range(symbols):
        for m in range(devices.size):
            gaussians.draw(key, start + n, devices[m], space)
            for source, out in ((space[1], real[n, m]), (space[2], imag[n, m])):
                for u in range(ports):
                    centre = (ports + blocks[u]) * subcarriers
                    for f in range(subcarriers):
                        out[u, f] = own * item(source, u * subcarriers + f) + common * item(
                            source, centre + f
                        )


@leaf
def spread_taps(
    x: np.ndarray, y: np.ndarray, a: np.ndarray, b: np.ndarray, real: np.ndarray, imag: np.ndarray
) -> None:
    """Multiply x + jy [row, tap] by a + jb [tap, subcarrier]. Unlike BLAS, it rounds each row alike."""
    for row in range(x.shape[0]):
        real[row], imag[row] = 0, 0
        for tap in range(x.shape[1]):
            p, q = x[row, tap], y[row, tap]
            for f in range(a.shape[1]):
                real[row, f] += p * a[tap, f] - q * b[tap, f]
                imag[row, f] += p * b[tap, f] + q * a[tap, f]


@inline
def _kept_power(real: np.ndarray, imag: np.ndarray, at: int, floor: Any) -> Any:
    """Return one and |h|² where that reaches the floor, and else zero and one."""
    x, y = load(real, at, LANES), load(imag, at, LANES)
    power = x * x + y * y
    return where(power < floor, like(x, 0), 1), where(power < floor, like(x, 1), power)


@summing_leaf
def score_ports(real: np.ndarray, imag: np.ndarray, floor: Any, cost: np.ndarray, kept: np.ndarray) -> None:
    """For each row of gains, sum 1/|h|² and count the subcarriers, over those with |h|² ≥ floor."""
    rows, width = real.shape
    whole = width - width % (2 * LANES)
    for row in range(rows):
        total, count = f32(0), f32(0)
        if whole:
            totals = counts = like(load(real, 0, LANES), 0)
            for at in range(row * width, row * width + whole, 2 * LANES):
                keep_a, a = _kept_power(real, imag, at, floor)
                keep_b, b = _kept_power(real, imag, at + LANES, floor)
                # Two inverses for the price of one division.
                totals, counts = totals + (keep_a * b + keep_b * a) / (a * b), counts + keep_a + keep_b
            total, count = total_of(totals), total_of(counts)
        for f in range(whole, width):
            power = real[row, f] * real[row, f] + imag[row, f] * imag[row, f]
            keep = f32(1) if power >= floor else f32(0)
            total += keep / (power + (f32(1) - keep))
            count += keep
        cost[row], kept[row] = total, count


@leaf
def gather_power(real: np.ndarray, imag: np.ndarray, ports: np.ndarray, power: np.ndarray, at: int) -> None:
    """Write |h|² of the chosen ports [symbol, device] into power [device, slot], from the slot `at` on."""
    symbols, devices, _, subcarriers = real.shape
    for n in range(symbols):
        for m in range(devices):
            x, y = real[n, m, ports[n, m]], imag[n, m, ports[n, m]]
            out = power[m, at + n * subcarriers :]
            for f in range(subcarriers):
                out[f] = x[f] * x[f] + y[f] * y[f]


@summing_leaf
def invert(
    power: np.ndarray, floor: Any, values: np.ndarray, weights: np.ndarray, subcarriers: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Send weights × values [device, slot] through inverted channels, where |h|² ≥ floor.

    Returns the sum at the receiver [slot]; S and the transmit power at unit gain, both [symbol, device];
    and the number of values sent [device].
    """
    devices, slots = power.shape
    symbols = (slots + subcarriers - 1) // subcarriers
    received = np.zeros(slots)
    cost, load = np.empty((symbols, devices)), np.empty((symbols, devices))
    sent = np.zeros(devices)
    for m in range(devices):
        weight = weights[m]
        for n in range(symbols):
            span = slice(n * subcarriers, (n + 1) * subcarriers)
            gains, signal, out = power[m, span], values[m, span], received[span]
            total, energy, count = 0.0, 0.0, 0.0
            for f in range(gains.size):
                keep = f32(1) if gains[f] >= floor else f32(0)
                inverse = keep / (gains[f] + (f32(1) - keep))
                value = weight * signal[f] * keep
                out[f] += value
                total += inverse
                energy += value * value * inverse
                count += np.float64(keep)
            cost[n, m], load[n, m] = total, energy
            sent[m] += count
    return received, cost, load, sent
