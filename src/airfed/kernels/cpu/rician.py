"""The chance that a Rician signal beats Rician interferers and noise."""

import math

import numpy as np

from airfed.kernels.cpu.vectors import inline, leaf


@inline
def _add_interferer(
    ratio: np.ndarray, plain: np.ndarray, weighted: np.ndarray, factor: float, q: np.ndarray, flow: np.ndarray
) -> None:
    """Carry on the sums of q_(m-n) r^n and of n q_(m-n) r^n over n, and add their part of m q_m."""
    for n in range(len(q)):
        first = ratio[n] * (q[n] + plain[n])
        second = ratio[n] * weighted[n] + first
        plain[n], weighted[n] = first, second
        flow[n] += first + factor * (1 - ratio[n]) * second


@leaf
def beats(
    scale: np.ndarray, interferers: np.ndarray, noise: float, factor: float, tail: np.ndarray
) -> np.ndarray:
    """Return P(h ≥ scale (Σ a_j h_j + noise)), for scale [row, column] and mean powers a [row, j].

    The fading powers h have unit mean and the Rician factor K, and tail[m] = P(Poisson(K) ≥ m). The result
    is Σ q_m tail[m], where q is the law of a Poisson count whose mean is (K + 1) times the right-hand side.
    """
    out, columns, sources = np.empty(scale.shape), scale.shape[1], interferers.shape[1]
    ratio, plain, weighted = (
        np.empty((sources, columns)),
        np.empty((sources, columns)),
        np.empty((sources, columns)),
    )
    quiet, flow, q, log_unit = np.empty(columns), np.empty(columns), np.empty(columns), np.empty(columns)
    for row in range(len(scale)):
        # q is held in units of e^log_unit, since q_0 underflows at a large K.
        for n in range(columns):
            quiet[n] = min((factor + 1) * noise * scale[row, n], 1e9)
            q[n], log_unit[n] = 1, -quiet[n]
        for j in range(sources):
            for n in range(columns):
                load = min(scale[row, n] * interferers[row, j], 1e100)
                ratio[j, n], plain[j, n], weighted[j, n] = load / (1 + load), 0, 0
                q[n] /= 1 + load
                log_unit[n] -= factor * ratio[j, n]
        total = q.copy()
        for m in range(1, len(tail)):
            for n in range(columns):
                flow[n] = quiet[n] * q[n]
            for j in range(sources):
                _add_interferer(ratio[j], plain[j], weighted[j], factor, q, flow)
            inverse, chance = 1 / m, tail[m]
            for n in range(columns):
                q[n] = flow[n] * inverse
                total[n] += q[n] * chance
            # Sixteen steps raise q by at most 1e144.
            if m % 16 == 0:
                for n in range(columns):
                    if q[n] > 1e100:
                        unit = q[n]
                        q[n], total[n], log_unit[n] = 1, total[n] / unit, log_unit[n] + math.log(unit)
                        for j in range(sources):
                            plain[j, n], weighted[j, n] = plain[j, n] / unit, weighted[j, n] / unit
        for n in range(columns):
            out[row, n] = min(1.0, math.exp(log_unit[n]) * total[n])
    return out


@leaf
def best_sinr(powers: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the best port's SINR in each draw, for powers [source, port, draw] with the wanted one first.

    `shares` holds the noise, and then each interferer's mean power.
    """
    best, heard = np.zeros(powers.shape[2], np.float32), np.empty(powers.shape[2], np.float32)
    for port in range(powers.shape[1]):
        heard[:] = shares[0]
        for source in range(1, len(shares)):
            for n in range(len(best)):
                heard[n] += shares[source] * powers[source, port, n]
        for n in range(len(best)):
            best[n] = max(best[n], powers[0, port, n] / heard[n])
    return best


@leaf
def look_up(level: np.ndarray, table: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Return the chance to reach level [row, column], from log quantiles [row, k] at the chances `logits`."""
    out = np.empty(level.shape)
    for row, column in np.ndindex(level.shape):
        x, knots = np.log(level[row, column]), table[row]
        high = min(max(np.searchsorted(knots, x), 1), len(knots) - 1)
        # Past the ends, the slope comes from several knots, since one step rests on few draws.
        low, high = (0, 6) if x < knots[0] else (high - 6, high) if x > knots[-1] else (high - 1, high)
        slope = (logits[high] - logits[low]) / max(knots[high] - knots[low], 1e-12)
        out[row, column] = 1 / (1 + np.exp(logits[low] + slope * (x - knots[low])))
    return out
