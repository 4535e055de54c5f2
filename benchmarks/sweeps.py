"""What a user waits for: the start, a sweep on one worker and on two, and memory over many runs."""

import statistics
import subprocess
import sys
import tempfile
import time

from job import alone, in_turns, main, peak_megabytes

import airfed


def command(*arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "airfed", *arguments], capture_output=True, check=True)
    return time.perf_counter() - began


def quickstart():
    """Return the seconds of the command, of its rounds, and of the command again."""
    with tempfile.TemporaryDirectory() as folder:
        first, again = (command("run", "quickstart", "--out", folder) for _ in range(2))
        return first, airfed.load_results(folder).metrics()["seconds"].sum(), again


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


def report():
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
    main(report)
