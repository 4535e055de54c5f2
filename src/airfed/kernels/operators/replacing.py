"""Putting our own function in the place of an operator of PyTorch, for a while.

Every layer that ends in that operator gets ours, whether it is a module, a function or PyTorch's own C++.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

Operator = Callable[..., Any]
"""Gets PyTorch's own implementation, and then the operator's arguments."""

_STAGE = torch.DispatchKey.BackendSelect
"""The dispatcher's last stage before PyTorch's own kernel, which so stays in its place."""


@contextlib.contextmanager
def replaced(operators: Mapping[str, Operator]) -> Iterator[None]:
    """It holds for all threads. None may be inside these operators when it begins or ends.

    The keys are names such as "bernoulli_.float".
    """
    library = torch.library.Library("aten", "IMPL")
    try:
        for name, operator in operators.items():
            function, _, overload = name.partition(".")
            original = getattr(getattr(torch.ops.aten, function), overload or "default")
            library.impl(name, functools.partial(_call, operator, original), _STAGE.name, with_keyset=True)
        yield
    finally:
        # Its operators last as long as it does, and a traceback would keep it.
        del library


def _call(
    operator: Operator, original: Any, keys: Any, first: Tensor, *arguments: Any, **options: Any
) -> Any:
    plain = functools.partial(original.redispatch, keys.remove(_STAGE))
    if first.is_cpu and first.layout == torch.strided:
        return operator(plain, first, *arguments, **options)
    return plain(first, *arguments, **options)
