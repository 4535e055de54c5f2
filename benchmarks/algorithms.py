"""What SCAFFOLD adds to a LeNet round, and what idle devices with state add."""

import tempfile
import time
from functools import partial

from job import THREADS, Job, Laps, alone, in_turns, main, peak_megabytes

import airfed

ROUNDS = 50
ROUNDS_WITH_CHECKPOINTS = 1_000


def round_seconds(changes):
    laps = Laps()
    laps()
    for _ in Job("mnist", {"link": "ideal", **changes}).steps(ROUNDS):
        laps()
    return laps.median()


def ten_of(devices):
    """Each of 10,000 devices holds six samples, so all batches have six."""
    training = {
        "algorithm": "scaffold",
        "participation": 10 / devices,
        "batch_size": 6,
        "learning_rate": 0.01,
    }
    return {"data.devices": devices, "training": training}


def whole_run(devices):
    """Return the seconds of a round with its share of the start and of the checkpoints, and the memory."""
    changes = {"sweep": {}, "link": "ideal", **Job.folder("mnist"), **ten_of(devices)}
    changes |= dict.fromkeys(["rounds", "evaluate_every"], ROUNDS_WITH_CHECKPOINTS)
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        [run] = airfed.run("fair-fl-mnist", changes, out=folder, threads=THREADS, progress=False).runs
        assert run.status == "completed"
        return (time.perf_counter() - began) / run.rounds, peak_megabytes()


def print_times(results):
    unit, *_ = results.values()
    for name, seconds in results.items():
        print(f"  {name}: {1e3 * seconds:.1f} ms a round, {seconds / unit:.2f} times", flush=True)


def report():
    print("LeNet on MNIST, error-free, 20 devices")
    cases = {name: {"training.algorithm": name} for name in ("fedavg", "scaffold", "fednova")}
    cases |= {"feddyn": {"training.algorithm": {"kind": "feddyn", "alpha": 0.2}}}
    cases |= {"adam": {"training": {"optimiser": "adam", "learning_rate": 0.001}}}
    cases |= {"crop-flip": {"training.augment": "crop-flip"}}
    print_times(in_turns({name: partial(alone, round_seconds, cases[name]) for name in cases}))
    counts = (100, 10_000)
    print("SCAFFOLD with ten devices in a round")
    print_times(in_turns({f"of {count:,}": partial(alone, round_seconds, ten_of(count)) for count in counts}))
    print(f"The same in a stored run of {ROUNDS_WITH_CHECKPOINTS:,} rounds")
    whole = in_turns({count: partial(alone, whole_run, count) for count in counts})
    print_times({f"of {count:,}, {size:,.0f} MB": seconds for count, (seconds, size) in whole.items()})


if __name__ == "__main__":
    main(report)
