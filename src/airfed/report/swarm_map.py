"""A swarm from above: beams, interferers, and how reliable each link is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from airfed.report import style

_LABELLED_FOLLOWERS = 12
_OWN_BEAM = "#56B4E9"
_INTERFERENCE = "#D55E00"


@dataclass(frozen=True)
class _Viewport:
    """The part of the plane that is shown. A place is x + jy."""

    low: complex
    high: complex
    beam: float
    """The length of a lobe."""

    @classmethod
    def around(cls, layouts: Sequence[Mapping[str, Any]]) -> Self:
        first = _places(layouts[0])
        reach = 1.6 * abs(first - first[0]).max()
        sources = [complex(*source["position_m"]) for source in layouts[0]["interferers"]]
        near_sources = [place for place in sources if abs(place - first[0]) < reach]
        shown = np.concatenate([*map(_places, layouts), near_sources])
        span = max(np.ptp(shown.real), np.ptp(shown.imag))
        beam = span / (7 + np.sqrt(len(first) - 1))
        margin = 1.3 * beam * (1 + 1j)
        low = complex(shown.real.min(), shown.imag.min()) - margin
        high = complex(shown.real.max(), shown.imag.max()) + margin
        return cls(low, high, beam)

    def clip(self, place: complex) -> complex:
        x = np.clip(place.real, self.low.real, self.high.real)
        return complex(x, np.clip(place.imag, self.low.imag, self.high.imag))


def plot(designs: Sequence[Mapping[str, Any]], titles: Sequence[str] = ()) -> Figure:
    """Return the designs of one swarm side by side, on the same axes."""
    view = _Viewport.around([design["layout"] for design in designs])
    size = view.high - view.low
    height = (1.8 if titles else 1.5) + 2.8 * min(1.2, size.imag / size.real)
    colours = ScalarMappable(mpl.colors.Normalize(0, 1), "cividis_r")
    with style.panels(len(designs), height=height) as (figure, axes):
        for ax, design in zip(axes, designs, strict=True):
            _draw_swarm(ax, design, view, colours)
        for ax, title in zip(axes, titles, strict=False):
            ax.set_title(title)
        figure.colorbar(
            colours,
            ax=axes[0] if len(axes) == 1 else axes,
            location="bottom",
            aspect=35,
            shrink=1 / len(axes),
            # With the maps anchored below, the layout leaves their titles no room under the legend.
            panchor=(0.5, 1),
            label="Chance to meet both deadlines",
        )
        handles, labels = axes[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside upper center", ncols=2 * len(axes), handlelength=1)
    return figure


def _places(layout: Mapping[str, Any]) -> np.ndarray:
    return np.array(layout["positions_m"], float) @ [1, 1j]


def _draw_swarm(ax: Axes, design: Mapping[str, Any], view: _Viewport, colours: ScalarMappable) -> None:
    layout = design["layout"]
    chances = design["success"]["joint"]
    leader, *followers = _places(layout)
    is_labelled = len(followers) <= _LABELLED_FOLLOWERS
    for number, (place, chance) in enumerate(zip(followers, chances, strict=True), 1):
        colour = colours.to_rgba(np.array(chance))
        ax.plot(
            [leader.real, place.real], [leader.imag, place.imag], color=colour, lw=0.9 if is_labelled else 0.3
        )
        label = "Follower" if number == 1 else None
        ax.plot(place.real, place.imag, "o", color=colour, mec="k", mew=0.4, ms=5, zorder=4, label=label)
        if is_labelled:
            offset = (0, 5 if place.imag >= leader.imag else -10)
            spot = (place.real, place.imag)
            ax.annotate(
                f"{number}: {chance:.2f}", spot, offset, textcoords="offset points", ha="center", size=6.5
            )
    for place, aim in zip([leader, *followers], layout["boresights_rad"], strict=True):
        _draw_beam(ax, place, aim, view.beam, _OWN_BEAM)
    ax.plot(leader.real, leader.imag, "k*", ms=9, zorder=3.5, label="Leader")
    for link, marker in (("uplink", "^"), ("downlink", "v")):
        sources = [source for source in layout["interferers"] if source["link"] == link]
        _draw_interferers(ax, sources, marker, view)
    ax.set(
        xlim=(view.low.real, view.high.real),
        ylim=(view.low.imag, view.high.imag),
        xlabel="x (m)",
        ylabel="y (m)",
        aspect="equal",
    )


def _draw_interferers(ax: Axes, sources: list[Mapping[str, Any]], marker: str, view: _Viewport) -> None:
    for number, source in enumerate(sources):
        place = complex(*source["position_m"])
        shown = view.clip(place)
        label = None if number else f"{source['link'].capitalize()} interferer"
        ax.plot(
            shown.real, shown.imag, marker, color=_INTERFERENCE, ms=4.5, label=label, clip_on=False, zorder=4
        )
        if shown == place:
            _draw_beam(ax, place, source["boresight_rad"], view.beam, _INTERFERENCE)
            continue
        # A far interferer would shrink the swarm to a dot, so it sits on the edge with its true place.
        from_centre = shown - (view.low + view.high) / 2
        is_right = from_centre.real > 0
        ax.annotate(
            f"at ({place.real:g}, {place.imag:g})",
            (shown.real, shown.imag),
            (-4 if is_right else 4, 4 if from_centre.imag < 0 else -9),
            textcoords="offset points",
            ha="right" if is_right else "left",
            size=6,
            color=_INTERFERENCE,
        )


def _draw_beam(ax: Axes, place: complex, aim: float, size: float, colour: str) -> None:
    offsets = np.linspace(-1, 1, 41)
    outline = place + size * np.cos(np.pi / 2 * offsets) ** 2 * np.exp(1j * (aim + offsets))
    ax.fill(outline.real, outline.imag, color=colour, alpha=0.3, lw=0)
