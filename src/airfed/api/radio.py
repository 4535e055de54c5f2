"""Look at a radio link, with no training."""

import numbers
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from airfed.api.sources import ExperimentLike, read_sweep, with_link
from airfed.core.errors import AirfedWarning, InputError, suggest
from airfed.engine import link_statistics, tracing
from airfed.engine.progress import Bars
from airfed.engine.resources import Resources, check_count
from airfed.engine.tracing import Trace
from airfed.links.radio import RadioLink
from airfed.plugins.sources import as_command

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@as_command
def measure_link(
    experiment: ExperimentLike,
    overrides: Mapping[str, Any] | None = None,
    *,
    symbols: int = 20_000,
    threads: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Measure a radio link alone, by sending random updates over it.

    Data from Python are read only to count their clients, unless `data.devices` is given.

    Args:
        experiment: A TOML file, the name of a bundled experiment, or a dictionary shaped like the file.
        overrides: New values by dotted key, as `--set` gives them.
        symbols: How many OFDM symbols to simulate for each point.
        threads: How many threads to use. If left out, all cores.
        progress: Whether to show progress on stderr.

    Returns:
        One row for each case and point, with the swept values and the statistics of `airfed link --json`.
            Cases without a radio are left out, with a warning.

    Example:
        Under Rayleigh fading, a gain lies below a threshold of 0.5 with the chance 1 - exp(-0.5²) = 0.22.

        >>> import airfed
        >>> one_port = {"sweep.link.channel.ports": [1], "link.threshold": 0.5}
        >>> statistics = airfed.measure_link("quickstart", one_port, symbols=500, progress=False)
        >>> round(float(statistics["outage"][0]), 2)
        0.22
    """
    sweep = read_sweep(experiment, overrides)
    points = with_link(sweep.points(), RadioLink, "has no radio to measure")
    threads = Resources(threads=threads).threads_each(1)
    check_count("symbols", symbols, link_statistics.MAX_SYMBOLS)
    with_beams = any(map(link_statistics.has_beams, points))
    probes = [link_statistics.Probe(point, symbols, with_beams=with_beams) for point in points]
    rows = []
    with Bars(points, show=progress) as bars:
        for number, probe in enumerate(probes):
            rows.append(probe.measure(threads))
            bars.finished(number)
    # As objects, the swept values stay as they were typed: 1 does not become 1.0.
    heads = [({"case": point.case} if point.case else {}) | point.used for point in points]
    statistics = pd.DataFrame(heads, dtype=object).join(pd.DataFrame(rows))
    statistics.attrs["cases"] = [case.name for case in sweep.cases]
    return statistics


@as_command
def trace(
    experiment: ExperimentLike,
    overrides: Mapping[str, Any] | None = None,
    round: int = 0,
    symbols: int = 10,
    *,
    case: str | None = None,
) -> Trace:
    """Return the channel and the chosen ports as a run meets them in one round, with no training.

    Of several points the first is traced, with a warning. `overrides` and `case` pick another.

    Args:
        experiment: A TOML file, the name of a bundled experiment, or a dictionary shaped like the file.
        overrides: New values by dotted key, as `--set` gives them.
        round: Which round, counted from zero.
        symbols: How many of the round's first OFDM symbols.
        case: A name under `[cases]`. If left out, the first.

    Example:
        The gains have the axes symbol, device, port and subcarrier.

        >>> import airfed
        >>> airfed.trace("quickstart", {"link.channel.ports": 10}, symbols=3).gains.shape
        (3, 20, 10, 64)
    """
    check_count("symbols", symbols, link_statistics.MAX_SYMBOLS)
    if not isinstance(round, numbers.Integral) or round < 0:
        raise InputError(f"round = {round!r} must be a whole number from 0 on.")
    sweep = read_sweep(experiment, overrides)
    points = [point for point in sweep.points() if case in (None, point.case)]
    if not points:
        names = [one.name for one in sweep.cases]
        raise InputError(f'{sweep.source} has no case "{case}". {suggest(str(case), names)}')
    if len(points) > 1:
        warnings.warn(f"Of {len(points)} points, this traces the first: {points[0].label}.", AirfedWarning, 2)
    return tracing.trace(points[0], int(round), symbols)


def plot_link(statistics: pd.DataFrame, x: str | None = None) -> "Figure":
    """Plot a link's aggregation error and its outage against a swept setting.

    Args:
        statistics: From `measure_link`, for an experiment with a sweep. Seeds are averaged.
        x: The swept key on the horizontal axis. Each value of the others gets a line. If left out, the
            number with the most values.

    Returns:
        A matplotlib figure. With an array or a surface, a third panel shows the gain of the beam.

    Example:
        >>> import airfed
        >>> statistics = airfed.measure_link("quickstart", symbols=10, progress=False)
        >>> [ax.get_ylabel() for ax in airfed.plot_link(statistics).axes]
        ['Aggregation error (relative MSE)', 'Outage']
    """
    from airfed.report import sweep_curves

    return sweep_curves.plot_link(statistics, x)
