"""Rounds on a GPU in airfed, a plain loop, a `torch.func.vmap` script and pfl, at equal precision."""

import argparse
import os
import tempfile
import time
from functools import partial

import frameworks
import numpy as np
import plain_script
import torch
from job import THREADS, Job, Laps, alone, in_turns, main

import airfed

JOBS = {
    # The data, the model, the ports (none for an error-free link) and the rounds of a turn.
    "mnist": ("mnist", "lenet", 0, 12),
    "mnist-20-ports": ("mnist", "lenet", 20, 12),
    "cifar10": ("cifar10", "cifar-cnn", 0, 12),
    "cifar10-100-ports": ("cifar10", "cifar-cnn", 100, 12),
    "resnet18": ("cifar10", "resnet18", 0, 4),
}


def with_airfed(job, rounds, device, tf32, backend=""):
    os.environ["AIRFED_BACKEND"] = backend
    laps = Laps()
    laps()
    for _ in job.steps(rounds, device=device, tf32=tf32):
        laps()
    return laps.median()


def with_script(job, rounds, device, ports, trainer):
    laps, rng = Laps(), np.random.default_rng(0)
    network, inputs, targets = (one.to(device) for one in (job.network(), job.inputs, job.targets))
    if trainer is plain_script.vmapped_updates:
        # vmap cannot take weights in the channels-last layout.
        network.to(memory_format=torch.contiguous_format)
    params, shares = plain_script.as_vector(network), job.setup.shares
    weights = params.new_full((len(shares),), 1 / len(shares))
    laps()
    for _ in range(rounds):
        updates = trainer(network, params, inputs, targets, shares, rng)
        if ports:
            power = job.experiment.link.max_power
            params += plain_script.over_the_air_in_torch(updates, weights, ports, power)[0]
        else:
            params += weights @ updates
        # Reading a value waits for the GPU, as airfed does once a round.
        assert params.isfinite().all()
        laps()
    return laps.median()


def time_job(name, device, tf32, turns):
    """Return the seconds of a round for each contestant."""
    data, model, ports, rounds = JOBS[name]
    link = {"link.channel.ports": ports, "link.max_power": "20 dBm"} if ports else {"link": "ideal"}
    job = Job(data, {"model": model} | link)
    # These are for the peers. airfed sets its own.
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    given = job, rounds, device
    contestants = {
        "airfed": partial(with_airfed, *given, tf32),
        "airfed, AIRFED_BACKEND=torch": partial(with_airfed, *given, tf32, "torch"),
        "Plain loop": partial(with_script, *given, ports, plain_script.local_updates),
        "vmap script": partial(with_script, *given, ports, plain_script.vmapped_updates),
    }
    if not ports:
        contestants["pfl"] = lambda: frameworks.train_in_pfl(*given)[0]
    if not tf32 and model != "resnet18":
        contestants[f"airfed on {THREADS} cores"] = partial(with_airfed, job, rounds, "cpu", False)
    return in_turns(contestants, turns)


def time_sweep(device, workers):
    """Return the seconds of `fair-fl-mnist` as a whole, and each run's final accuracy or None."""
    changes = {"data.path": os.environ["MNIST"]} if os.environ.get("MNIST") else {}
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        results = airfed.run("fair-fl-mnist", changes, out=folder, device=device, workers=workers)
        seconds = time.perf_counter() - began
        assert all(run.status != "failed" for run in results.runs)
        return seconds, [
            run.final["test_accuracy"] if run.status == "completed" else None for run in results.runs
        ]


def report_job(name, device, turns):
    for tf32 in (False, True):
        results = alone(time_job, name, device, tf32, turns)
        print(f"{name}, {'TF32' if tf32 else 'float32'}")
        for who, seconds in results.items():
            print(
                f"  {who}: {1e3 * seconds:.2f} ms a round, {seconds / results['airfed']:.2f} times",
                flush=True,
            )


def report_sweep(device):
    unit, on_cpu = alone(time_sweep, "cpu", THREADS)
    print(
        f"fair-fl-mnist, {len(on_cpu)} runs\n  {THREADS} cores: {unit:.1f} s, {on_cpu.count(None)} diverged"
    )
    for workers in (1, 4):
        seconds, on_gpu = alone(time_sweep, device, workers)
        gaps = abs(np.array(on_gpu, float) - np.array(on_cpu, float))
        print(
            f"  The GPU, workers = {workers}: {seconds:.1f} s, {unit / seconds:.2f} times as fast, "
            f"{on_gpu.count(None)} diverged. Final accuracies differ from the CPU's by "
            f"{np.nanmedian(gaps):.2%} in the median, and {np.nanmax(gaps):.2%} at most",
            flush=True,
        )


def report(jobs, device, turns):
    if not torch.cuda.is_available():
        print("PyTorch finds no GPU, so that part is left out.")
        return
    print(f"{torch.cuda.get_device_name(device)}, PyTorch {torch.__version__}")
    for name in jobs:
        if name == "sweep":
            report_sweep(device)
        else:
            report_job(name, device, turns)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=[*JOBS, "sweep"], default=[*JOBS, "sweep"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--turns", type=int, default=3)
    main(report, parser)
