"""Trying the parts of local training on a few samples, so that one that cannot work is refused at once."""

import fnmatch
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from airfed.core.errors import SettingError
from airfed.core.groups import grouped
from airfed.core.streams import Streams, seeded
from airfed.data.dataset import Dataset
from airfed.kernels.devices import full_precision
from airfed.models.buffers import count_changed
from airfed.models.catalogue import Model
from airfed.models.contents import tensors_of, untrained_names
from airfed.models.frozen import frozen_weights
from airfed.models.optimising import Backward, OptimiserSteps, weights_of
from airfed.models.personal import matching
from airfed.models.probing import float_type, ready
from airfed.models.speedup_checks import allows_threads
from airfed.models.steps import Feed, as_vector, one_torch_thread, trained_parameters
from airfed.models.trainer import Assignment
from airfed.plugins.blame import refused_as
from airfed.training.losses import UserLoss, as_compared
from airfed.training.metrics import Metric, Predictions
from airfed.training.settings import LocalTraining
from airfed.training.task import ModelFacts

_BATCH = 5
_MOST_TESTED = 2_000
_SHIFT = 1e4
"""Added to all scores, it changes no prediction."""


def dry_run(
    model: Model,
    facts: ModelFacts,
    dataset: Dataset,
    training: LocalTraining,
    metrics: Sequence[Metric],
    devices: int,
) -> ModelFacts:
    """Return the facts of what crosses the link, which is the model without its personal layers."""
    dataset = model.arrange(dataset)
    if training.augment and len(dataset.input_names) > 1:
        names = " and ".join(dataset.input_names)
        raise SettingError("training.augment", f"takes one input, but the data have {names}.")

    def build() -> nn.Module:
        with seeded(0):
            return ready(model.build(dataset), dataset, facts)

    with seeded(0), full_precision(), one_torch_thread(), torch.enable_grad():
        network = build()
        frozen = frozen_weights(network, facts.changing)
        state = network.state_dict()
        buffers = {name: state[name].clone() for name in untrained_names(network) if name not in frozen}
        sizes = {name: one.numel() for name, one in network.named_parameters() if one.requires_grad}
        _refuse_tied(training.personal, network)
        personal = matching(training.personal, [*sizes, *buffers])
        shared = sum(size for name, size in sizes.items() if name not in personal)
        if not shared:
            raise SettingError("training.personal", "matches every parameter, so nothing is left to send.")

        feed = Feed.of(
            dataset, [], facts.input_type or float_type(network), torch.device("cpu"), training.loss
        )
        outputs = _step(network, feed, training)
        for metric in metrics:
            _measure(metric, feed, outputs, devices)
        if isinstance(training.loss, UserLoss) and not facts.needs_one_thread:
            # The loss may read what a hook of the model has put into a global variable.
            facts = replace(facts, needs_one_thread=not allows_threads(build, feed, len(outputs)))
    own_buffers = {name: buffers[name] for name in personal if name in buffers}
    kept = count_changed(own_buffers, [network.state_dict()])
    return replace(
        facts,
        parameters=shared,
        personal_parameters=facts.parameters - shared,
        buffer_values=max(0, facts.buffer_values - kept),
    )


def _refuse_tied(patterns: Sequence[str], network: nn.Module) -> None:
    """Under its other name, such a tensor would pass for a shared one."""
    named = tensors_of(network, remove_duplicate=False)
    for names in grouped((id(tensor), name) for name, tensor in named.items()).values():
        if len(names) > 1 and any(fnmatch.filter(names, pattern) for pattern in patterns):
            raise SettingError(
                "training.personal",
                f'matches "{names[0]}", which is tied to "{names[1]}". A tied weight cannot be personal.',
            )


def _step(network: nn.Module, feed: Feed, training: LocalTraining) -> Tensor:
    """Take one local step, and return its outputs."""
    count = len(feed.train.targets)
    size = min(_BATCH, max(2, training.batch(count)))
    original, targets = feed.train.take(torch.linspace(0, count - 1, size).long())
    rate = float(training.learning_rate)
    assignment = Assignment(np.arange(1), torch.ones(1), rate, Streams(0), training)
    with refused_as("training.augment", getattr(training.augment, "kind", "")):
        inputs = _repeated("training.augment", lambda: assignment.augmenter(0)(original.clone()))
        if not inputs.isfinite().all():
            raise SettingError("training.augment", "returns inputs that are not finite.")
    tensors: list[Tensor] = [*trained_parameters(network)]
    outputs = []

    @torch.enable_grad()
    def backward() -> Tensor:
        network.zero_grad()
        outputs.append(network(inputs.clone()).reshape(size, -1))
        with refused_as("training.loss", training.loss.kind):
            return _checked_backward(feed.losses(outputs[-1], targets).mean(), training, tensors)

    backward()
    with refused_as("training.loss", training.loss.kind):
        _check_loss(feed, outputs[0].detach(), targets)
    if not training.uses_sgd:
        with refused_as("training.optimiser", training.optimiser.kind):
            _check_optimiser(tensors, backward, assignment)
    return outputs[0].detach()


def _repeated(key: str, call: Callable[[], Tensor]) -> Tensor:
    """Return what a part gives, which must be the same a second time."""
    first, again = call(), call()
    if not first.allclose(again, rtol=0, atol=0, equal_nan=True):
        raise SettingError(
            key,
            "must give the same result again, or no run could be repeated. Keep no state in it, and draw "
            "from the global generators of PyTorch, NumPy or Python, which are seeded.",
        )
    return first


def _check_loss(feed: Feed, outputs: Tensor, targets: Tensor) -> None:
    _repeated("training.loss", lambda: feed.test_losses(outputs, targets))
    if targets.is_floating_point():
        return
    are_normalised = any(((one.sum(dim=1) - 1).abs() < 1e-3).all() for one in (outputs, outputs.exp()))
    if not are_normalised and feed.test_losses(outputs + _SHIFT, targets).mean() < -_SHIFT / 10:
        raise SettingError(
            "training.loss",
            "falls without end when all scores rise, as NLLLoss does. The model gives raw scores, so take "
            "their log_softmax first, or use the cross-entropy.",
        )


def _check_optimiser(tensors: Sequence[Tensor], backward: Backward, assignment: Assignment) -> None:
    start = as_vector(tensors)
    has_gradient = any(one.grad is not None and one.grad.to_dense().any() for one in tensors)

    def after_a_step(rate: float) -> Tensor:
        weights = weights_of(tensors, start, start[:0])
        for weight in weights:
            weight.tensor.detach().copy_(weight.anchor)
        with seeded(0):
            OptimiserSteps(weights, replace(assignment, rate=rate)).take(backward)
        return as_vector(tensors)

    # A smaller rate might be lost in rounding.
    rate = max(assignment.rate, 1e-3)
    moved = after_a_step(rate)
    if has_gradient and moved.equal(start):
        raise SettingError(
            "training.optimiser", "moves no parameter. It must work on those that it is given."
        )
    if has_gradient and assignment.training.sets_the_rate and moved.equal(after_a_step(rate / 2)):
        raise SettingError(
            "training.optimiser",
            "ignores its second argument, so training.learning_rate and training.schedule have no effect.",
        )


def _checked_backward(loss: Tensor, training: LocalTraining, tensors: Sequence[Tensor]) -> Tensor:
    own = getattr(training.loss, "target", None)
    if isinstance(own, nn.Module) and trained_parameters(own):
        raise SettingError("training.loss", "has parameters, which nothing trains. Put them into the model.")
    if not loss.requires_grad:
        raise SettingError("training.loss", "has no gradient, as after detach(), argmax() or NumPy.")
    loss.backward()
    gradients = [one.grad.to_dense() for one in tensors if one.grad is not None]
    if own and not (loss.isfinite() and all(gradient.isfinite().all() for gradient in gradients)):
        raise SettingError(
            "training.loss",
            "or its gradient is not finite on the untrained model. Its outputs are raw scores, which may "
            "be zero or negative, and not probabilities.",
        )
    return loss.detach()


def _measure(metric: Metric, feed: Feed, outputs: Tensor, devices: int) -> None:
    """A metric may need every class, so it gets real targets, with random outputs."""
    targets = feed.test.targets[:: 1 + len(feed.test.targets) // _MOST_TESTED]
    guesses = torch.randn(len(targets), outputs.shape[1], dtype=outputs.dtype)
    owners = np.arange(len(targets)) % devices
    predictions = Predictions(*as_compared(guesses, targets), guesses[:, 0], owners)
    with refused_as("metrics", metric.kind), torch.no_grad():
        _repeated("metrics", lambda: torch.tensor(metric(predictions)))
