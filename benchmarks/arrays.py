"""The max-min solver beside plain SCA, an MNIST round with an array, and the largest sizes."""

import statistics
import time
from functools import partial

import numpy as np
import torch
from job import Job, alone, in_turns, main, peak_megabytes
from scipy import optimize

from airfed import beamforming
from airfed.core.streams import Streams
from airfed.links.round import Round
from airfed.radio.beamforming.descent import FULL, quick_schedule, search
from airfed.radio.beamforming.paths import Paths
from airfed.schemes.catalogue import LINKS

DRAWS = 20
MOST_RESTARTS = 200
TURNS, ROUNDS_IN_A_TURN = 9, 5
FLAT = {"kind": "jakes", "spectrum": "flat"}
SETTINGS = {
    "a beam a round": {"coherence": "round", "channel": FLAT},
    "a beam a round, 10 ports": {"coherence": "round", "channel": FLAT | {"ports": 10}},
    "a beam a symbol": {"channel": FLAT},
    "a beam a symbol, 10 ports": {"channel": FLAT | {"ports": 10}},
    "a beam a subcarrier and symbol": {"channel": {"kind": "jakes"}},
}
SIZES = [(40, 5, 0), (40, 5, 40), (100, 64, 256), (1_000, 256, 0), (1_000, 256, 1_024)]
"""Devices, antennas and elements."""


def rayleigh(generator, *shape):
    return generator.normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)


def sca(direct, weights, convex_step, start=None):
    """Return J. By default from the matched filter, solve around the last f until that gains under 0.1%."""
    gains = direct / weights[:, None]
    # Rescaled, so that SLSQP's tolerances suit any path loss.
    scale = np.linalg.norm(gains, axis=1).min()
    gains = gains / scale
    combiner = np.linalg.svd(gains.T)[0][:, 0] if start is None else start
    combiner = combiner / abs(gains @ combiner.conj()).min()
    for _ in range(100):
        arriving = gains @ combiner.conj()
        # The limits are rows x ≥ floors. Without rows of unit norm, SLSQP gives up on unlike devices.
        rows = 2 * (gains * arriving.conj()[:, None]).view(float)
        norms = np.linalg.norm(rows, axis=1)
        before = combiner.view(float)
        found = convex_step(before, rows / norms[:, None], (1 + abs(arriving) ** 2) / norms)
        combiner = found.x.view(complex)
        if found.fun > (1 - 1e-3) * (before @ before):
            break
    return np.linalg.norm(combiner) ** 2 / abs(gains @ combiner.conj()).min() ** 2 / scale**2


def plain_step(start, rows, floors):
    limits = {"type": "ineq", "fun": lambda x: rows @ x - floors}
    return optimize.minimize(lambda x: x @ x, start, constraints=limits, method="SLSQP")


def tuned_step(start, rows, floors):
    limits = {"type": "ineq", "fun": lambda x: rows @ x - floors, "jac": lambda x: rows}
    return optimize.minimize(lambda x: x @ x, start, jac=lambda x: 2 * x, constraints=limits, method="SLSQP")


def restarted(direct, weights, wanted):
    """Start the tuned SCA anew until it is within 1% of a J that it is told."""
    generator = np.random.default_rng(0)
    least = sca(direct, weights, tuned_step)
    for _ in range(MOST_RESTARTS):
        if least < 1.01 * wanted:
            break
        least = min(least, sca(direct, weights, tuned_step, rayleigh(generator, direct.shape[1])))
    return least


def ours(direct, weights):
    return beamforming.solve(direct, weights).objective


def timed(work):
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def beside_sca():
    generator = np.random.default_rng(0)
    weights = np.full(40, 1 / 40)
    for name, losses in {"Rayleigh": np.ones(40), "two clusters": np.repeat([1e-6, 1e-7], 20)}.items():
        cases = [(rayleigh(generator, 40, 5) * losses[:, None], weights) for _ in range(DRAWS)]
        solvers = {
            "airfed": ours,
            "plain SCA": partial(sca, convex_step=plain_step),
            "SCA with gradients": partial(sca, convex_step=tuned_step),
        }
        contestants = {solver: partial(on_all, work, cases) for solver, work in solvers.items()}
        contestants["the same, restarted"] = partial(
            on_all, restarted, [(*case, ours(*case)) for case in cases]
        )
        figures = in_turns(contestants, 5)
        for solver, own in figures.items():
            ratios = own / figures["airfed"]
            print(
                f"  {name}, {solver}: {own[0] * 1e3:.2f} ms, of which we take {1 / ratios[0]:.3f}.",
                "J over ours: least {:.4f}, median {:.2f}, most {:.2f}".format(
                    *np.percentile(ratios[1:], [0, 50, 100])
                ),
            )


def on_all(solver, cases):
    """Return the mean seconds, and then each J."""
    seconds, costs = timed(lambda: [solver(*case) for case in cases])
    return [seconds / len(cases), *costs]


def as_in_a_link():
    """Print how far the shorter searches of a link end above `solve`."""
    generator = np.random.default_rng(0)
    for devices, antennas in ((20, 4), (40, 16)):
        direct, weights = rayleigh(generator, 100, 1, devices, antennas), np.ones((1, devices))
        paths = Paths.without_surface(direct)
        best = [ours(case[0], weights[0]) for case in direct]
        for name, schedule in {"a beam a round": FULL, "a beam a symbol": quick_schedule(paths)}.items():
            excess = 10 * np.log10(paths.costs(search(paths, weights, schedule), weights).max(1) / best)
            print(f"  {devices} devices, {antennas} antennas, {name}: {excess.mean():.2f} dB in the mean")


def seconds_a_round(steps):
    next(steps)  # Untimed: it loads the kernels and refills the caches.
    return statistics.median(next(steps).seconds for _ in range(ROUNDS_IN_A_TURN))


def rounds():
    job = Job("mnist")
    base = {"kind": "over-the-air", "max_power": "10 dBm", "threshold": 0.1, "port_rule": "strongest"}
    for name, settings in SETTINGS.items():
        contestants = {}
        for antennas in (1, 4):
            link = LINKS.make(base | settings | {"server": {"antennas": antennas}})
            contestants[antennas] = partial(seconds_a_round, job.steps(TURNS * (ROUNDS_IN_A_TURN + 1), link))
        one, four = in_turns(contestants, TURNS).values()
        print(f"  {name}: {one:.4f} s with one, {four:.4f} s with four, {four / one:.2f} times", flush=True)


def at_size(devices, antennas, elements):
    generator = np.random.default_rng(0)
    direct, weights = rayleigh(generator, devices, antennas), np.full(devices, 1 / devices)
    surface = 0.1 * rayleigh(generator, devices, elements), rayleigh(generator, antennas, elements)
    assert beamforming.solve(np.eye(2), [1, 1]).bound  # It loads the kernels and SciPy.
    before = peak_megabytes()
    seconds, beam = timed(lambda: beamforming.solve(direct, weights, *surface))
    # At this noise, to hear all devices costs as much as to leave a quarter out.
    selecting, _ = timed(lambda: beamforming.select(direct, weights, 0.25 / beam.objective, *surface))
    megabytes = peak_megabytes() - before
    bounding, bound = timed(lambda: beam.bound)
    return seconds, selecting, megabytes, bounding, peak_megabytes() - before, beam.objective / bound


def link_at_size(devices, antennas, elements):
    """Return the seconds and the memory of one flat round of a small model."""
    settings = {"server": {"antennas": antennas}, "surface": {"elements": elements}, "coherence": "round"}
    link = LINKS.make({"kind": "over-the-air", "max_power": "0 dBm", "channel": FLAT} | settings)

    def send(count):
        link.aggregate(torch.ones(count, 64), torch.ones(count), Round(0, Streams(0), np.arange(count)))

    send(1)  # It loads the kernels.
    before = peak_megabytes()
    seconds, _ = timed(partial(send, devices))
    return seconds, peak_megabytes() - before


def report():
    # First, since a process inherits the peak memory of the one that starts it.
    print("Devices, antennas and elements")
    for size in SIZES:
        figures = (
            "solve {:.3g} s, select {:.3g} s, {:.0f} MB more; bound {:.3g} s, {:.0f} MB more; J/bound {:.2f}"
        )
        print(f"  {size}: {figures.format(*alone(at_size, *size))}", flush=True)
    print("  A link at the last size: {:.3g} s, {:.0f} MB more".format(*alone(link_at_size, *SIZES[-1])))
    print("40 devices on 5 antennas, beside SCA")
    beside_sca()
    print("J of a link's search above that of solve")
    as_in_a_link()
    print("MNIST round, 4 antennas beside one")
    rounds()


if __name__ == "__main__":
    main(report)
