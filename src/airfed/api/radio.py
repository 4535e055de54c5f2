"""Look at a radio link alone."""

import numbers
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, get_args

import pandas as pd

from airfed.api.sources import ExperimentLike, read_sweep, suitable
from airfed.core.errors import AirfedWarning, InputError, suggest
from airfed.engine import link_statistics, tracing
from airfed.engine.progress import Bars
from airfed.engine.resources import Resources, check_count
from airfed.engine.tracing import Trace
from airfed.experiments.axes import combinations
from airfed.links.base import traits_of
from airfed.networks.star import Star
from airfed.plugins.sources import as_command

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@as_command
def measure_link(
    experiment: ExperimentLike,
    overrides: Mapping[str, Any] | None = None,
    *,
    symbols: int | None = None,
    updates: link_statistics.Updates = "real",
    threads: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Measure a radio link alone, by sending the first round's updates over it again and again.

    The first repeat is the run's own first round. The others have independent fading and noise.

    Args:
        experiment: A TOML file, the name of a bundled experiment, or a dictionary shaped like the file.
        overrides: New values by dotted key, as `--set` gives them.
        symbols: Whole rounds are sent until they make so many OFDM symbols: at least 3 rounds, and 30 where
            the fading outlasts a symbol. If left out, 20,000 symbols or 500 rounds, whichever is less.
        updates: "real" trains the first round, and sends its updates with their weights. "gaussian" sends
            independent ones with equal weights, whose peak is five standard deviations. Each has the model's
            size, but at least 4,096 values.
        threads: How many threads to use. If left out, all cores.
        progress: Whether to show progress on stderr.

    Returns:
        One row for each case and point, with the swept values and the statistics of `airfed link --json`.
            These are means over the `rounds_sent`. `error_margin` and `outage_margin` are half the widths of
            the 95% intervals of `aggregation_error` and `outage`. `first_round_only` marks a link with
            memory, such as error feedback or sparsification, whose later rounds make up for part of the
            error. Cases without a radio are left out, with a warning.

    Example:
        Under Rayleigh fading, a gain lies below a threshold of 0.5 with the chance 1 - exp(-0.5²) = 0.22.

        >>> import airfed
        >>> link = {"kind": "over-the-air", "max_power": "0 dBm", "threshold": 0.5}
        >>> statistics = airfed.measure_link({"data": "mnist-5k", "link": link}, symbols=500, progress=False)
        >>> round(float(statistics["outage"][0]), 2)
        0.22
    """
    sweep = read_sweep(experiment, overrides)
    points = suitable(sweep.points(), lambda one: traits_of(one.link).radio, "has no radio to measure")
    points = suitable(points, lambda one: isinstance(one.network, Star), "is no star")
    threads = Resources(threads=threads).threads_each(1)
    if symbols is not None:
        check_count("symbols", symbols, link_statistics.MAX_SYMBOLS)
    if updates not in get_args(link_statistics.Updates):
        raise InputError(f'updates = {updates!r} must be "real" or "gaussian".')
    with_beams = any(map(link_statistics.has_beams, points))
    probes = [link_statistics.Probe(point, updates, with_beams=with_beams) for point in points]
    rows = []
    with Bars(points, show=progress) as bars:
        for number, probe in enumerate(probes):
            rows.append(probe.measure(symbols, threads))
            bars.finished(number)
    for note in dict.fromkeys(note for probe in probes for note in probe.notes):
        warnings.warn(note, AirfedWarning, stacklevel=3)
    # As objects, the swept values stay as they were typed: 1 does not become 1.0.
    heads = [({"case": point.case} if point.case else {}) | point.used for point in points]
    statistics = pd.DataFrame(heads, dtype=object).join(pd.DataFrame(rows))
    if "first_round_only" in statistics:
        statistics["first_round_only"] = statistics["first_round_only"].notna()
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
    """Return the channel and the chosen ports as a run sees them in one round, with no training.

    Of several points the first is traced. `overrides` and `case` pick another.

    Args:
        experiment: A TOML file, the name of a bundled experiment, or a dictionary shaped like the file.
        overrides: New values by dotted key, as `--set` gives them.
        round: Which round, counted from zero.
        symbols: How many of the round's first OFDM symbols.
        case: A name under `[cases]`. If left out, the first.

    Example:
        The gains have the axes symbol, device, port and subcarrier.

        >>> import airfed
        >>> airfed.trace("quickstart", symbols=3).gains.shape
        (3, 20, 10, 64)
    """
    check_count("symbols", symbols, link_statistics.MAX_SYMBOLS)
    if not isinstance(round, numbers.Integral) or round < 0:
        raise InputError(f"round = {round!r} must be a whole number from 0 on.")
    sweep = read_sweep(experiment, overrides)
    cases = {one.name: one for one in sweep.cases}
    if case is not None and case not in cases:
        raise InputError(f'{sweep.source} has no case "{case}". {suggest(str(case), cases)}')
    chosen = cases[case] if case else next(iter(cases.values()), None)
    points = [sweep.point(chosen, values) for values in combinations(sweep.axes)]
    # With several cases, a setting that has no effect on this one may be meant for another.
    if len(cases) < 2:
        sweep.review(points)
    return tracing.trace(points[0], int(round), symbols)


def plot_link(
    statistics: pd.DataFrame, x: str | None = None, *, y: str | None = None, ax: "Axes | None" = None
) -> "Figure":
    """Plot a link's aggregation error and its outage against a swept setting or the SNR.

    Args:
        statistics: From `measure_link`, for an experiment with a sweep. Seeds are averaged.
        x: The swept key on the horizontal axis. Each value of the others gets a line. If left out, the
            number with the most values. "snr_db" puts the channel's SNR there, which is the column
            `channel_snr_db`.
        y: "aggregation_error", "outage", "beam_gain_db" or the aggregate's "snr_db", for that panel alone.
        ax: Your own matplotlib axes, into which one panel is drawn. Without `y`, it is the error.

    Returns:
        A matplotlib figure. With an array or a surface, a third panel shows the gain of the beam.

    Example:
        >>> import airfed
        >>> powers = {"sweep": {"link.max_power": ["-20 dBm", "-10 dBm"]}}
        >>> statistics = airfed.measure_link("quickstart", powers, progress=False)
        >>> [ax.get_ylabel() for ax in airfed.plot_link(statistics).axes]
        ['Aggregation error (relative MSE)', 'Outage']
    """
    from airfed.report import sweep_curves

    return sweep_curves.plot_link(statistics.drop(columns="first_round_only", errors="ignore"), x, y, ax)
