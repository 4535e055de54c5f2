"""FAir-FL as a researcher would script it: a PyTorch loop over devices and a NumPy channel.

It is the peer in the benchmark, so it is written with care: vectorised over devices, ports and
subcarriers, with NumPy's fastest generator and no copies of the model.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from scipy.special import j0
from torch.func import functional_call, grad, vmap
from torch.nn.functional import cross_entropy


def as_vector(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


@torch.no_grad()
def load(model, params):
    """It copies, so that the weights keep their layout."""
    weights = list(model.parameters())
    for weight, values in zip(weights, params.split([one.numel() for one in weights]), strict=True):
        weight.copy_(values.view(weight.shape))


def _batches(shares, rng, steps, batch, device):
    picked = [[rng.choice(share, batch, replace=False) for _ in range(steps)] for share in shares]
    return torch.from_numpy(np.array(picked)).to(device)


def local_updates(model, params, inputs, targets, shares, rng, steps=5, batch=64, rate=0.1):
    updates = []
    optimiser = torch.optim.SGD(model.parameters(), lr=rate)
    for batches in _batches(shares, rng, steps, batch, params.device):
        load(model, params)
        for picked in batches:
            optimiser.zero_grad()
            cross_entropy(model(inputs[picked]), targets[picked]).backward()
            optimiser.step()
        updates.append(as_vector(model) - params)
    return torch.stack(updates)


def vmapped_updates(model, params, inputs, targets, shares, rng, steps=5, batch=64, rate=0.1):
    """The same for all devices at once."""

    def loss(weights, buffers, x, y):
        return cross_entropy(functional_call(model, (weights, buffers), x), y)

    def copies(named):
        return {name: value.detach().repeat(len(shares), *[1] * value.ndim) for name, value in named}

    load(model, params)
    weights, buffers = copies(model.named_parameters()), copies(model.named_buffers())
    for picked in _batches(shares, rng, steps, batch, params.device).unbind(1):
        gradients = vmap(grad(loss), randomness="different")(
            weights, buffers, inputs[picked], targets[picked]
        )
        torch._foreach_sub_(list(weights.values()), list(gradients.values()), alpha=rate)
    return torch.cat([weight.flatten(1) for weight in weights.values()], dim=1) - params


def over_the_air(updates, weights, ports, power, rng, noise=1e-8, subcarriers=64, tau=0.003, psi=0.001):
    """Return the server's estimate, and the mean relative noise as a check on the physics."""
    devices, size = updates.shape
    mu = j0(2 * np.pi * np.linspace(0, 0.5, ports))[:, None]
    beta, rows = np.abs(updates).max(), np.arange(devices)
    estimate, relative = np.empty(size), []
    for start in range(0, size, subcarriers):
        block = updates[:, start : start + subcarriers]
        shape = (devices, ports, block.shape[1])
        z = (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / np.sqrt(2)
        gain = np.abs(np.sqrt(1 - mu**2) * z + mu * z[:, :1]) ** 2
        keep = gain >= tau**2
        cost = (keep / gain).sum(axis=2)
        chosen = keep.sum(axis=2).argmax(axis=1)
        if cost[rows, chosen].max() * noise / (2 * power) > psi:
            chosen = cost.argmin(axis=1)
        relative.append(cost[rows, chosen].max() * noise / (2 * power))
        received = weights @ (block * keep[rows, chosen])
        estimate[start : start + subcarriers] = rng.normal(received, beta * np.sqrt(relative[-1]))
    return estimate, np.mean(relative)


def tuned_over_the_air(
    updates, weights, ports, power, rng, threads, noise=1e-8, width=64, tau=0.003, psi=0.001
):
    """The same as fast as we could make NumPy: float32 planes, work in place, and a thread for each core."""
    devices, size = updates.shape
    mu = j0(2 * np.pi * np.linspace(0, 0.5, ports))[:, None]
    own, shared = (np.sqrt(0.5) * np.array([np.sqrt(1 - mu**2), mu])).astype(np.float32)
    beta, rows = np.abs(updates).max(), np.arange(devices)
    estimate = np.empty(size)

    def symbol(start, rng):
        block = updates[:, start : start + width]
        h = rng.standard_normal((2, devices, ports, block.shape[1]), np.float32)
        first = shared * h[:, :, :1]
        h *= own
        h += first
        gain = np.square(h, out=h).sum(axis=0)
        keep = gain >= tau**2
        cost = np.divide(keep, gain, out=gain).sum(axis=2)
        chosen = np.count_nonzero(keep, axis=2).argmax(axis=1)
        if cost[rows, chosen].max() * noise / (2 * power) > psi:
            chosen = cost.argmin(axis=1)
        relative = cost[rows, chosen].max() * noise / (2 * power)
        estimate[start : start + width] = rng.normal(
            weights @ (block * keep[rows, chosen]), beta * relative**0.5
        )
        return relative

    starts = range(0, size, width)
    with ThreadPoolExecutor(threads) as pool:
        return estimate, np.mean(list(pool.map(symbol, starts, rng.spawn(len(starts)))))


def over_the_air_in_torch(updates, weights, ports, power, noise=1e-8, width=64, tau=0.003, psi=0.001):
    """The same for a GPU, with all symbols at once."""
    devices, size = updates.shape
    block = torch.nn.functional.pad(updates, (0, -size % width)).view(devices, -1, width)
    mu = torch.special.bessel_j0(2 * np.pi * torch.linspace(0, 0.5, ports, device=updates.device))[:, None]
    z = torch.randn(*block.shape[:2], ports, width, dtype=torch.complex64, device=updates.device)
    gain = ((1 - mu**2).clamp_min(0).sqrt() * z + mu * z[:, :, :1]).abs().square()
    keep = gain >= tau**2
    cost = (keep / gain).sum(3)

    def relative_noise(chosen):
        return cost.gather(2, chosen[..., None])[..., 0].amax(0) * noise / (2 * power)

    accurate = keep.sum(3).argmax(2)
    chosen = torch.where(relative_noise(accurate) > psi, cost.argmin(2), accurate)
    relative = relative_noise(chosen)
    received = torch.tensordot(weights, block * keep.take_along_dim(chosen[..., None, None], 2)[:, :, 0], 1)
    estimate = received + updates.abs().max() * relative.sqrt()[:, None] * torch.randn_like(received)
    return estimate.flatten()[:size], relative.mean()
