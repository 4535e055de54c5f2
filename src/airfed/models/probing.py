"""What running a network shows: how it takes its inputs, whether its outputs suit the loss, and its cost."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from airfed.data.dataset import Dataset
from airfed.models.calling import adapted
from airfed.models.steps import trained_parameters
from airfed.plugins.blame import blaming
from airfed.training.task import ModelFacts

Build = Callable[[], nn.Module]
"""Returns a new network."""

FEW_SAMPLES = [0, -1, 0]

_MOST_COUNTED_SAMPLES = 64


def few_inputs(dataset: Dataset, dtype: torch.dtype | None) -> Tensor:
    return torch.tensor(dataset.train.inputs[FEW_SAMPLES]).to(dtype)


def float_type(network: nn.Module) -> torch.dtype:
    return next((one.dtype for one in network.parameters() if one.is_floating_point()), torch.float32)


def input_type(network: nn.Module, dataset: Dataset) -> torch.dtype:
    """Integers stay integers, unless the network needs floats. This runs the network, so give it a spare."""
    floats = float_type(network)
    samples = dataset.train.inputs[FEW_SAMPLES]
    if samples.dtype.kind not in "iu":
        return floats
    with_integers = _working_modes(network, samples, torch.int64)
    # If both fail, the error to show is that of the likelier type.
    if not with_integers and not any(isinstance(part, nn.Embedding) for part in network.modules()):
        return floats
    return torch.int64 if with_integers >= _working_modes(network, samples, floats) else floats


def takes_indices(network: nn.Module, shape: tuple[int, ...]) -> bool:
    """Tell whether it needs integers, or casts its inputs to them. This runs the network too."""
    floats = float_type(network)
    ones = np.ones((len(FEW_SAMPLES), *shape))
    if not _working_modes(network, ones, floats):
        return bool(_working_modes(network, ones, torch.int64))
    # A cast shows as an integer tensor that rises by one whenever the inputs do.
    made = [_integers_made(network, torch.tensor(level * ones).to(floats)) for level in (1, 2, 3)]
    for low, middle, high in zip(*made, strict=False):
        if low.shape == middle.shape == high.shape:
            step = middle - low
            if step.equal(high - middle) and step.any() and step.abs().max() == 1:
                return True
    return False


def ready(network: nn.Module, dataset: Dataset, facts: ModelFacts) -> nn.Module:
    """Return a new network as the trainers need it."""
    network = adapted(network, facts.input_names, returns_logits=facts.returns_logits)
    if facts.is_lazy:
        shape_lazy_layers(network, dataset, facts.input_type)
    return network


def shape_lazy_layers(network: nn.Module, dataset: Dataset, dtype: torch.dtype | None) -> None:
    network.eval()
    with torch.no_grad():
        network(few_inputs(dataset, dtype))
    network.train()


class ResultHook(TorchFunctionMode):
    """Hands the result of each call of PyTorch to a function."""

    def __init__(self, hook: Callable[[Any], object]) -> None:
        super().__init__()
        self._hook = hook

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._hook(result)
        return result


def _working_modes(network: nn.Module, samples: np.ndarray, dtype: torch.dtype) -> int:
    """Count in how many of evaluation and training the network runs."""
    count = 0
    for is_training in (False, True):
        with contextlib.suppress(Exception), torch.no_grad():
            network.train(is_training)
            network(torch.tensor(samples).to(dtype))
            count += 1
    return count


def _integers_made(network: nn.Module, inputs: Tensor) -> list[Tensor]:
    made = []

    def keep(result: object) -> None:
        if isinstance(result, Tensor) and not (result.is_floating_point() or result.is_complex()):
            made.append(result.long())

    network.eval()
    # An index may be out of range, but it has been seen by then.
    with contextlib.suppress(Exception), torch.no_grad(), ResultHook(keep):
        network(inputs)
    return made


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
    if not any(weight.requires_grad for weight in network.parameters()):
        return False
    for _ in range(8):
        perturb(network, 2)
        # Such weights may be past what the user's code allows.
        with contextlib.suppress(Exception):
            outputs = network(inputs.clone())
            if ((outputs < 0) | (outputs > 1)).any():
                return False
    return True


def measure_operations(
    kind: str, network: nn.Module, dataset: Dataset, batch: int, dtype: torch.dtype | None
) -> float:
    """Return `Model.count_operations` of a spare network, by running it."""
    # Few runs ask for the count, so only they load these.
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    counter = FlopCounterMode(
        display=False, custom_mapping={torch.ops.aten.convolution_backward: _convolution_backward}
    )
    samples = min(batch, _MOST_COUNTED_SAMPLES)
    inputs = torch.tensor(dataset.train.inputs[np.arange(samples)]).to(dtype)
    network.eval()
    # The counter does not see into the CPU's fused kernels for recurrent layers and attention.
    unfused_recurrence = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
    with unfused_recurrence, sdpa_kernel(SDPBackend.MATH), torch.enable_grad(), counter:
        with blaming(kind):
            outputs = network(inputs)
        outputs.sum().backward()
    return counter.get_total_flops() / samples


def _convolution_backward(
    output: Sequence[int], inputs: Sequence[int], weights: Sequence[int], *others: Any, **_: Any
) -> int:
    """Each gradient costs one forward pass. PyTorch's own formula counts a grouped convolution as dense."""
    *_settings, is_transposed, _padding, _groups, (for_inputs, for_weights, _for_bias) = others
    batch, _channels, *places = inputs if is_transposed else output
    return 2 * batch * math.prod(places) * math.prod(weights) * (for_inputs + for_weights)
