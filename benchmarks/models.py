"""Networks as users write them, beside the built-in LeNet, the trainer for any module, and a plain script."""

from functools import partial

import torch
from frameworks import with_airfed, with_script
from job import alone, in_turns, main, print_ratios


def one_by_one(*job):
    # A hook keeps any network from being traced.
    torch.nn.modules.module.register_module_forward_hook(lambda *_: None)
    return with_airfed(*job)


def report():
    print("LeNet on MNIST, error-free")
    ways = {"built in": None, "as a class": "LeNet"}
    print_ratios(
        in_turns({way: partial(alone, with_airfed, "mnist", 100, name) for way, name in ways.items()})
    )
    for name, rounds in (("SmallDropout", 20), ("WideDropout", 4)):
        print(f"{name} on MNIST, error-free, {rounds} rounds")
        trainers = {"fused": with_airfed, "one-by-one": one_by_one, "Plain script": with_script}
        print_ratios(
            in_turns({way: partial(alone, run, "mnist", rounds, name) for way, run in trainers.items()})
        )


if __name__ == "__main__":
    main(report)
