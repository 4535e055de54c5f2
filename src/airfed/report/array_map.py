"""The server, the surface and the devices from above, and who was chosen to send."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from airfed.core.text import counted
from airfed.links.additions import Additions
from airfed.radio.path_loss import PathLoss
from airfed.store.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BLUE, _ORANGE = "#0072B2", "#D55E00"


def has_map(run: Run) -> bool:
    link = run.settings["link"]
    path_loss = link.get("path_loss")
    has_positions = isinstance(path_loss, dict) and (path_loss.get("positions") or path_loss.get("areas"))
    # The user's own link may have a `path_loss` of its own.
    return bool(has_positions and run.rows and path_loss.keys() == PathLoss.model_fields.keys())


def plot(run: Run) -> Figure:
    from matplotlib import colors

    from airfed.report import style

    link = run.settings["link"]
    path_loss = PathLoss.model_validate(link["path_loss"])
    count = _count_devices(run, path_loss)
    x, y, _ = path_loss.positions_of(np.arange(count), run.settings["seed"]).T
    shares = _shares_of_rounds(run, count)
    antennas, elements = _size(link, "server", "antennas"), _size(link, "surface", "elements")

    with style.panels(height=2.9) as (figure, [ax]):
        ax.plot(*path_loss.server[:2], "k^", ms=8, zorder=4, label=f"Server, {counted(antennas, 'antenna')}")
        if path_loss.surface and elements:
            label = f"Surface, {counted(elements, 'element')}"
            ax.plot(*path_loss.surface[:2], "s", color=_ORANGE, ms=7, zorder=4, label=label)
        sends = shares > 0
        if np.isin(shares, (0, 1)).all():
            ax.plot(x[sends], y[sends], "o", color=_BLUE, ms=3.5, label=f"Chosen: {sends.sum()} of {count}")
        else:
            shades = colors.LinearSegmentedColormap.from_list("share", ["white", _BLUE])
            look: dict[str, Any] = {
                "s": 16,
                "cmap": shades,
                "vmin": 0,
                "vmax": 1,
                "edgecolors": _BLUE,
                "linewidths": 0.5,
            }
            dots = ax.scatter(x[sends], y[sends], c=shares[sends], zorder=3, label="Device", **look)
            figure.colorbar(
                dots, ax=ax, location="bottom", aspect=35, label="Share of rounds in which it is chosen"
            )
        if not sends.all():
            ax.plot(x[~sends], y[~sends], "x", color="0.4", ms=4, label=f"Never chosen: {np.sum(~sends)}")
        ax.set(xlabel="x (m)", ylabel="y (m)")
        ax.margins(0.08)
        ax.set_aspect("equal", adjustable="datalim")
        figure.legend(loc="outside upper center", ncols=2, handlelength=1)
    return figure


def _count_devices(run: Run, path_loss: PathLoss) -> int:
    """Data that come split by device store no count."""
    seen = max(max(row.get("scheduled", ()), default=0) for row in run.rows) + 1
    return run.settings["data"].get("devices") or max(len(path_loss.positions), seen)


def _shares_of_rounds(run: Run, count: int) -> Float[np.ndarray, " device"]:
    if "scheduled" not in run.rows[0]:
        return np.ones(count)
    chosen = [device for row in run.rows for device in row["scheduled"]]
    return np.bincount(np.array(chosen, int), minlength=count) / len(run.rows)


def _size(link: dict, part: str, key: str) -> int:
    """The user's own link may use the part's name for something else."""
    table = link.get(part)
    default = getattr(getattr(Additions(), part), key)
    return table.get(key, default) if isinstance(table, dict) else default
