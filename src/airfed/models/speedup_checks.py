"""Finding out what the general trainer may do to a network without changing its results."""

import contextlib
import threading

import torch
from torch import Tensor, nn

from airfed.core.streams import seeded
from airfed.kernels.first_use import require_close
from airfed.kernels.operators.replacing import replaceable, replaced
from airfed.models.copies import Copies, operators_for
from airfed.models.generators import global_source
from airfed.models.probing import Build, ResultHook, perturb
from airfed.models.steps import Feed, as_vector

_OUTPUT_TOLERANCE = 1e-4
_GRADIENT_TOLERANCE = 3e-2
"""Another layout adds in another order, which may flip a ReLU. That hardly moves the outputs."""
_PATIENCE_SECONDS = 5
"""For the other thread's next operation. A model may hold a lock of its own."""


def allows_channels_last(build: Build, feed: Feed, batch: int) -> bool:
    """Tell whether a step and an evaluation come out alike if the convolutions return that layout."""
    network = build()
    if not any(weight.ndim == 4 for weight in network.parameters()):
        return False
    operators = operators_for(global_source, channels_last=True)
    try:
        *outputs, gradient = _one_step(network, feed, batch)
        with replaceable(operators), replaced(operators):
            *our_outputs, our_gradient = _one_step(build(), feed, batch)
        require_close(our_outputs, outputs, _OUTPUT_TOLERANCE)
        require_close([our_gradient], [gradient], _GRADIENT_TOLERANCE)
    except Exception:  # The user's code may fail in any way.
        return False
    return True


def _one_step(network: nn.Module, feed: Feed, batch: int) -> list[Tensor]:
    """Return the outputs in training and in evaluation, and the gradient."""
    inputs, targets = feed.train.take(torch.arange(batch))
    with seeded(0):
        with replaced({}):
            perturb(network, 0.1)
        outputs = network(inputs.clone()).reshape(batch, -1)
        feed.losses(outputs, targets).mean().backward()
        network.eval()
        with torch.no_grad():
            predictions = network(inputs)
    gradients = [weight.grad.to_dense() for weight in network.parameters() if weight.grad is not None]
    return [outputs.detach(), predictions, as_vector(gradients)]


def allows_threads(build: Build, feed: Feed, batch: int) -> bool:
    """Tell whether two copies that run in step give the losses that each gives alone.

    They do not if they share a global variable, such as a dictionary that a hook fills with features.
    """
    start = build().state_dict()
    in_step = threading.Barrier(2, timeout=_PATIENCE_SECONDS)

    def wait_for_the_other(_result: object) -> None:
        with contextlib.suppress(threading.BrokenBarrierError):
            in_step.wait()

    @torch.enable_grad()
    def losses(network: nn.Module, number: int) -> Tensor:
        network.load_state_dict(start)
        rows = (number * batch + torch.arange(batch)) % len(feed.train.targets)
        inputs, targets = feed.train.take(rows)
        try:
            with ResultHook(wait_for_the_other):
                return feed.losses(network(inputs).reshape(batch, -1), targets).detach()
        finally:
            in_step.abort()

    def on(networks: list[nn.Module]) -> list[Tensor]:
        return Copies(networks, torch.device("cpu"), None, channels_last=False).each(losses, seeds=[0, 1])

    try:
        together = on([build(), build()])
        alone = on([build()])
        return all(
            one.nan_to_num().equal(other.nan_to_num()) for one, other in zip(together, alone, strict=True)
        )
    except Exception:  # As above.
        return False
