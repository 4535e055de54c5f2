"""Rounds on a GPU in airfed, a plain loop, a `torch.func.vmap` script and pfl, at equal precision.

With DEVICE=cpu, it tries itself out on two rounds of each job. Those times mean nothing.
"""

import os
import tempfile
import time
from functools import partial

import frameworks
import numpy as np
import plain_script
import torch
from job import Job, Laps, alone, in_turns, main

import airfed

DEVICE = os.environ.get("DEVICE", "cuda")
IS_TRIAL = DEVICE == "cpu"
JOBS = {
    # The data, the model, the ports (none for an error-free link) and the rounds.
    "MNIST, 20 ports": ("mnist", "lenet", 20, 50),
    "MNIST, error-free": ("mnist", "lenet", 0, 50),
    "CIFAR-10, error-free": ("cifar10", "cifar-cnn", 0, 30),
    "ResNet-18 on CIFAR-10, error-free": ("cifar10", "resnet18", 0, 8),
}


def make_job(data, model, ports):
    link = {"link.channel.ports": ports, "link.max_power": "5 dBm"} if ports else {"link": "ideal"}
    return Job(data, {"model": model} | link | ({"data.devices": 2} if IS_TRIAL else {}))


def let_cudnn_tune(tf32):
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32


def with_airfed(data, model, ports, rounds, tf32, backend):
    os.environ["AIRFED_BACKEND"] = backend
    job, laps = make_job(data, model, ports), Laps()
    laps()
    for _ in job.steps(rounds, device=DEVICE, tf32=tf32):
        laps()
    return laps.median()


def with_script(data, model, ports, rounds, tf32, trainer):
    let_cudnn_tune(tf32)
    job, laps, rng = make_job(data, model, ports), Laps(), np.random.default_rng(0)
    network, inputs, targets = (one.to(DEVICE) for one in (job.network(), job.inputs, job.targets))
    if trainer == "vmapped_updates":
        # vmap cannot take weights in the channels-last layout.
        network.to(memory_format=torch.contiguous_format)
    params, shares = plain_script.as_vector(network), job.setup.shares
    weights = params.new_full((len(shares),), 1 / len(shares))
    laps()
    for _ in range(rounds):
        updates = getattr(plain_script, trainer)(network, params, inputs, targets, shares, rng)
        if ports:
            params += plain_script.over_the_air_in_torch(
                updates, weights, ports, job.experiment.link.max_power
            )[0]
        else:
            params += weights @ updates
        # Reading a value waits for the GPU, as airfed does once a round.
        assert params.isfinite().all()
        laps()
    return laps.median()


def with_pfl(data, model, ports, rounds, tf32):
    let_cudnn_tune(tf32)
    seconds, _ = frameworks.time_pfl(make_job(data, model, ports), rounds, DEVICE)
    return seconds


def paper_sweep(workers):
    path = {"data.path": os.environ["MNIST"]} if os.environ.get("MNIST") else {}
    changes = path | ({"rounds": 1} if IS_TRIAL else {})
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        runs = airfed.run(
            "fair-fl-mnist", changes, out=folder, device=DEVICE, workers=workers, progress=False
        ).runs
        assert all(run.status != "failed" for run in runs)
        return len(runs), time.perf_counter() - began


def report():
    if not (IS_TRIAL or torch.cuda.is_available()):
        print("PyTorch finds no GPU, so that part is left out.")
        return
    print("A trial on the CPU" if IS_TRIAL else torch.cuda.get_device_name(DEVICE))
    for tf32 in (False,) if IS_TRIAL else (False, True):
        for name, (data, model, ports, rounds) in JOBS.items():
            job = data, model, ports, 2 if IS_TRIAL else rounds, tf32
            contestants = {
                "airfed": partial(alone, with_airfed, *job, ""),
                "airfed, AIRFED_BACKEND=torch": partial(alone, with_airfed, *job, "torch"),
                "Plain loop": partial(alone, with_script, *job, "local_updates"),
                "vmap script": partial(alone, with_script, *job, "vmapped_updates"),
            }
            if not ports:
                contestants["pfl"] = partial(alone, with_pfl, *job)
            results = in_turns(contestants, turns=1 if IS_TRIAL else 3)
            print(f"{name}, {'TF32' if tf32 else 'float32'}")
            for who, seconds in results.items():
                print(
                    f"  {who}: {seconds:.4f} s a round, {seconds / results['airfed']:.2f} times", flush=True
                )
    for workers in (1,) if IS_TRIAL else (1, 4):
        print(
            "fair-fl-mnist with workers = {}: {} runs in {:.1f} s".format(
                workers, *alone(paper_sweep, workers)
            )
        )


if __name__ == "__main__":
    main(report)
