"""The allocation for the shortest round beside SciPy's SLSQP, and what the clock adds to a LeNet round."""

import statistics
import time
from functools import partial

import numpy as np
from job import Job, alone, by_rounds, in_turns, main
from scipy import optimize

from airfed import allocation

NOISE_DENSITY, POWER, BITS = 10**-19.7, 0.2, 4 * 44_426
DROPS, ROUNDS = 9, 100
CELL = {
    "kind": "tight-scaling",
    "max_power": "23 dBm",
    "path_loss": {"law": "uma-nlos", "shadowing": "6 dB", "disc": {"radius": "200 m"}},
}
CLOCK = {
    "processor": {"clock": {"from": "0.5 GHz", "to": "2 GHz"}, "stragglers": {"delay": "0.1 s"}},
    "deadline": "100 s",
    "battery": "10 Wh",
}
LOSSES = {"circuit_power": "0.1 W", "amplifier_efficiency": 0.35}


def drop(devices, seed):
    """Return gains and computing times, for 50 kHz a device."""
    generator = np.random.default_rng(seed)
    gains = 10 ** generator.uniform(-12.5, -8.5, devices)
    return gains, POWER, BITS, generator.uniform(0.1, 0.5, devices), 5e4 * devices, NOISE_DENSITY


def ours(*problem):
    return allocation.shortest_round(*problem).seconds


def slsqp(gains, power, bits, computing, bandwidth, noise_density):
    """Minimise T over the bands in units of an equal share, with exact gradients and from equal bands."""
    count = len(gains)
    share = bandwidth / count
    snr = power * gains / (noise_density * share)

    def sending(bands):
        return bits * np.log(2) / (share * bands * np.log1p(snr / bands))

    def slopes(x):
        bands = x[:-1]
        rate_slope = np.log1p(snr / bands) - snr / (bands + snr)
        return np.c_[np.diag(sending(bands) * rate_slope / (bands * np.log1p(snr / bands))), np.ones(count)]

    constraints = [
        {"type": "ineq", "fun": lambda x: x[-1] - computing - sending(x[:-1]), "jac": slopes},
        {"type": "eq", "fun": lambda x: x[:-1].sum() - count, "jac": lambda x: np.r_[np.ones(count), 0]},
    ]
    start = np.r_[np.ones(count), (computing + sending(1)).max()]
    gradient = np.r_[np.zeros(count), 1]
    found = optimize.minimize(
        lambda x: (x[-1], gradient),
        start,
        jac=True,
        method="SLSQP",
        bounds=[(1e-6, None)] * (count + 1),
        constraints=constraints,
        options={"ftol": 1e-9, "maxiter": 500},
    )
    bands = found.x[:-1] * count / found.x[:-1].sum()
    return float((computing + sending(bands)).max())


def solving(name, devices):
    """Return the median seconds of a call, and the rounds that it finds."""
    solve = globals()[name]
    solve(*drop(devices, 0))
    times, rounds = [], []
    for seed in range(DROPS):
        problem = drop(devices, seed)
        began = time.perf_counter()
        rounds.append(solve(*problem))
        times.append(time.perf_counter() - began)
    return [statistics.median(times), *rounds]


def rounds_in_turns(links):
    return by_rounds([Job("mnist", {"link": link}).steps(ROUNDS) for link in links], ROUNDS)


def report():
    [seconds, *_] = in_turns({"ours": partial(alone, solving, "ours", 1_000)})["ours"]
    print(f"The shortest round of 1,000 devices: {1e3 * seconds:.2f} ms")
    found = in_turns({name: partial(alone, solving, name, 50) for name in ("ours", "slsqp")})
    (own, *own_rounds), (other, *other_rounds) = found.values()
    print(f"Of 50 devices: {1e3 * own:.3f} ms, and {1e3 * other:.2f} ms with SLSQP, {other / own:.1f} times")
    print(f"  Our round is at most {np.max(np.divide(own_rounds, other_rounds)):.12f} times SLSQP's")

    print("LeNet on MNIST, 20 devices")
    groups = {
        "the clock, error-free": ({"kind": "ideal"}, {"kind": "ideal"} | CLOCK),
        "the clock, over the air": (CELL, CELL | CLOCK | LOSSES),
        "ofdma in place of tight scaling": (CELL | CLOCK, CELL | CLOCK | {"kind": "ofdma"}),
        **{
            f"the {kind} downlink": (CELL, CELL | {"downlink": {"kind": kind, "max_power": "43 dBm"}})
            for kind in ("digital", "analog")
        },
    }
    times = in_turns({name: partial(alone, rounds_in_turns, links) for name, links in groups.items()})
    for name, (plain, timed) in times.items():
        print(f"  {name}: {1e3 * timed:.1f} ms against {1e3 * plain:.1f} ms, {timed / plain:.3f} times")


if __name__ == "__main__":
    main(report)
