"""The cells of a network with tiers, or the graph of one without a server."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from airfed.core.text import counted
from airfed.networks.topology import Topology
from airfed.report import array_map, graph_layout, style

Points = Float[np.ndarray, "point 2"]
Groups = Int[np.ndarray, " device"]
Legend = dict[str, dict[str, Any]]

_GREY = "0.45"
_MARKERS = "osDv"
"""Each goes with every colour, so 40 groups have looks of their own."""
_MOST_NUMBERED = 40
_MOST_EDGES_IN_A_COLUMN = 16
_DEVICE = {"linestyle": "", "marker": "o", "color": _GREY}
_EDGE = {"linestyle": "", "marker": "s", "mfc": "white", "mec": "black"}


def plot(topology: Topology) -> Figure:
    """Draw it in metres if the devices have positions, and else as a schematic."""
    draw = _draw_graph if topology.pairs else _draw_cells if topology.devices else _draw_tree
    legend: Legend = {}
    with style.panels(height=2.2 if draw is _draw_tree else 3.0, legend=legend) as (figure, [ax]):
        legend |= draw(ax, topology)
        if topology.interferers:
            label = array_map.mark_interferers(ax, topology.interferers)
            legend[label] = array_map.INTERFERER
        ax.margins(0.06)
        ax.grid(False)
        if draw is not _draw_tree:
            ax.set_aspect("equal", adjustable="datalim")
        if topology.devices:
            ax.set(xlabel="x (m)", ylabel="y (m)")
        else:
            ax.set_axis_off()
            ax.set_title("Schematic, not to scale")
    return figure


def _draw_cells(ax: Axes, topology: Topology) -> Legend:
    return _draw_edges_and_devices(ax, np.array(topology.edges), np.array(topology.devices), topology)


def _draw_tree(ax: Axes, topology: Topology) -> Legend:
    """The cloud is at the top, and each edge is above a block of its devices."""
    groups = np.array(topology.groups)
    sizes = np.bincount(groups)
    if len(sizes) > _MOST_EDGES_IN_A_COLUMN:
        ax.figure.set_figwidth(style.PAGE_INCHES)  # type: ignore[union-attr]
    fitting = max(30, 3 * math.isqrt(len(groups))) // len(sizes)
    rows = math.ceil(sizes.max() / max(fitting, 1))
    columns = math.ceil(sizes.max() / rows)
    devices = np.empty((len(groups), 2))
    for edge, size in enumerate(sizes):
        row, column = np.divmod(np.arange(size), columns)
        across = (column - (min(size, columns) - 1) / 2) / (columns + 1)
        devices[groups == edge] = np.c_[edge + across, -row / max(rows, 5)]
    edges = np.c_[np.arange(len(sizes)), np.full(len(sizes), 0.6)]
    cloud = np.array([edges[:, 0].mean(), 1.2])

    _join(ax, edges, np.broadcast_to(cloud, edges.shape), colors=_GREY, linewidths=0.7)
    look: dict[str, Any] = {"linestyle": "", "marker": "^", "color": "black"}
    ax.plot(*cloud, ms=10, zorder=4, **look)
    ax.set_xlim(-0.5, len(sizes) - 0.5)
    return {"Cloud": look | {"ms": 6}} | _draw_edges_and_devices(ax, edges, devices, topology)


def _draw_edges_and_devices(ax: Axes, edges: Points, devices: Points, topology: Topology) -> Legend:
    groups = np.array(topology.groups)
    colours = [_colour(edge) for edge in range(len(edges))]
    _join(ax, devices, edges[groups], colors=[colours[edge] for edge in groups], linewidths=0.4, alpha=0.35)
    _draw_devices(ax, devices, groups)
    is_numbered = len(edges) <= _MOST_NUMBERED
    size = (9.5 if len(edges) <= _MOST_EDGES_IN_A_COLUMN else 8) if is_numbered else 3
    ax.scatter(
        edges[:, 0],
        edges[:, 1],
        s=size**2,
        c="white",
        marker="s",
        edgecolors=colours,
        linewidths=0.9,
        zorder=4,
    )
    if is_numbered:
        for number, place in enumerate(edges):
            _write(ax, place, number, 0.68 * size, "black")
    return {
        counted(len(edges), "edge server"): _EDGE | {"ms": 6},
        counted(len(devices), "device") + ", coloured by cell" * (len(edges) > 1): _DEVICE,
    }


def _draw_graph(ax: Axes, topology: Topology) -> Legend:
    slots, pairs = np.array(topology.groups), np.array(topology.pairs)
    places, wraps = np.array(topology.devices), np.zeros(len(pairs), bool)
    if not topology.devices:
        places, wraps = graph_layout.arrange(len(slots), pairs)

    # Thinner and paler lines keep a dense graph from turning into a dark patch.
    weight = min(1.0, math.sqrt(100 / len(pairs)))
    first, second = places[pairs.T]
    _join(ax, first[~wraps], second[~wraps], colors=_GREY, linewidths=0.2 + 0.5 * weight, alpha=weight)
    legend: Legend = {f"{counted(len(pairs), 'pair')} of neighbours": {"color": _GREY, "linewidth": 0.7}}
    if wraps.any():
        stub = 0.55 * np.sign(first - second)[wraps]
        ends = np.r_[first[wraps], second[wraps]]
        _join(ax, ends, ends + np.r_[stub, -stub], colors=_GREY, linewidths=0.7, linestyles=":")
        legend["Joins the opposite side"] = {"color": _GREY, "linewidth": 0.7, "linestyle": ":"}

    count = len(set(topology.groups))
    label = f"{counted(len(slots), 'device')} in {counted(count, 'slot')}"
    if count == len(slots):
        _draw_devices(ax, places, np.zeros_like(slots))
        return {f"{label}, one in each": _DEVICE | {"color": _colour(0)}} | legend
    if len(slots) > _MOST_NUMBERED:
        _draw_devices(ax, places, slots)
        return {f"{label}, coloured by slot": _DEVICE} | legend
    ax.scatter(
        places[:, 0], places[:, 1], s=8.5**2, c=[_colour(slot) for slot in slots], linewidths=0, zorder=3
    )
    for place, slot in zip(places, slots, strict=True):
        is_light = np.dot(to_rgb(_colour(slot)), (0.3, 0.59, 0.11)) > 0.5
        _write(ax, place, slot, 5.5, "black" if is_light else "white")
    return {f"{label}, numbered by slot": _DEVICE | {"ms": 6}} | legend


def _draw_devices(ax: Axes, places: Points, groups: Groups) -> None:
    size = np.clip(45 / math.sqrt(len(places)), 1.2, 4.5)
    looks = groups % (len(_MARKERS) * style.LINES_IN_A_PANEL)
    for look in np.unique(looks):
        marker = _MARKERS[look // style.LINES_IN_A_PANEL]
        ax.plot(*places[looks == look].T, marker, color=_colour(look), ms=size, mew=0, zorder=3)


def _colour(group: int) -> str:
    return style.line(group)["color"]


def _join(ax: Axes, starts: Points, ends: Points, **look: Any) -> None:
    ax.add_collection(LineCollection(list(np.stack([starts, ends], axis=1)), zorder=1, **look))


def _write(ax: Axes, place: Float[np.ndarray, " 2"], number: int, size: float, colour: str) -> None:
    x, y = place
    ax.text(x, y, str(number), size=size, color=colour, ha="center", va="center_baseline", zorder=5)
