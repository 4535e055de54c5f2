"""FAir-FL as a researcher would script it: a PyTorch loop over devices and a NumPy channel.

It is the peer in the benchmark, so it is written with care: vectorised over devices, ports and
subcarriers, with NumPy's fastest generator and no copies of the model.
"""

import numpy as np
import torch
from scipy.special import j0
from torch.nn.utils import parameters_to_vector, vector_to_parameters


def local_updates(model, params, inputs, targets, shares, rng, steps=5, batch=64, rate=0.1):
    updates = []
    for share in shares:
        vector_to_parameters(params.clone(), model.parameters())
        optimiser = torch.optim.SGD(model.parameters(), lr=rate)
        for _ in range(steps):
            picked = rng.choice(share, batch, replace=False)
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs[picked]), targets[picked]).backward()
            optimiser.step()
        updates.append(parameters_to_vector(model.parameters()).detach() - params)
    return torch.stack(updates).numpy()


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
