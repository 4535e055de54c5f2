"""Moving between a row for each sample and a lane for each sample."""

from typing import Any

import numpy as np

from airfed.kernels.cpu.tiles import EACH_LANE, LANES, items_at, store_tile, times, transposed, vectors_at
from airfed.kernels.cpu.vectors import bare_inline, bare_part, item


@bare_inline
def whole_vectors(count: int) -> int:
    return (count + LANES - 1) // LANES


@bare_part
def to_lanes(rows: np.ndarray, starts: Any, features: int, target: np.ndarray, at: int) -> None:
    """Write [feature, lane] from the rows that begin at `starts`, a tuple with a place for each lane."""
    whole = features - features % LANES
    for feature in range(0, whole, LANES):
        square = transposed(vectors_at(rows, feature, starts))
        store_tile(target, at + feature * LANES, (0,), times(EACH_LANE, LANES), square)
    for lane in range(LANES):
        for feature in range(whole, features):
            target[at + feature * LANES + lane] = item(rows, starts[lane] + feature)


@bare_part
def to_rows(source: np.ndarray, at: int, features: int, rows: np.ndarray, start: int, pitch: int) -> None:
    """Write a row for each lane of [feature, lane], from `start` on and `pitch` apart."""
    whole = features - features % LANES
    for feature in range(0, whole, LANES):
        square = transposed(vectors_at(source, at + feature * LANES, times(EACH_LANE, LANES)))
        store_tile(rows, start + feature, (0,), times(EACH_LANE, pitch), square)
    for lane in range(LANES):
        for feature in range(whole, features):
            rows[start + lane * pitch + feature] = item(source, at + feature * LANES + lane)


@bare_part
def take(rows: Any, picked: Any, features: int, blocks: np.ndarray, at: int, starts: np.ndarray) -> None:
    """Put the picked rows into the blocks. The last one also fills the lanes that are left."""
    for block in range(whole_vectors(len(picked))):
        for lane in range(LANES):
            starts[lane] = picked[min(block * LANES + lane, len(picked) - 1)] * features
        to_lanes(rows, items_at(starts, 0, EACH_LANE), features, blocks[block], at)


@bare_part
def give(blocks: np.ndarray, at: int, features: int, samples: int, rows: np.ndarray) -> None:
    """Write a row for each sample. `rows` needs room for whole blocks."""
    for block in range(whole_vectors(samples)):
        to_rows(blocks[block], at, features, rows, block * LANES * features, features)
