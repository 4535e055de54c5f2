"""A checkpoint as the bytes of a safetensors file.

That format keeps no order of its arrays, so one more array lists their names.
"""

import json

import numpy as np
import safetensors.numpy

from airfed.store.state import Checkpoint

_ORDER = "order"
_FROZEN = "frozen_checksum"
_MODEL = "model/"
_STATE = "state/"


def as_bytes(checkpoint: Checkpoint) -> bytes:
    arrays = {"first_loss": np.array(checkpoint.first_loss)}
    if checkpoint.frozen_checksum is not None:
        arrays[_FROZEN] = np.array(checkpoint.frozen_checksum, np.int64)
    arrays |= {_MODEL + name: array for name, array in checkpoint.model.items()}
    arrays |= {_STATE + path: np.asarray(array, order="C") for path, array in checkpoint.state.items()}
    arrays[_ORDER] = np.frombuffer(json.dumps(list(arrays)).encode(), np.uint8)
    return safetensors.numpy.save(arrays)


def from_bytes(content: bytes, rounds: int) -> Checkpoint:
    arrays = safetensors.numpy.load(content)
    names = json.loads(arrays[_ORDER].tobytes())
    return from_arrays({name: arrays[name] for name in names}, rounds)


def from_arrays(arrays: dict[str, np.ndarray], rounds: int) -> Checkpoint:
    def below(branch: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(branch): arrays[name].copy() for name in arrays if name.startswith(branch)}

    frozen = int(arrays[_FROZEN]) if _FROZEN in arrays else None
    return Checkpoint(rounds, below(_MODEL), below(_STATE), float(arrays["first_loss"]), frozen)
