"""A swarm from above: beams, interferers, and how reliable each link is."""

from collections.abc import Mapping
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from airfed.report import style

_LABELLED_FOLLOWERS = 12


def plot(design: Mapping[str, Any]) -> Figure:
    layout, joint = design["layout"], design["success"]["joint"]
    places = np.array(layout["positions_m"], float) @ [1, 1j]
    sources = [
        (complex(*one["position_m"]), one["boresight_rad"], one["link"]) for one in layout["interferers"]
    ]
    near = np.array(
        [
            *places,
            *(place for place, *_ in sources if abs(place - places[0]) < 1.6 * abs(places - places[0]).max()),
        ]
    )
    span = max(np.ptp(near.real), np.ptp(near.imag))
    beam, colours = span / (7 + np.sqrt(len(joint))), ScalarMappable(mpl.colors.Normalize(0, 1), "cividis_r")
    margin = 1.3 * beam
    low, high = (
        complex(near.real.min() - margin, near.imag.min() - margin),
        complex(near.real.max() + margin, near.imag.max() + margin),
    )
    with style.panels(height=1.5 + 2.8 * min(1.2, (high - low).imag / (high - low).real)) as (figure, [ax]):
        for number, (place, chance) in enumerate(zip(places[1:], joint, strict=True), 1):
            colour = colours.to_rgba(np.array(chance))
            ax.plot(
                [places[0].real, place.real],
                [places[0].imag, place.imag],
                color=colour,
                lw=0.9 if len(joint) <= _LABELLED_FOLLOWERS else 0.3,
            )
            ax.plot(
                place.real,
                place.imag,
                "o",
                color=colour,
                mec="k",
                mew=0.4,
                ms=5,
                zorder=4,
                label="Follower" if number == 1 else None,
            )
            if len(joint) <= _LABELLED_FOLLOWERS:
                up = place.imag >= places[0].imag
                ax.annotate(
                    f"{number}: {chance:.2f}",
                    (place.real, place.imag),
                    (0, 5 if up else -10),
                    textcoords="offset points",
                    ha="center",
                    size=6.5,
                )
        for place, aim in zip(places, layout["boresights_rad"], strict=True):
            _draw_beam(ax, place, aim, beam, "#56B4E9")
        ax.plot(places[0].real, places[0].imag, "k*", ms=9, zorder=5, label="Leader")
        for link, marker in (("uplink", "^"), ("downlink", "v")):
            _draw_interferers(
                ax, [one[:2] for one in sources if one[2] == link], link, marker, beam, low, high
            )
        ax.set(
            xlim=(low.real, high.real),
            ylim=(low.imag, high.imag),
            xlabel="x (m)",
            ylabel="y (m)",
            aspect="equal",
        )
        figure.colorbar(colours, ax=ax, location="bottom", aspect=35, label="Chance to meet both deadlines")
        figure.legend(loc="outside upper center", ncols=2, handlelength=1)
    return figure


def _draw_interferers(
    ax: Axes,
    sources: list[tuple[complex, float]],
    link: str,
    marker: str,
    beam: float,
    low: complex,
    high: complex,
) -> None:
    for number, (place, aim) in enumerate(sources):
        shown = complex(np.clip(place.real, low.real, high.real), np.clip(place.imag, low.imag, high.imag))
        label = None if number else f"{link.capitalize()} interferer"
        ax.plot(shown.real, shown.imag, marker, color="#D55E00", ms=4.5, label=label, clip_on=False, zorder=4)
        if shown == place:
            _draw_beam(ax, place, aim, beam, "#D55E00")
        else:
            # A far interferer would shrink the swarm to a dot, so it sits on the edge with its true place.
            side, level = (
                ("right" if shown.real > (low + high).real / 2 else "left"),
                (4 if shown.imag < (low + high).imag / 2 else -9),
            )
            text = f"at ({place.real:g}, {place.imag:g})"
            ax.annotate(
                text,
                (shown.real, shown.imag),
                (-4 if side == "right" else 4, level),
                textcoords="offset points",
                ha=side,
                size=6,
                color="#D55E00",
            )


def _draw_beam(ax: Axes, place: complex, aim: float, size: float, colour: str) -> None:
    offsets = np.linspace(-1, 1, 41)
    outline = place + size * np.cos(np.pi / 2 * offsets) ** 2 * np.exp(1j * (aim + offsets))
    ax.fill(outline.real, outline.imag, color=colour, alpha=0.3, lw=0)
