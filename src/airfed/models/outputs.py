"""Whether a network's outputs suit the loss."""

import contextlib

import torch
from torch import Tensor, nn

from airfed.models.steps import trained_parameters


def has_form(outputs: object, samples: int, classes: int) -> bool:
    if not (isinstance(outputs, Tensor) and outputs.shape[:1] == (samples,)):
        return False
    return outputs.ndim == 2 if classes else outputs.shape[1:] in ((), (1,))


def fault_of_outputs(network: nn.Module, inputs: Tensor, classes: int) -> str | None:
    """Return what is wrong with them in the network's present mode. This may change its weights."""
    when = "in training mode" if network.training else "in evaluation mode"
    with torch.set_grad_enabled(network.training):
        outputs = network(inputs.clone())
    if not has_form(outputs, len(inputs), classes) or (classes and outputs.shape[1] < classes):
        return _wrong_form(outputs, len(inputs), classes, when)
    if not outputs.is_floating_point():
        return f"must return real floats, but returns {outputs.dtype} {when}."
    if network.training and not outputs.requires_grad:
        return "returns outputs without a gradient, as after detach() or argmax()."
    if classes > 1 and _are_probabilities(outputs) and _stay_probabilities(network, inputs):
        return (
            f"returns probabilities {when}, as after a softmax or a sigmoid, but the loss applies a softmax "
            "of its own. Remove that last step, or return their logarithm."
        )
    return None


@torch.no_grad()
def perturb(network: nn.Module, scale: float) -> None:
    """Add noise to the trained weights, since those that begin small or at zero hide what a network does."""
    for weight in trained_parameters(network):
        fan_in = max(1, weight.shape[1:].numel())
        weight.add_(torch.randn_like(weight), alpha=scale * fan_in**-0.5)


def _wrong_form(outputs: object, samples: int, classes: int, when: str) -> str:
    wanted = "[batch] or [batch, 1], since the task is regression"
    if classes:
        wanted = f"[batch, {classes}], with a score for each class"
    found = list(outputs.shape) if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
    reason = f"must return one tensor {wanted}. For {samples} samples it returns {found} {when}."
    if classes and found in ([samples], [samples, 1]):
        reason += ' If the targets are no classes, write data.task = "regression".'
    return reason


def _are_probabilities(outputs: Tensor) -> bool:
    return bool(((outputs >= 0) & (outputs <= 1)).all() and outputs.any())


@torch.no_grad()
def _stay_probabilities(network: nn.Module, inputs: Tensor) -> bool:
    """Scores can lie between 0 and 1 by chance, but not for weights that are far from the first ones."""
    for _ in range(8):
        perturb(network, 2)
        # Such weights may be past what the user's code allows.
        with contextlib.suppress(Exception):
            outputs = network(inputs.clone())
            if ((outputs < 0) | (outputs > 1)).any():
                return False
    return True
