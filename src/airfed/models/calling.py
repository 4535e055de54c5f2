"""Networks that take named inputs or return an object with `logits`, as those of Hugging Face do.

Hooks adapt them, since a wrapper would change the names of their parameters.
"""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn


def adapted(network: nn.Module, names: tuple[str, ...], *, returns_logits: bool) -> nn.Module:
    """Let the network take one tensor for the inputs of these names, and return one."""
    take_named_inputs(network, names)
    if returns_logits:
        network.register_forward_hook(lambda _network, _inputs, outputs: logits_in(outputs))
    return network


def take_named_inputs(network: nn.Module, names: tuple[str, ...]) -> contextlib.AbstractContextManager[Any]:
    """The result can undo it, at the end of a `with` block."""
    if not names:
        return contextlib.nullcontext()
    hook = functools.partial(_as_keywords, names)
    return network.register_forward_pre_hook(hook, with_kwargs=True, prepend=True)


def logits_in(outputs: object) -> Any:
    """Return None if they have none."""
    return outputs.get("logits") if isinstance(outputs, Mapping) else getattr(outputs, "logits", None)


def _as_keywords(
    names: tuple[str, ...], _network: nn.Module, inputs: tuple[Tensor], _keywords: object
) -> tuple[tuple[()], dict[str, Tensor]]:
    parts = inputs[0].unbind(1) if len(names) > 1 else inputs
    return (), {name: part.contiguous() for name, part in zip(names, parts, strict=True)}


def is_never_read(network: nn.Module, inputs: Tensor, name: str) -> bool:
    """Tell whether an `adapted` network runs with nonsense for an input, as `**kwargs` lets it."""

    def spoil(_network: nn.Module, arguments: Any, keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return arguments, keywords | {name: object()}

    with contextlib.suppress(Exception), network.register_forward_pre_hook(spoil, with_kwargs=True):
        network(inputs)
        return True
    return False
