"""Who is whose neighbour, with what weight, and who may use the band at the same time."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from pydantic import Field, PlainSerializer, ValidatorFunctionWrapHandler, WrapValidator

from airfed.core.errors import SettingError, suggest
from airfed.core.units import METRES, Length, Quantity

if TYPE_CHECKING:
    import networkx as nx

MAX_DEVICES = 2_000
MAX_PAIRS = 20_000
_NAMES = "ring", "torus", "complete"
_FORMS = 'a radio range such as "50 m", or pairs of devices such as [[0, 1], [1, 2]]'


def _one_form(given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(given, int | float) or (isinstance(given, str) and given.lstrip("+-. ")[:1].isdigit()):
        return METRES.parse(given)
    try:
        return validate(given)
    except ValueError:
        advice = f" {suggest(given, _NAMES)}" if isinstance(given, str) else ""
        raise ValueError(f"must be the name of a graph, {_FORMS}.{advice}") from None


def _dump(graph: Any, info: Any) -> Any:
    if isinstance(graph, Quantity):
        return float(graph) if info.context == "si" else graph.text
    return graph if isinstance(graph, str) else [list(pair) for pair in graph]


_Id = Annotated[int, Field(strict=True, ge=0)]
GraphSetting = Annotated[
    Literal["ring", "torus", "complete"] | Length | tuple[tuple[_Id, _Id], ...],
    WrapValidator(_one_form),
    PlainSerializer(_dump),
]


class Graph(NamedTuple):
    """The mixing matrix is W = I - αL, for the Laplacian L."""

    neighbours: tuple[Int[np.ndarray, " neighbour"], ...]
    weight: float
    """α = 2/(λ₂ + λ_max), which each neighbour has. No other constant mixes faster."""
    slots: Int[np.ndarray, " device"]
    """Devices in one slot are no neighbours, and have none in common."""

    @property
    def own_weights(self) -> Float[np.ndarray, " device"]:
        return 1 - self.weight * np.array(list(map(len, self.neighbours)))

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return [
            (one, other) for one, own in enumerate(self.neighbours) for other in own.tolist() if one < other
        ]

    def by_slot(self) -> list[list[int]]:
        return [np.flatnonzero(self.slots == slot).tolist() for slot in range(self.slots.max() + 1)]


def graph_of(
    setting: Any, count: int, positions: Float[np.ndarray, "device 3"] | None, *, reuses: bool
) -> Graph:
    """Without `reuses`, each device has a slot of its own."""
    import networkx as nx

    if not 2 <= count <= MAX_DEVICES:
        raise SettingError(
            "data.devices", f"= {count:,} must be from 2 to the limit of {MAX_DEVICES:,} in a graph."
        )
    graph = nx.empty_graph(count)
    graph.add_edges_from(_within_limit(_pairs(setting, count, positions)))
    _require_connected(graph, setting, positions)
    laplacian = nx.laplacian_matrix(graph).toarray().astype(float)
    second, largest = np.linalg.eigvalsh(laplacian)[[1, -1]]
    colours = _colours(graph) if reuses else range(count)
    return Graph(
        tuple(np.array(sorted(graph[device])) for device in range(count)),
        # The last bits of an eigenvalue depend on the processor and its threads.
        float(f"{2 / (second + largest):.12g}"),
        np.array([colours[device] for device in range(count)]),
    )


def _colours(graph: nx.Graph) -> dict[int, int]:
    """A greedy colouring need not be the shortest, and on a ring often has one slot too many."""
    import networkx as nx

    threes, left_over = divmod(len(graph), 3)
    if threes >= left_over and all(degree == 2 for _, degree in graph.degree):
        colours = [0, 1, 2, 3] * left_over + [0, 1, 2] * (threes - left_over)
        return dict(zip(nx.dfs_preorder_nodes(graph, 0), colours, strict=True))
    conflicts = nx.power(graph, 2)
    tried = [
        nx.greedy_color(conflicts, strategy) for strategy in ("largest_first", "smallest_last", "DSATUR")
    ]
    return min(tried, key=lambda colours: max(colours.values()))


def _pairs(setting: Any, count: int, positions: np.ndarray | None) -> Int[np.ndarray, "pair 2"]:
    devices = np.arange(count)
    if setting == "ring":
        return np.c_[devices, np.roll(devices, 1)]
    if setting == "torus":
        grid = devices.reshape(_rows_of_torus(count), -1)
        return np.c_[np.tile(devices, 2), np.r_[np.roll(grid, 1, 0).ravel(), np.roll(grid, 1, 1).ravel()]]
    if setting == "complete":
        return np.transpose(np.triu_indices(count, 1))
    if isinstance(setting, float):
        return np.argwhere(np.triu(_distances(positions) <= setting * (1 + 1e-9), 1))
    for one, other in setting:
        if one == other or max(one, other) >= count:
            raise SettingError(
                "network.graph", f"has the pair [{one}, {other}], but needs two of the ids 0 to {count - 1}."
            )
    return np.array(setting, int).reshape(-1, 2)


def _within_limit(pairs: np.ndarray) -> list[list[int]]:
    if len(pairs) > MAX_PAIRS:
        raise SettingError("network.graph", f"has {len(pairs):,} pairs, past the limit of {MAX_PAIRS:,}.")
    return pairs.tolist()


def _rows_of_torus(count: int) -> int:
    """It is as square as the count allows."""
    rows = max(rows for rows in range(1, math.isqrt(count) + 1) if count % rows == 0)
    if rows == 1:
        raise SettingError("network.graph", f'= "torus" needs rows × columns devices, but {count} is prime.')
    return rows


def _distances(positions: np.ndarray | None) -> Float[np.ndarray, "device device"]:
    from scipy.spatial.distance import cdist

    if positions is None:
        raise SettingError(
            "network.graph",
            "is a range, which needs link.path_loss with the devices' positions, areas or disc.",
        )
    return cdist(positions, positions)


def _require_connected(graph: nx.Graph, setting: Any, positions: np.ndarray | None) -> None:
    import networkx as nx
    from scipy.sparse.csgraph import minimum_spanning_tree

    parts = sorted(nx.connected_components(graph), key=len)
    if len(parts) == 1:
        return
    advice = "Add a pair that joins them."
    if isinstance(setting, float):
        least = minimum_spanning_tree(_distances(positions)).max()
        advice = f"These positions need a range of {math.ceil(10 * least) / 10:g} m."
    raise SettingError(
        "network.graph",
        f"is disconnected: it has {len(parts)} parts, and no path leads from device {min(parts[0])} to "
        f"device {min(parts[-1])}. Their models could never agree. {advice}",
    )
