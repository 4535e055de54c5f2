"""Where to draw the devices of a graph that has no positions. The same graph always looks the same."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

Pairs = Int[np.ndarray, "pair 2"]

_MOST_ON_SPRINGS = 200
_PIVOTS = 30


class GraphLayout(NamedTuple):
    places: Float[np.ndarray, "device 2"]
    wraps: Bool[np.ndarray, " pair"]
    """The pairs that join opposite sides of a torus, which is drawn as a grid."""


def arrange(count: int, pairs: Pairs) -> GraphLayout:
    """The graph must be connected."""
    if columns := _columns_of_torus(count, pairs):
        row, column = np.divmod(np.arange(count), columns)
        grid = np.c_[column, -row].astype(float)
        return GraphLayout(grid, abs(grid[pairs[:, 0]] - grid[pairs[:, 1]]).sum(axis=1) > 1)
    return GraphLayout(_places(count, pairs), np.zeros(len(pairs), bool))


def _columns_of_torus(count: int, pairs: Pairs) -> int | None:
    """In a torus, device 0 is a neighbour of the first device of the second row."""
    if len(pairs) > 2 * count:
        return None
    given = set(map(frozenset, pairs.tolist()))
    for columns in range(2, count // 2 + 1):
        if count % columns == 0 and {0, columns} in given:
            grid = np.arange(count).reshape(-1, columns)
            ends = [np.c_[grid.ravel(), np.roll(grid, 1, axis).ravel()] for axis in (0, 1)]
            if given == set(map(frozenset, np.concatenate(ends).tolist())):
                return columns
    return None


def _places(count: int, pairs: Pairs) -> Float[np.ndarray, "device 2"]:
    import networkx as nx
    from scipy.sparse.csgraph import shortest_path

    graph = nx.empty_graph(count)
    graph.add_edges_from(pairs.tolist())
    is_ring = all(degree == 2 for _, degree in graph.degree)
    # Springs would pull a dense graph into a heap.
    if is_ring or nx.density(graph) > 0.5:
        order = np.argsort(list(nx.dfs_preorder_nodes(graph, 0))) if is_ring else np.arange(count)
        angles = 2 * np.pi * order / count
        return np.c_[-np.cos(angles), np.sin(angles)]
    if count <= _MOST_ON_SPRINGS:
        return np.array(list(nx.kamada_kawai_layout(graph).values()))

    # Springs would take too long. Pivot MDS (Brandes and Pich, 2006) needs only the hops to a few devices.
    pivots = np.linspace(0, count - 1, _PIVOTS).astype(int)
    squares = shortest_path(nx.to_scipy_sparse_array(graph), indices=pivots).T ** 2
    squares -= squares.mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    directions, sizes, _ = np.linalg.svd(squares, full_matrices=False)
    return directions[:, :2] * np.sqrt(sizes[:2])
