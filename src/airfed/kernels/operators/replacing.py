"""Putting our own function in the place of an operator of PyTorch, for a while and for one thread.

Every layer that ends in that operator gets ours, whether it is a module, a function or PyTorch's own C++.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

Operator = Callable[..., Any]
"""Gets PyTorch's own implementation, and then the operator's arguments."""

_thread = threading.local()


@contextlib.contextmanager
def replaceable(names: Iterable[str]) -> Iterator[None]:
    """Let threads replace these operators, such as "bernoulli_.float". They must end before this does."""
    import torch

    # The dispatcher's last stage before PyTorch's own kernel, which so stays in its place.
    stage = torch.DispatchKey.BackendSelect

    def call(name: str, original: Any, keys: Any, first: Any, *arguments: Any, **options: Any) -> Any:
        plain = functools.partial(original.redispatch, keys.remove(stage))
        operator = getattr(_thread, "operators", {}).get(name)
        if operator and first.is_cpu and first.layout == torch.strided:
            return operator(plain, first, *arguments, **options)
        return plain(first, *arguments, **options)

    library = torch.library.Library("aten", "IMPL")
    try:
        for name in names:
            function, _, overload = name.partition(".")
            original = getattr(getattr(torch.ops.aten, function), overload or "default")
            kernel = functools.partial(call, name, original)
            library.impl(name, kernel, stage.name, with_keyset=True, allow_override=True)
        yield
    finally:
        # Its kernels last as long as it does, and a traceback would keep it.
        del library


@contextlib.contextmanager
def replaced(operators: Mapping[str, Operator]) -> Iterator[None]:
    """Give the calling thread these operators, which must be `replaceable`, and PyTorch's own otherwise."""
    before = getattr(_thread, "operators", {})
    _thread.operators = operators
    try:
        yield
    finally:
        _thread.operators = before
