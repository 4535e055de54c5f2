"""Frozen weights, which a run holds once and does not store. A checksum tells that they are the same."""

import zlib
from collections.abc import Collection, Iterable

import torch
from torch import Tensor, nn


def frozen_weights(network: nn.Module, changing: Collection[str] = ()) -> dict[str, Tensor]:
    """Return them under each of their names. One that is `changing` counts as a buffer."""
    named = dict(network.named_parameters(remove_duplicate=False))
    changed = {id(named[name]) for name in changing if name in named}
    saved = network.state_dict()
    return {
        name: weight
        for name, weight in named.items()
        if name in saved and not weight.requires_grad and id(weight) not in changed
    }


def checksum(tensors: Iterable[Tensor]) -> int:
    total = 0
    for tensor in tensors:
        total = zlib.crc32(
            tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data, total
        )
    return total
