"""Writing down a Python object, with the user's code behind it, as nested lists of plain values.

Objects that may compute different things get different outlines, and one object gets the same in every
process. A pickle will not do: it holds file names and line numbers, and only the name of most functions.
"""

import contextlib
import copyreg
import functools
import importlib
import io
import pickle
import re
import sys
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, GetSetDescriptorType, MappingProxyType, MethodType, ModuleType
from typing import Any

import joblib
import numpy as np
import torch
from pydantic import BaseModel

from airfed.core.component import Component, StandIn, effective_settings
from airfed.core.digests import sha256_of
from airfed.core.units import Quantity
from airfed.plugins import libraries
from airfed.plugins.code import Import, read_code

_PLAIN = (type(None), bool, float, complex, str, bytes)
_DECIDE_NOTHING = (type(threading.Lock()), type(threading.RLock()), torch.utils.hooks.RemovableHandle)
_CACHED_FUNCTION = type(functools.cache(len))
_MAX_DEPTH = 100
_MAX_ROOTS = 100_000
"""An object may make new parts without end. It then runs into Python's limit on recursion, and is opaque."""
_HEAP_TYPE = 1 << 9
"""CPython's flag for a class that was made as the program ran."""
_READS_ANY_GLOBAL = {"globals", "eval", "exec"}
_BOOKKEEPING = (
    *("__annotat", "__dict__", "__doc__", "__firstlineno__", "__module__", "__slotnames__", "__weakref__"),
    *("__static_attributes__", "__orig_bases__", "_abc_", "__dataclass", "__hash__", "__signature__"),
    *("__pydantic", "__class_vars__", "__private_attributes__"),
)
"""How the names begin that Python and pydantic put into a class."""


class CodeHasher:
    """Outlines objects for a digest, and keeps what it finds on the way."""

    def __init__(self, own_package: str) -> None:
        """Code of `own_package` is read even where it is installed. Other installed code counts whole."""
        self.modules: set[str] = set()
        """Those whose code was read, and airfed if that code uses it."""
        self.names: set[str] = set()
        """The names that this code uses."""
        self.opaque: list[object] = []
        """Objects whose content cannot be seen."""
        self._own_package = own_package
        self._seen: dict[int, tuple[int, object]] = {}
        self._roots: list[object] = []

    def outline(self, value: Any) -> list[Any]:
        """Return the outline of a value, followed by those of its parts that are too deep for recursion."""
        self._roots = [value]
        return [self._outline(root, depth=0) for root in self._roots]

    def has_seen(self, value: object) -> bool:
        """Tell whether this very object is part of what was outlined."""
        return id(value) in self._seen

    def _outline(self, value: Any, depth: int) -> Any:
        if type(value) in _PLAIN:
            return repr(value)
        if type(value) is int:
            return hex(value)
        if type(value) is Quantity:
            return repr(float(value))
        if id(value) in self._seen:
            number, _ = self._seen[id(value)]
            return ["met before", number]
        if depth > _MAX_DEPTH and len(self._roots) < _MAX_ROOTS:
            self._roots.append(value)
            return ["follows"]
        # Python may or may not share equal tuples. Others are held, or a later value could take their id.
        if type(value) is not tuple:
            self._seen[id(value)] = len(self._seen), value
        try:
            return [type(value).__name__, *(self._outline(part, depth + 1) for part in self._parts(value))]
        except Exception:  # Pickling has no one error for what it cannot take.
            self.opaque.append(value)
            return ["opaque"]

    def _parts(self, value: Any) -> list[Any]:
        if type(value) in (list, tuple):
            return list(value)
        if type(value) in (set, frozenset):
            return sorted(value, key=_place_in_set)
        if type(value) in (dict, MappingProxyType):
            return list(value.items())
        if type(value) in (np.ndarray, np.memmap):
            return [value.shape, value.tolist() if value.dtype == object else _hash_array(value)]
        if isinstance(value, torch.Tensor):
            return _tensor_parts(value)
        if isinstance(value, torch.nn.Module):
            return [type(value), _network_attributes(value)]
        if isinstance(value, StandIn):
            return [value.identity()]
        if isinstance(value, Component):
            return self._component_parts(value)
        if isinstance(value, ModuleType):
            return self._module_parts(value)
        if isinstance(value, type):
            return self._class_parts(value)
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if _decides_nothing(value):
            return []
        return _wrapped(value) or self._pickled_parts(value)

    def _library_mark(self, module: str) -> str | None:
        """Return what stands for a library's code, or None for the user's own."""
        package = libraries.package_of(module)
        if package == "airfed":
            self.modules.add(package)
            return package  # Our own modules may move.
        if libraries.is_foundation(package):
            return module
        if package != self._own_package and (digest := libraries.installed_digest(package)):
            return f"{module} {digest}"
        self.modules.add(module)
        return None

    def _component_parts(self, component: Component) -> list[Any]:
        if self._library_mark(type(component).__module__):
            return [type(component), component.identity()]
        settings = {name: _content(value) for name, value in effective_settings(component)}
        return [type(component), settings, component.__pydantic_private__]

    def _module_parts(self, module: ModuleType) -> list[Any]:
        if mark := self._library_mark(module.__name__):
            return [mark]
        return [module.__name__, _variables(vars(module))]

    def _class_parts(self, cls: type) -> list[Any]:
        # Cython's own classes have no text there.
        module = cls.__module__ if isinstance(cls.__module__, str) else "builtins"
        mark = self._library_mark(module)
        if (mark and _is_importable(cls)) or _is_compiled(cls):
            return [mark, cls.__qualname__]
        members = {name: member for name, member in vars(cls).items() if not name.startswith(_BOOKKEEPING)}
        if issubclass(cls, BaseModel):
            members.pop("model_config", None)
        return [cls.__qualname__, type(cls), cls.__bases__, members, _own_defaults(cls)]

    def _function_parts(self, function: FunctionType) -> list[Any]:
        # A decorator copies `__module__` from the function that it wraps, so that would not tell its author.
        mark = self._library_mark(function.__globals__.get("__name__") or function.__module__)
        parts = [function.__qualname__, function.__defaults__, function.__kwdefaults__, _closure(function)]
        if mark and _is_importable(function) and self._library_mark(function.__module__):
            return [mark, function.__qualname__]
        code = read_code(function.__code__)
        if mark:
            # Made by a library as the program ran, so what it closes over tells it from its like.
            return [mark, code.steps, *parts]
        self.names |= code.names
        used = {
            name: function.__globals__[name] for name in code.global_names if name in function.__globals__
        }
        looks_itself_up = "__name__" in code.global_names and "modules" in code.names
        if looks_itself_up or _READS_ANY_GLOBAL & set(code.global_names):
            used = _variables(function.__globals__)
        imported = [self._imported(one, function) for one in code.imports]
        return [code.steps, *parts, vars(function), used, imported]

    def _imported(self, statement: Import, function: FunctionType) -> object:
        """Return what an import inside a function will give. A library is not imported for that."""
        if not statement.level and (mark := self._library_mark(statement.module)):
            return mark
        try:
            return importlib.__import__(
                statement.module, function.__globals__, None, statement.names, statement.level
            )
        except ImportError:
            return None

    def _pickled_parts(self, value: object) -> list[Any]:
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            # Pickled by its name alone, as a ufunc is. This raises if that name does not lead back to it.
            pickle.dumps(value)
            module = getattr(value, "__module__", None) or type(value).__module__
            return [type(value), self._library_mark(module) or module, reduced]
        return [type(value), *(list(part) if isinstance(part, Iterator) else part for part in reduced)]


def _place_in_set(entry: object) -> str:
    """Return a key that sorts alike in every process. A tie could only cost the reuse of a run."""
    if isinstance(entry, frozenset):
        return str(sorted(map(_place_in_set, entry)))
    return re.sub(r" at 0x\w+", "", repr((entry, getattr(entry, "__dict__", None))))


def _decides_nothing(value: object) -> bool:
    is_output = isinstance(value, io.IOBase) and (value.closed or not value.readable())
    return is_output or isinstance(value, _DECIDE_NOTHING)


def _wrapped(value: Any) -> list[Any]:
    """Return what is inside a wrapper that adds nothing of its own, or nothing for any other object."""
    if type(value) in (staticmethod, classmethod, _CACHED_FUNCTION):
        return [value.__wrapped__]
    if type(value) is property:
        return [value.fget, value.fset]
    if type(value) is functools.cached_property:
        return [value.func]
    if type(value) is MethodType:
        return [value.__func__, value.__self__]
    if type(value) is weakref.ref:
        return [value()]
    numba = sys.modules.get("numba.core.dispatcher")
    if numba and isinstance(value, numba.Dispatcher):
        return [value.py_func, value.targetoptions]
    return []


def _hash_array(array: np.ndarray) -> str | None:
    return joblib.hash(np.ascontiguousarray(array), "sha1")


def _tensor_parts(tensor: torch.Tensor) -> list[Any]:
    hooks = list((tensor._backward_hooks or {}).values())
    parts = [type(tensor), str(tensor.dtype), tensor.requires_grad, hooks, vars(tensor)]
    if torch.nn.parameter.is_lazy(tensor):
        return parts
    values = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg()
    # As bytes, since NumPy lacks some of PyTorch's types.
    content = values.reshape(-1).contiguous().view(torch.uint8).numpy()
    return [*parts, tuple(tensor.shape), _hash_array(content)]


def _network_attributes(network: torch.nn.Module) -> dict[str, Any]:
    inherited = vars(torch.nn.Module())
    attributes = {}
    for name, value in vars(network).items():
        if name in inherited and not value:
            continue  # Each version of PyTorch has other empty tables.
        is_hook_table = name in inherited and "_hooks" in name
        # PyTorch keys its hooks by a counter of the process.
        attributes[name] = list(value.values()) if is_hook_table else value
    return attributes


def _content(setting: object) -> object:
    """A setting that names a file counts by what the file holds, wherever it is stored."""
    if not (isinstance(setting, Path) and setting.is_file()):
        return setting
    return setting.suffix, sha256_of(setting)


def _variables(namespace: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in namespace.items() if not name.startswith("__")}


def _own_defaults(cls: type) -> dict[str, Any]:
    """Pydantic keeps a model's defaults apart from its class. Those that it inherits are not its own."""
    if not issubclass(cls, BaseModel):
        return {}
    own = {name: field for name, field in cls.model_fields.items() if name in cls.__annotations__}
    return {name: field.default_factory or field.default for name, field in own.items()}


def _closure(function: FunctionType) -> dict[str, Any]:
    filled = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # A cell is empty until its variable is set.
            filled[name] = cell.cell_contents
    return filled


def _is_compiled(cls: type) -> bool:
    """Tell whether a class is static, or has members that only compiled code can define."""
    if not cls.__flags__ & _HEAP_TYPE:
        return True
    members = (member for name, member in vars(cls).items() if name not in ("__dict__", "__weakref__"))
    return any(isinstance(member, GetSetDescriptorType) for member in members)


def _is_importable(definition: type | FunctionType) -> bool:
    owner: Any = sys.modules.get(str(definition.__module__))
    for part in definition.__qualname__.split("."):
        owner = getattr(owner, part, None)
    # A decorator may have taken a function's place in its module.
    is_top_level_function = (
        isinstance(definition, FunctionType) and "<" not in definition.__code__.co_qualname
    )
    return owner is definition or is_top_level_function
