"""A checkpoint as the bytes of a safetensors file.

That format keeps no order of its arrays, so one more array lists their names.
"""

import ast
import json
from typing import Any

import numpy as np
import safetensors.numpy

from airfed.store.state import Checkpoint

_ORDER = "order"
_MODEL = "model/"
_MEMORY = "memory/"
_MEMORY_BY_VALUE = "memory by value/"


def as_bytes(checkpoint: Checkpoint) -> bytes:
    arrays = {"first_loss": np.array(checkpoint.first_loss)}
    arrays |= {_MODEL + name: array for name, array in checkpoint.model.items()}
    for key, array in checkpoint.memory.items():
        # A key such as a device's id must come back as a number.
        name = _MEMORY + key if isinstance(key, str) else _MEMORY_BY_VALUE + repr(key)
        arrays[name] = np.array(array, order="C")
    arrays[_ORDER] = np.frombuffer(json.dumps(list(arrays)).encode(), np.uint8)
    return safetensors.numpy.save(arrays)


def from_bytes(content: bytes, rounds: int) -> Checkpoint:
    arrays = safetensors.numpy.load(content)
    names = json.loads(arrays[_ORDER].tobytes()) if _ORDER in arrays else list(arrays)
    model = {}
    memory: dict[Any, np.ndarray] = {}
    for name in names:
        if name.startswith(_MODEL):
            model[name.removeprefix(_MODEL)] = arrays[name].copy()
        elif name.startswith(_MEMORY):
            memory[name.removeprefix(_MEMORY)] = arrays[name].copy()
        elif name.startswith(_MEMORY_BY_VALUE):
            memory[ast.literal_eval(name.removeprefix(_MEMORY_BY_VALUE))] = arrays[name].copy()
    return Checkpoint(rounds, model, memory, float(arrays["first_loss"]))
