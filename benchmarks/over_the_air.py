"""The radio link beside a NumPy script, taking turns in one process: alone, and inside real rounds."""

import itertools
import time
from functools import partial

import numpy as np
import plain_script
import torch
from job import THREADS, Job, alone, in_turns, main, peak_megabytes

from airfed.core.streams import Streams
from airfed.links.round import Round
from airfed.models.steps import one_torch_thread
from airfed.schemes.catalogue import LINKS

RNG = np.random.default_rng(0)


def make_link(ports):
    """With FAir-FL's conventions, which the NumPy scripts follow."""
    paper = {"threshold": 0.003, "port_rule": "hybrid", "senders": "own"}
    channel = {"kind": "reference-port", "ports": ports}
    return LINKS.make({"kind": "over-the-air", "max_power": "-5 dBm", "channel": channel} | paper)


def compare(name, ours, peers):
    """Each callable does the job once, and returns its seconds and its mean relative noise."""

    def ours_warm():
        ours()  # Untimed: it loads the kernels, refills the caches and lets the other side's threads go idle.
        return np.median([ours() for _ in range(5)], axis=0)

    results = in_turns({"airfed": ours_warm} | peers)
    print(name)
    for who, (seconds, noise) in results.items():
        print(f"  {who}: {seconds:.3f} s, {seconds / results['airfed'][0]:.1f} times, noise {noise:.4g}")


def timed(function, *arguments):
    began = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - began, result


def numpy_link(link, updates, tuned=False):
    weights = np.full(len(updates), 1 / len(updates))
    send = partial(plain_script.tuned_over_the_air, threads=THREADS) if tuned else plain_script.over_the_air
    seconds, (_, noise) = timed(send, updates, weights, link.channel.ports, link.max_power, RNG)
    return seconds, noise


def both_scripts(measure):
    return {"NumPy script": partial(measure, False), "tuned NumPy": partial(measure, True)}


def whole_round(ports=20):
    job, link = Job("mnist"), make_link(ports)
    steps, network = job.steps(100, link), job.network()
    params = plain_script.as_vector(network)

    def ours():
        step = next(steps)
        return step.seconds, step.metrics["relative_noise"]

    def peer(tuned):
        training, updates = timed(
            plain_script.local_updates, network, params, job.inputs, job.targets, job.setup.shares, RNG
        )
        sending, noise = numpy_link(link, updates.numpy(), tuned)
        return training + sending, noise

    compare(f"MNIST round, {ports} ports", ours, both_scripts(peer))


def link_alone(ports=100, devices=20, size=44_426):
    link, indices = make_link(ports), itertools.count()
    updates, weights = torch.randn(devices, size), torch.full((devices,), 1 / devices)

    def ours():
        round_ = Round(0, Streams(next(indices)), np.arange(devices), threads=THREADS)
        with one_torch_thread():
            seconds, delivery = timed(link.aggregate, updates, weights, round_)
        return seconds, delivery.metrics["relative_noise"]

    compare(f"Link alone, {ports} ports", ours, both_scripts(partial(numpy_link, link, updates.numpy())))


class Watched:
    """A link that notes its time and its input inside the training loop."""

    def __init__(self, link):
        self.link = link

    def aggregate(self, updates, weights, round_):
        self.updates = updates.numpy()
        self.seconds, delivery = timed(self.link.aggregate, updates, weights, round_)
        return delivery


def link_in_cifar_round(ports=100):
    watched = Watched(make_link(ports))
    steps = Job("cifar10").steps(100, watched)

    def ours():
        noise = next(steps).metrics["relative_noise"]
        return watched.seconds, noise

    compare(
        f"Link in a CIFAR-10 round, {ports} ports",
        ours,
        both_scripts(lambda tuned: numpy_link(watched.link, watched.updates, tuned)),
    )


def link_memory():
    link, updates, weights = make_link(100), torch.randn(10, 541_094), torch.full((10,), 0.1)
    round_ = Round(0, Streams(0), np.arange(10), threads=THREADS)
    link.aggregate(updates[:, :100], weights, round_)
    before = peak_megabytes()
    link.aggregate(updates, weights, round_)
    return peak_megabytes() - before


def report():
    print(f"CIFAR-10 link, 100 ports: adds {alone(link_memory):.0f} MB")
    whole_round()
    link_alone()
    link_in_cifar_round()


if __name__ == "__main__":
    main(report)
