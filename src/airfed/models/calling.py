"""Networks that take named inputs or return an object with `logits`, as those of Hugging Face do.

Hooks adapt them, since a wrapper would change the names of their parameters.
"""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from airfed.data.dataset import Dataset


def adapted(network: nn.Module, dataset: Dataset, *, returns_logits: bool) -> nn.Module:
    """Let the network take one tensor of `dataset`, and return one."""
    take_named_inputs(network, dataset)
    if returns_logits:
        network.register_forward_hook(lambda _network, _inputs, outputs: logits_in(outputs))
    return network


def take_named_inputs(network: nn.Module, dataset: Dataset) -> contextlib.AbstractContextManager[Any]:
    """The result can undo it, at the end of a `with` block."""
    if not dataset.input_names:
        return contextlib.nullcontext()
    hook = functools.partial(_as_keywords, dataset.input_names)
    return network.register_forward_pre_hook(hook, with_kwargs=True, prepend=True)


def logits_in(outputs: object) -> Any:
    """Return None if they have none."""
    return outputs.get("logits") if isinstance(outputs, Mapping) else getattr(outputs, "logits", None)


def _as_keywords(
    names: tuple[str, ...], _network: nn.Module, inputs: tuple[Tensor], _keywords: object
) -> tuple[tuple[()], dict[str, Tensor]]:
    return (), {name: part.contiguous() for name, part in zip(names, inputs[0].unbind(1), strict=True)}
