"""What a user waits for: the start, a sweep on one worker and on two, and memory over many runs."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from job import Job, alone, in_turns, main, peak_megabytes

import airfed

SIX_SEEDS = """
rounds = 25
model = "lenet"
data = { kind = "mnist", devices = 10 }
link = { kind = "over-the-air", max_power = "20 dBm" }
sweep = { seed = [0, 1, 2, 3, 4, 5] }
"""


def command(*arguments, **variables):
    began = time.perf_counter()
    line = [sys.executable, "-m", "airfed", *arguments]
    subprocess.run(line, capture_output=True, check=True, env=os.environ | variables)
    return time.perf_counter() - began


def quickstart():
    """Return the seconds of the command, of its rounds, and of the command again."""
    with tempfile.TemporaryDirectory() as folder:
        first, again = (command("run", "quickstart", "--out", folder) for _ in range(2))
        return first, airfed.load_results(folder).metrics()["seconds"].sum(), again


def six_seeds(*options, **variables):
    """Return the seconds of a whole command, with its start, an evaluation in each round and its report."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "six.toml")
        file.write_text(SIX_SEEDS)
        settings = [f"--set={key}={value}" for key, value in Job.folder("mnist").items()]
        return command("run", file, "--out", Path(folder, "out"), *settings, *options, **variables)


def sweep(changes, workers):
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        airfed.run(
            "quickstart", changes | {"cases": {}}, out=folder, workers=workers, threads=1, progress=False
        )
        return time.perf_counter() - began


def memory_after(*counts):
    peaks = []
    for count in counts:
        sweep({"rounds": 1, "sweep": {"seed": range(count)}}, workers=1)
        peaks.append(peak_megabytes())
    return peaks


def report_six_seeds(against):
    contestants = {"airfed": six_seeds, "on two workers": partial(six_seeds, "--workers=2")}
    if against:
        contestants |= {
            f"{against} {name}": partial(one, PYTHONPATH=against) for name, one in contestants.items()
        }
    in_turns(contestants, turns=1)  # Untimed: it may have to compile the kernels.
    for name, seconds in in_turns(contestants).items():
        print(f"Six seeds on MNIST, {name}: {seconds:.2f} s", flush=True)


def report(against):
    report_six_seeds(against)
    print(f"airfed --help: {statistics.median(command('--help') for _ in range(5)):.2f} s")
    quickstart()  # Untimed: it may have to compile the kernels.
    first, rounds, again = in_turns({"quickstart": quickstart})["quickstart"]
    print(
        f"airfed run quickstart: {first:.1f} s, {first / rounds:.2f} times its rounds; again: {again:.2f} s"
    )
    one, two = (
        alone(sweep, {"rounds": 60, "sweep": {"seed": list(range(12))}}, workers) for workers in (1, 2)
    )
    print(f"12 runs at one thread: {one:.1f} s on one worker, {two:.1f} s on two, ratio {one / two:.2f}")
    print(
        "Peak memory: {:.0f} MB after 10 runs, {:.0f} MB after 100 more".format(*alone(memory_after, 10, 100))
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", help="The folder src of another checkout, to time its sweep in turns.")
    main(report, parser)
