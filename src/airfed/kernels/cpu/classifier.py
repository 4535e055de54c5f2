"""One device's steps of SGD on a classifier, in a single call that needs neither Python nor autograd."""

from typing import Any, NamedTuple

import numpy as np

from airfed.kernels.cpu import (
    convolution,
    convolution_gradients,
    dense,
    unpooled_convolution,
    weight_gradient,
    winograd,
    winograd_rows,
)
from airfed.kernels.cpu.lanes import give, take, to_lanes, whole_vectors
from airfed.kernels.cpu.layers import CONVOLUTION, DENSE, DROPOUT, TURNED, UNPOOLED, Batch, Scratch
from airfed.kernels.cpu.tiles import EACH_LANE, LANES, items_at
from airfed.kernels.cpu.vectors import bare_inline, bare_leaf, bare_part, load, pasted, store

PASS = 64
"""Samples in one pass. A larger batch takes several, so the memory does not grow with it."""
_NEGLIGIBLE = 1e-25
"""A smaller probability counts as zero. Its products would be subnormal, which is a hundred times slower."""


class Rule(NamedTuple):
    """PyTorch's SGD with FedProx's pull."""

    rate: float
    momentum: float
    weight_decay: float
    proximal: float


class SgdState(NamedTuple):
    """Arrays as long as the parameters, with room past their end."""

    weights: np.ndarray
    gradient: np.ndarray
    velocity: np.ndarray


class Steps(NamedTuple):
    samples: np.ndarray
    """Of all steps, one after another."""
    sizes: np.ndarray
    masks: np.ndarray
    """For each step and then each dropout layer, the factors [sample, feature]."""


@bare_part
def _mask(layer: Any, masks: np.ndarray, values: np.ndarray, samples: int) -> None:
    span = layer.inputs // layer.outputs * LANES
    for block in range(whole_vectors(samples)):
        first = block * values.shape[1]
        for feature in range(layer.outputs):
            factor = load(masks, first + layer.target + feature * LANES, LANES)
            start = first + layer.source + feature * span
            for at in range(start, start + span, LANES):
                store(values, at, load(values, at, LANES) * factor)


@pasted
def _forward(layers: Any, weights: Any, batch: Batch, samples: int, scratch: Scratch, drops: bool) -> None:
    for layer in layers:
        if layer.is_minimal and layer.kind != TURNED:
            winograd.forward(layer, weights, batch, samples, scratch)
        elif layer.kind == CONVOLUTION and layer.tall == layer.wide == 5:
            winograd_rows.forward(layer, weights, batch, samples, scratch)
        elif layer.kind == CONVOLUTION:
            convolution.forward(layer, weights, batch, samples, scratch)
        elif layer.kind == DENSE:
            dense.forward(layer, weights, batch, samples, scratch)
        elif layer.kind == UNPOOLED:
            unpooled_convolution.forward(layer, weights, batch.values, samples, scratch)
        elif layer.kind == DROPOUT and drops:
            _mask(layer, batch.values, batch.values, samples)


@pasted
def _to_inputs(layer: Any, before: Any, weights: Any, batch: Batch, samples: int, scratch: Scratch) -> None:
    if layer.kind == DROPOUT:
        _mask(layer, batch.values, batch.gradients, samples)
    elif layer.kind == DENSE:
        dense.to_inputs(layer, weights, batch, samples, scratch)
    elif layer.is_minimal:
        winograd.to_inputs(layer, before, weights, batch, samples, scratch)
    elif layer.kind == CONVOLUTION:
        convolution_gradients.to_inputs(layer, weights, batch, samples, scratch)
    else:
        unpooled_convolution.to_inputs(layer, before, weights, batch, samples, scratch)


@pasted
def _backward(layers: Any, weights: Any, batch: Batch, samples: int, scratch: Scratch, sums: Any) -> None:
    """Each layer reads its weights before it adds to `sums`, so these may be the weights themselves."""
    for number in range(len(layers) - 1, -1, -1):
        layer = layers[number]
        if layer.kind == TURNED:
            continue
        dense.through_relu(layer, batch, samples)
        takes_the_data = layer.source == 0
        if not takes_the_data:
            _to_inputs(layer, layers[number - 1], weights, batch, samples, scratch)
        if layer.kind == CONVOLUTION:
            convolution_gradients.to_weights(layer, batch, samples, scratch, sums)
        elif layer.kind == UNPOOLED:
            weight_gradient.to_weights(layer, batch, samples, scratch, sums)
        elif layer.kind == DENSE:
            dense.to_weights(layer, batch, samples, scratch, sums)


@bare_part
def _cross_entropy(last: Any, batch: Batch, labels: Any, picked: Any, factor: float) -> float:
    """Return the summed loss, and fill the gradient of the scores with that of `factor` times it."""
    span = slice(last.target, last.target + last.outputs * LANES)
    for block in range(len(batch.gradients)):
        batch.gradients[block, span] = 0
    loss = 0.0
    for sample in range(len(picked)):
        block, lane = divmod(sample, LANES)
        scores, gradients = batch.values[block, span][lane::LANES], batch.gradients[block, span][lane::LANES]
        label, top, total = labels[picked[sample]], scores[0], 0.0
        for score in scores:
            top = max(top, score)
        for c in range(len(scores)):
            gradients[c] = np.exp(scores[c] - top)
            total += gradients[c]
        loss += np.log(total) + top - scores[label]
        for c in range(len(scores)):
            probability = 0.0 if gradients[c] < _NEGLIGIBLE else gradients[c] / total
            gradients[c] = factor * (probability - (c == label))
    return loss


@bare_inline
def _step(rule: Rule, state: SgdState, anchor: np.ndarray) -> None:
    number = state.weights.dtype.type
    rate, momentum = number(rule.rate), number(rule.momentum)
    weight_decay, proximal = number(rule.weight_decay), number(rule.proximal)
    weights, gradient, velocity = state
    for k in range(len(anchor)):
        direction = gradient[k] + proximal * (weights[k] - anchor[k]) + weight_decay * weights[k]
        velocity[k] = momentum * velocity[k] + direction
        weights[k] -= rate * velocity[k]


@bare_part
def _take_masks(
    layers: Any, masks: Any, size: int, first: int, samples: int, values: Any, scratch: Any
) -> int:
    """Put the masks of a pass into the blocks, and return how many factors its whole step has."""
    used = 0
    for layer in layers:
        if layer.kind != DROPOUT:
            continue
        for block in range(whole_vectors(samples)):
            for lane in range(LANES):
                sample = first + min(block * LANES + lane, samples - 1)
                scratch.offsets[lane] = used + sample * layer.outputs
            to_lanes(
                masks, items_at(scratch.offsets, 0, EACH_LANE), layer.outputs, values[block], layer.target
            )
        used += size * layer.outputs
    return used


@bare_leaf
def take_steps(
    layers: np.ndarray,
    inputs: np.ndarray,
    labels: np.ndarray,
    steps: Steps,
    rule: Rule,
    anchor: np.ndarray,
    offset: np.ndarray,
    state: SgdState,
    batch: Batch,
    scratch: Scratch,
) -> float:
    """Take the steps on `state`, and return the sum of their mean losses.

    `anchor` is the device's start. `offset` is added to each gradient, and is empty if there is none.
    """
    is_plain = not (rule.momentum or rule.weight_decay or rule.proximal or len(offset))
    samples, masks = steps.samples, steps.masks
    loss = 0.0
    for size in steps.sizes:
        # A plain step adds its gradient straight to the weights, which saves two passes over them.
        is_direct = is_plain and size <= PASS
        sums = state.weights if is_direct else state.gradient
        factor = (-rule.rate if is_direct else 1.0) / size
        if not is_direct:
            sums[:] = 0
            for k in range(len(offset)):
                sums[k] = offset[k]
        used = 0
        for first in range(0, size, PASS):
            picked = samples[first : min(first + PASS, size)]
            take(inputs, picked, inputs.shape[1], batch.values, 0, scratch.offsets)
            used = _take_masks(layers, masks, size, first, len(picked), batch.values, scratch)
            _forward(layers, state.weights, batch, len(picked), scratch, len(masks) > 0)
            loss += _cross_entropy(layers[-1], batch, labels, picked, factor) / size
            _backward(layers, state.weights, batch, len(picked), scratch, sums)
        if not is_direct:
            _step(rule, state, anchor)
        samples, masks = samples[size:], masks[used:]
    return loss


@bare_leaf
def predict(
    layers: Any, inputs: Any, samples: Any, weights: Any, batch: Batch, scratch: Scratch, out: np.ndarray
) -> None:
    """Fill `out` with the last layer's outputs [sample, feature], flat and in whole blocks."""
    last = layers[-1]
    for first in range(0, len(samples), PASS):
        picked = samples[first : first + PASS]
        take(inputs, picked, inputs.shape[1], batch.values, 0, scratch.offsets)
        _forward(layers, weights, batch, len(picked), scratch, np.bool_(False))
        give(batch.values, last.target, last.outputs, len(picked), out[first * last.outputs :])
