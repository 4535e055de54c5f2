"""The server, the surface, the devices and the interferers from above, and who was chosen to send."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from airfed.core.text import counted
from airfed.networks.topology import Xy
from airfed.radio.interferers import OutsideInterferer
from airfed.radio.path_loss import PathLoss
from airfed.radio.settings import RadioSettings
from airfed.store.run import Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BLUE, _ORANGE = "#0072B2", "#D55E00"
_ALL_KEYS = PathLoss.model_fields.keys()
_MAP_KEYS = {"positions", "areas", "server", "surface"}
INTERFERER: dict[str, Any] = {
    "linestyle": "",
    "marker": "*",
    "ms": 9,
    "mfc": "#F0E442",
    "mec": "black",
    "mew": 0.6,
}


@dataclass(frozen=True)
class Cell:
    """All that a map shows. Series with equal cells share one."""

    path_loss: PathLoss
    seed: int
    antennas: int
    elements: int
    devices: int
    shares: tuple[float, ...] | None
    """Of the rounds in which each device was chosen, if there is a scheduler."""
    interferers: tuple[Xy, ...] = ()

    @classmethod
    def of(cls, run: Run) -> Cell | None:
        """A run without positions has none."""
        link = run.settings["link"]
        table = link.get("path_loss")
        # The user's own link may have a `path_loss` of its own.
        if not (run.rows and isinstance(table, dict) and _MAP_KEYS <= table.keys() <= _ALL_KEYS):
            return None
        path_loss = _as_stored(table)
        if not path_loss.has_positions:
            return None
        devices = _count_devices(run, path_loss)
        antennas, elements = _size(link, "server", "antennas"), _size(link, "surface", "elements")
        shares = _shares_of_rounds(run, devices)
        return cls(path_loss, run.settings["seed"], antennas, elements, devices, shares, _interferers(link))


def plot(cell: Cell) -> Figure:
    from airfed.report import style

    path_loss = cell.path_loss
    with style.panels(height=2.9) as (figure, [ax]):
        label = f"Server, {counted(cell.antennas, 'antenna')}"
        ax.plot(*path_loss.server[:2], "k^", ms=8, zorder=4, label=label)
        if path_loss.surface and cell.elements:
            label = f"Surface, {counted(cell.elements, 'element')}"
            ax.plot(*path_loss.surface[:2], "s", color=_ORANGE, ms=7, zorder=4, label=label)
        _draw_devices(figure, ax, cell)
        if cell.interferers:
            mark_interferers(ax, cell.interferers)
        ax.set(xlabel="x (m)", ylabel="y (m)")
        ax.margins(0.08)
        ax.set_aspect("equal", adjustable="datalim")
        figure.legend(loc="outside upper center", ncols=2, handlelength=1)
    return figure


def mark_interferers(ax: Axes, places: Sequence[Xy]) -> str:
    """Return their label."""
    label = counted(len(places), "interferer")
    ax.plot(*np.transpose(places), zorder=4, label=label, **INTERFERER)
    return label


def _draw_devices(figure: Figure, ax: Axes, cell: Cell) -> None:
    from matplotlib import colors

    x, y, _ = cell.path_loss.positions_of(np.arange(cell.devices), cell.seed).T
    if cell.shares is None:
        ax.plot(x, y, "o", color=_BLUE, ms=3.5, label=counted(cell.devices, "device"))
        return
    shares = np.array(cell.shares)
    sends = shares > 0
    if (shares[sends] == 1).all():
        ax.plot(x[sends], y[sends], "o", color=_BLUE, ms=3.5, label=f"Always chosen: {sends.sum()}")
    else:
        shades = colors.LinearSegmentedColormap.from_list("share", ["white", _BLUE])
        dots = ax.scatter(x[sends], y[sends], 16, shares[sends], cmap=shades, vmin=0, vmax=1, zorder=3)
        dots.set(edgecolor=_BLUE, linewidth=0.5, label=f"Chosen: {sends.sum()}")
        figure.colorbar(
            dots, ax=ax, location="bottom", aspect=35, label="Share of rounds in which it is chosen"
        )
    if not sends.all():
        ax.plot(x[~sends], y[~sends], "x", color="0.4", ms=4, label=f"Never chosen: {np.sum(~sends)}")


def _as_stored(table: dict[str, Any]) -> PathLoss:
    """Read it setting by setting, since the checks across settings compare with today's defaults."""
    names = table.keys() & {*_MAP_KEYS, "disc"}
    types = {name: TypeAdapter(PathLoss.model_fields[name].rebuild_annotation()) for name in names}
    return PathLoss.model_construct(**{name: types[name].validate_python(table[name]) for name in names})


def _count_devices(run: Run, path_loss: PathLoss) -> int:
    """Data that come split by device store no count."""
    seen = max(max(row.get("scheduled", ()), default=0) for row in run.rows) + 1
    return run.settings["data"].get("devices") or max(len(path_loss.positions), seen)


def _shares_of_rounds(run: Run, count: int) -> tuple[float, ...] | None:
    """A round in which nothing was sent has no list, and a network may list a device once for each upload."""
    if not any("scheduled" in row for row in run.rows):
        return None
    chosen = [device for row in run.rows for device in set(row.get("scheduled", ()))]
    return tuple(np.bincount(np.array(chosen, int), minlength=count) / len(run.rows))


def _interferers(link: dict) -> tuple[Xy, ...]:
    """The user's own link may use the name for something else."""
    try:
        listed = TypeAdapter(list[OutsideInterferer]).validate_python(link.get("interferers", []))
    except ValidationError:
        return ()
    return tuple((one.position[0], one.position[1]) for one in listed)


def _size(link: dict, part: str, key: str) -> int:
    """The user's own link may use the part's name for something else."""
    table = link.get(part)
    default = getattr(RadioSettings.model_fields[part].default, key)
    return table.get(key, default) if isinstance(table, dict) else default
