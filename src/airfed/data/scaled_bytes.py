"""Telling that a model takes for indices the bytes that were scaled as pixels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from airfed.core.errors import SettingError
from airfed.core.text import name_of

_INTEGERS = {torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8}
_LOOKUPS = {"embedding", "embedding_bag", "one_hot"}
_CASTS = {"to", "type", "type_as", "long", "int", "short", "byte", "char", "float", "double", "as_tensor"}
_SHIFTS = {"add", "sub", "clamp", "clip", "clamp_min", "clamp_max", "round", "floor", "remainder"}
_MOVES = {
    *("getitem", "select", "narrow", "index_select", "split", "chunk", "unbind", "cat", "concat", "stack"),
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "expand", "repeat", "unfold"),
    *("t", "transpose", "permute", "movedim", "flip", "roll", "pad"),
    *("clone", "contiguous", "detach", "cpu", "get"),
}
"""`get` reads a property, such as `x.T`."""


class RefuseAsIndices(TorchFunctionMode):
    """Follows the inputs through a forward pass, and refuses a lookup by them or a cast to integers.

    It follows them only while they are moved or shifted. So a model may look up positions beside its
    pixels, and one that multiplies them by 255 has its codes back.
    """

    def __init__(self, inputs: Tensor, model: str) -> None:
        super().__init__()
        self._model = model
        # Holding the tensors keeps their ids from being used again.
        self._followed = {id(inputs): inputs}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        operation = name_of(func).strip("_")
        operands = [*args, *kwargs.values()]
        # In `positions.to(x)`, the inputs lend nothing but their type and device.
        sources = operands if operation in _SHIFTS else operands[:1]
        if not any(id(tensor) in self._followed for tensor in _tensors(sources)):
            return func(*args, **kwargs)
        if operation in _LOOKUPS:
            raise self._refusal()
        result = func(*args, **kwargs)
        for tensor in _tensors([result]):
            if operation in _CASTS and tensor.dtype in _INTEGERS:
                raise self._refusal()
            if operation in _CASTS | _SHIFTS | _MOVES:
                self._followed[id(tensor)] = tensor
            else:
                # It may have been changed in place, as by `x.mul_(255)`.
                self._followed.pop(id(tensor), None)
        return result

    def _refusal(self) -> SettingError:
        return SettingError(
            "data",
            f'has uint8 inputs, which are divided by 255 as pixels, but the model "{self._model}" takes them '
            "for whole numbers or indices. Give them as int64, as with x.astype(numpy.int64). If they are "
            "pixels, give them as floats from 0 to 1.",
        )


def _tensors(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)
