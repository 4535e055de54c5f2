"""What a figure shows and how: the arguments of `Results.plot`, and the keys of a `[[figure]]` table."""

from collections.abc import Mapping, Sequence, Set
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, StrictStr, model_validator

from airfed.core.component import Component, Number
from airfed.core.errors import InputError, SettingError, suggest
from airfed.core.faults import validated
from airfed.core.text import as_toml

MAX_FIGURES = 50


def _check_colour(colour: Any) -> Any:
    from matplotlib.colors import is_color_like

    if not is_color_like(colour):
        raise ValueError('is not a colour. Write a name such as "red", or "#0072B2".')
    return colour


def _check_limits(limits: tuple[float, ...]) -> tuple[float, ...]:
    if len(limits) != 2 or limits[0] == limits[1]:
        raise ValueError("must be two different numbers in the unit of the axis, such as [80, 100].")
    return limits


def _check_title(title: str) -> str:
    from matplotlib.textpath import TextPath

    try:
        TextPath((0, 0), f"x {title}".replace("\n", " "))
    except ValueError as error:
        raise ValueError("holds mathematics between $ signs that matplotlib cannot set.") from error
    return title


def _check_name(name: str) -> str:
    if not (name.replace("-", "").replace("_", "").isalnum() and len(name) <= 60):
        raise ValueError('names a file, and so takes up to 60 letters, digits, "-" and "_".')
    if name.lower() in ("search", "search-runs", "link") or name.lower().startswith(("swarm-map-", "map-")):
        raise ValueError("is the name of one of airfed's own figures. Choose another.")
    return name


Title = Annotated[StrictStr, AfterValidator(_check_title)]
Limits = Annotated[tuple[Number, ...], AfterValidator(_check_limits)]


class PlotSettings(Component):
    """What a figure shows, and how."""

    y: StrictStr | None = None
    """The metric to draw, such as "train_loss" or "test_error". Without it, the figure shows the accuracy,
    or else the loss gap."""
    x: StrictStr = "round"
    """What runs along the horizontal axis: the round, a running total such as "total_energy_j", a setting's
    dotted key, or "case". Against a setting or the case, the figure shows final values."""
    kind: Literal["line", "cdf"] = "line"
    """With "cdf", the figure shows the empirical distribution of `y`, and takes no `x`. Accuracies, losses,
    totals and costs to the target give their final value for each seed. Others give every round's."""
    lines: StrictStr | None = None
    """What sets the lines apart: "case", or a setting's dotted key. Without it and `panels`, each case gets
    a line and each swept point a panel."""
    panels: StrictStr | None = None
    """What sets the panels apart: "case", or a setting's dotted key. Whatever else differs goes to the one
    of `lines` and `panels` that is left out, so differing runs are never averaged."""
    order: Annotated[tuple[Any, ...], Field(min_length=1)] | None = None
    """The lines to draw, by name or by value. Without it, all are drawn in the order of the cases."""
    colours: dict[Any, Annotated[Any, AfterValidator(_check_colour)]] = Field(default_factory=dict)
    """The colours of some lines, by name or by value, such as `{ COTAF = "black" }`. Any other case is
    coloured by its place in the experiment."""
    bands: StrictBool = True
    """Whether to show the 95% intervals over the seeds."""
    xlim: Limits | None = None
    """The two ends of the horizontal axis, in the unit that it shows."""
    ylim: Limits | None = None
    """The two ends of the vertical axis, in the unit that it shows. So an accuracy is in percent."""
    xscale: Literal["linear", "log"] | None = None
    """The scale of the horizontal axis. Without it, a setting with a wide range is logarithmic."""
    yscale: Literal["linear", "log"] | None = None
    """The scale of the vertical axis. Without it, losses, errors and wide ranges are logarithmic."""
    xlabel: Title | None = None
    """The title of the horizontal axis. It may hold mathematics, as in `"$P$ (dBm)"`."""
    ylabel: Title | None = None
    """The title of the vertical axis. It may hold mathematics between dollar signs."""
    inset: StrictBool | None = None
    """Whether to magnify the ends of the curves. Without it, that is done where accuracies end together and
    there is room."""
    legend: StrictBool = True
    """Whether to draw the legend, which all panels share."""

    @model_validator(mode="after")
    def _check_cdf(self) -> Self:
        for key in ("x", "inset") if self.kind == "cdf" else ():
            if not self.is_default(key):
                raise SettingError(key, 'has no effect with kind = "cdf", which draws `y` alone. Remove it.')
        return self


class FigureSettings(PlotSettings):
    """A figure of your own, which `airfed run` draws into the report."""

    name: Annotated[StrictStr, AfterValidator(_check_name)] = "figure-1"
    """The name of its PDF and PNG files: up to 60 letters, digits, "-" and "_". The number in the default
    is the table's place in the file."""
    caption: StrictStr | None = None
    """The text that goes with the figure in the report."""


def check_figures(figures: Sequence[FigureSettings], settings: Set[str], cases: Sequence[str]) -> None:
    """Refuse what no run could make drawable. Metrics are known only after the runs."""
    known = {*settings, "case"} if cases else settings
    for index, figure in enumerate(figures):
        last_parts = {key.rpartition(".")[2] for key in settings} | {"seed", "case"}
        x_is_no_metric = "." in figure.x or figure.x in last_parts
        keys = {"lines": figure.lines, "panels": figure.panels, "x": figure.x if x_is_no_metric else None}
        for argument, key in keys.items():
            if key is not None and key not in known:
                advice = "This experiment has no [cases]." if key == "case" else suggest(key, known)
                raise InputError(f'figure.{index}.{argument} = "{key}" is not a setting to draw by. {advice}')
        if cases and figure.lines in ("case", None) and figure.panels is None and figure.x != "case":
            for name in [*(figure.order or ()), *figure.colours]:
                if name not in cases:
                    raise InputError(
                        f"figure.{index} names {as_toml(name)}, which is no case. {suggest(str(name), cases)}"
                    )


def read_figures(tables: Any) -> list[FigureSettings]:
    if not (isinstance(tables, list) and all(isinstance(table, Mapping) for table in tables)):
        raise InputError(f"figure = {as_toml(tables)} must be a list of tables. Begin each with [[figure]].")
    if len(tables) > MAX_FIGURES:
        raise InputError(f"There are {len(tables):,} [[figure]] tables, past the limit of {MAX_FIGURES}.")
    figures: dict[str, FigureSettings] = {}
    for index, table in enumerate(tables):
        figure = validated(FigureSettings, {"name": f"figure-{index + 1}", **table}, f"figure.{index}")
        # Some file systems ignore letter case.
        if figures.setdefault(figure.name.lower(), figure) is not figure:
            raise InputError(f'figure.{index}.name = "{figure.name}" is taken by another figure.')
    return list(figures.values())
