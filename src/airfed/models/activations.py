"""Measuring the memory that a sample takes in a network."""

import contextlib
import operator

import torch
from torch import Tensor, nn

from airfed.models.probing import ResultHook
from airfed.training.task import Activations


def measure_activations(network: nn.Module, inputs: Tensor) -> Activations:
    """Compare a batch with its half, so that what does not grow with it drops out. It runs the network."""
    half = len(inputs) // 2
    saved, results = _memory_of_a_pass(network, inputs[:half])
    # A model may take only one size of batch. All then counts for its samples.
    with contextlib.suppress(Exception):
        more_saved, larger = _memory_of_a_pass(network, inputs[: 2 * half])
        saved, results = more_saved - saved, list(map(operator.sub, larger, results))
    return Activations(max(0, saved) / half, max([0, *results]) / half)


def _memory_of_a_pass(network: nn.Module, inputs: Tensor) -> tuple[int, list[int]]:
    """Return the bytes that are saved for the backward pass, and those of each result."""
    saved: dict[int, int] = {}
    results: list[int] = []

    def save(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided:
            saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    def record(result: object) -> None:
        parts = result if isinstance(result, tuple) else [result]
        results.extend(part.numel() * part.element_size() for part in parts if isinstance(part, Tensor))

    def record_attention(layer: nn.Module, _inputs: object, outputs: tuple[Tensor, object]) -> None:
        """In evaluation, PyTorch's kernel holds the score of each pair of tokens for each head."""
        assert isinstance(layer, nn.MultiheadAttention)
        tokens = outputs[0].shape[-2 if layer.batch_first else 0]
        results.append(outputs[0].nbytes // layer.embed_dim * tokens * layer.num_heads)

    with contextlib.ExitStack() as undo, ResultHook(record):
        for layer in network.modules():
            if type(layer) is nn.MultiheadAttention:
                undo.enter_context(layer.register_forward_hook(record_attention))
        try:
            with torch.autograd.graph.saved_tensors_hooks(save, lambda tensor: tensor):
                network(inputs.clone())
        except RuntimeError:
            # `torch.func` allows no such hooks. We assume that it saves all its results.
            results.clear()
            network(inputs.clone())
            return sum(results), results
    return sum(saved.values()), results
