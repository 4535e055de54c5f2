"""One device's steps on some tensors: our own SGD, or a `torch.optim` optimiser.

Both add the algorithm's offset and the proximal term to each gradient first.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from airfed.models.steps import LocalSgd, as_vector
from airfed.models.trainer import Assignment, Scalar

Backward = Callable[[], Scalar]
"""Sets the `grad` of the weights for the step's batch, and returns its mean loss."""


class Weight(NamedTuple):
    tensor: Tensor
    anchor: Tensor
    """Its start."""
    offset: Tensor | None

    def gradient(self) -> Tensor | None:
        """Return its gradient plus any offset, or None if it has neither and so takes no step."""
        if self.tensor.grad is None:
            return self.offset
        gradient = self.tensor.grad.to_dense() if self.tensor.grad.is_sparse else self.tensor.grad
        return gradient if self.offset is None else gradient + self.offset


def pieces(params: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    return torch.ops.aten.unflatten_dense_tensors(params, list(tensors))


def weights_of(tensors: Sequence[Tensor], start: Tensor, offset: Tensor) -> list[Weight]:
    """An empty `offset` stands for none."""
    offsets = pieces(offset, tensors) if offset.numel() else [None] * len(tensors)
    return list(map(Weight, tensors, pieces(start, tensors), offsets))


class SgdSteps:
    """It reads no value, so a GPU's graph can hold it. Each operation takes all tensors in one call."""

    def __init__(self, weights: Sequence[Weight], sgd: LocalSgd, rate: Float[Tensor, ""]) -> None:
        self._weights = weights
        self._sgd = sgd
        self._rate = rate
        self._at_rest = rate.new_zeros(())
        self._velocities: dict[Tensor, Tensor] = {}

    @torch.no_grad()
    def take(self, backward: Backward) -> Scalar:
        loss = backward()
        moving = [
            (*weight, gradient) for weight in self._weights if (gradient := weight.gradient()) is not None
        ]
        if not moving:
            return loss
        tensors, anchors, _, gradients = zip(*moving, strict=True)
        velocities = [self._velocities.get(tensor, self._at_rest) for tensor in tensors]
        directions = self._sgd.directions(gradients, tensors, anchors, velocities)
        torch._foreach_addcmul_(tensors, directions, [self._rate] * len(tensors), value=-1)
        if self._sgd.momentum:
            self._velocities.update(zip(tensors, directions, strict=True))
        return loss


class OptimiserSteps:
    """It also sums the gradients, if the assignment asks for them."""

    def __init__(self, weights: Sequence[Weight], assignment: Assignment) -> None:
        self._weights = weights
        self._proximal = assignment.sgd.proximal
        tensors = [weight.tensor for weight in weights]
        training = assignment.training
        self._optimiser: Any = training.optimiser.build(tensors, assignment.rate, training.weight_decay)  # type: ignore[union-attr]
        closure = inspect.signature(self._optimiser.step).parameters.get("closure")
        self._needs_closure = closure is not None and closure.default is closure.empty
        self._sums = list(map(torch.zeros_like, tensors)) if assignment.wants_gradients else []
        self._steps = 0

    def take(self, backward: Backward) -> Scalar:
        losses: list[Scalar] = []

        def closure() -> Scalar:
            losses.append(backward())
            if len(losses) == 1:
                self._add_to_sums()
            self._correct_gradients()
            return losses[-1] + self._penalty() if self._needs_closure else losses[-1]

        if self._needs_closure:
            # As L-BFGS does, which evaluates the batch several times.
            self._optimiser.step(closure)
        else:
            closure()
            self._optimiser.step()
        self._steps += 1
        return losses[0]

    @property
    def mean_gradient(self) -> Float[Tensor, " param"]:
        """Of the loss alone."""
        return as_vector(self._sums) / self._steps

    def _add_to_sums(self) -> None:
        for total, weight in zip(self._sums, self._weights, strict=False):
            if weight.tensor.grad is not None:
                total += weight.tensor.grad

    def _correct_gradients(self) -> None:
        for weight in self._weights:
            # Otherwise a sparse gradient stays as it is, which SparseAdam needs.
            is_corrected = self._proximal or weight.offset is not None
            if is_corrected and (gradient := weight.gradient()) is not None:
                moved = weight.tensor.detach() - weight.anchor
                weight.tensor.grad = gradient.add(moved, alpha=self._proximal).to(moved)

    def _penalty(self) -> Scalar:
        """A line search needs the loss whose gradient is the corrected one."""
        total: Scalar = 0.0
        for weight in self._weights:
            moved = weight.tensor.detach() - weight.anchor
            total = total + self._proximal / 2 * moved.square().sum()
            if weight.offset is not None:
                total = total + (weight.offset * moved).sum()
        return total
