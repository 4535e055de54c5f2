"""Time the swarm's solvers and its searches for a goal, and then a thousand seeds of training."""

import statistics
import tempfile
import time

import airfed

POWER = "link.limits.total_power"
BAND = "link.limits.total_uplink_bandwidth"
FIFTY = {
    "data.device_column": "",
    "data.devices": 50,
    "data.features": ["x1", "x2", "x3", "x4", "x5"],
    "link.followers": [],
    "link.limits.separation": "1 m",
    "link.formation": {
        "shape": "vee",
        "count": 50,
        "spacing": "2 m",
        "control_delay": "34.4 ms",
        "interferers": [{"position": [-130, -20], "boresight": "0 rad", "power": "0.5 W"}],
    },
}
CASES = {
    "The paper's": {},
    "1 W cap": {POWER: "1 W"},
    "5 MHz shared": {BAND: "5 MHz"},
    "1 MHz shared": {BAND: "1 MHz"},
    "1 W cap, 5 MHz shared": {POWER: "1 W", BAND: "5 MHz"},
    "50 followers": FIFTY,
    "50 followers, 5 W cap": FIFTY | {POWER: "5 W"},
    "50 followers, 5 W cap, 10 MHz shared": FIFTY | {POWER: "5 W", BAND: "10 MHz"},
}
DUAL_CASES = ("The paper's", "1 W cap", "5 MHz shared")
SAMPLE_SEEDS = 6

RADII = {f"link.followers.{index}.radius": "10 m" for index in range(5)}
THIRTY = FIFTY | {"data.devices": 30, "link.formation": FIFTY["link.formation"] | {"count": 30}}
EVERYTHING = ["round_time", "leader.position", "boresights", "followers.position"]
GOALS = ("time", "energy")
SEARCHES = {
    "5 followers, the round": ({}, EVERYTHING[:1]),
    "5 followers, everything": (RADII, EVERYTHING),
    "30 followers, the round and the leader": (THIRTY, EVERYTHING[:2]),
}


def solve(case, solver, seeds):
    changes = {"link.allocation.solver": solver, "sweep.link.allocation.sample_seed": range(seeds)}
    designs = airfed.design("swarm-paper", CASES[case] | changes)
    feasible = [one["objective"] for one in designs if one["feasible"]]
    seconds = statistics.median(one["solver_seconds"] for one in designs)
    median = statistics.median(one["objective"] for one in designs)
    best = f"{max(feasible):.2f}" if feasible else "-"
    print(
        f"| {case} | {solver} | {seconds:.2f} | {median:.2f} | {best} | {seeds - len(feasible)} of {seeds} |"
    )


def search(case, goal):
    overrides, free = SEARCHES[case]
    allocation = {"kind": "optimal", "goal": goal, "free": free}
    began = time.perf_counter()
    [design] = airfed.design("swarm", overrides | {"link.allocation": allocation})
    seconds = time.perf_counter() - began
    figure = design["goal"]["figure"]
    before = design["goal"]["before"][figure]
    print(f"| {case} | {goal} | {seconds:.1f} | {before:.4g} | {design[figure]:.4g} | {design['feasible']} |")


def searches():
    print("| What is free | Goal | Seconds | The paper's design | Ours | Feasible |")
    for case in SEARCHES:
        for goal in GOALS:
            search(case, goal)


def many_seeds(count=1_000):
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        table = airfed.run("swarm", {"sweep.seed": range(count)}, out=out, progress=False).table()
        seconds = time.perf_counter() - began
    print(
        f"{count} seeds: {seconds:.1f} s; the mean gap meets the target in round "
        f"{table['mean_reaches_target'][0]:.0f}"
    )


if __name__ == "__main__":
    print("| Case | Solver | Seconds | Median objective | Best feasible | Infeasible |")
    for name in CASES:
        solve(name, "quadrature", 1)
        if name in DUAL_CASES:
            solve(name, "dual-subgradient", SAMPLE_SEEDS)
            solve(name, "dual-ellipsoid", SAMPLE_SEEDS)
    searches()
    many_seeds()
