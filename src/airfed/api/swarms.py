"""Design a swarm, with no training."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airfed.api.sources import ExperimentLike, read_sweep, suitable
from airfed.engine.designs import designs_of
from airfed.engine.progress import tracking
from airfed.plugins.sources import as_command
from airfed.report.designs import Design
from airfed.schemes.swarm import SwarmLink

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@as_command
def design(
    experiment: ExperimentLike,
    overrides: Mapping[str, Any] | None = None,
    *,
    sensitivity: bool = False,
    progress: bool = True,
) -> list[Design]:
    """Choose the powers, the schedule and the speed of a UAV swarm, or assess those that are given.

    Args:
        experiment: As for `run`. Its link must be a swarm, and other cases are left out with a warning.
        overrides: New values by dotted key, as `--set` gives them.
        sensitivity: Whether to assess each design also under other jitter, under other interference and
            without each follower. `Design.sensitivity` gives the table.
        progress: Whether to show a bar on stderr.

    Returns:
        One design for each case and point. One that breaks a limit raises no error, so read its `feasible`.

    Example:
        >>> import airfed
        >>> goal = {"link.allocation.goal": "time", "link.allocation.free": ["round_time"]}
        >>> [fastest] = airfed.design("swarm", goal, progress=False)
        >>> round(fastest["time_to_target_s"], 2)
        1.62
    """
    sweep = read_sweep(experiment, overrides)
    points = suitable(
        sweep.points(), lambda experiment: isinstance(experiment.link, SwarmLink), "is no swarm"
    )
    with tracking(points, "Designing the swarm", show=progress) as tracked:
        return [Design(one) for one in designs_of(tracked, sweep.cases, with_sensitivity=sensitivity)]


def plot_designs(designs: Sequence[Design], x: str | None = None) -> "Figure":
    """Plot the time, the energy and the arriving samples of a sweep's designs.

    Args:
        designs: From `design`, for an experiment with a sweep. Seeds are averaged.
        x: The swept key on the horizontal axis. Each value of the others gets a line. If left out, the
            number with the most values.

    Returns:
        A matplotlib figure with three panels.

    Example:
        >>> import airfed
        >>> designs = airfed.design("swarm", {"sweep.link.max_power": ["0.5 W", "1 W"]})
        >>> [ax.get_ylabel() for ax in airfed.plot_designs(designs).axes]
        ['Time to the target (s)', 'Energy to the target (J)', 'Samples arriving in a round']
    """
    from airfed.report import sweep_curves

    return sweep_curves.plot_designs(designs, x)


def plot_trade_off(designs: Sequence[Design], x: str | None = None) -> "Figure":
    """Plot the energy that a sweep's designs need to reach the target against their time.

    Where the rounds to the target are not predicted, the axes are samples per second and per joule.

    Args:
        designs: From `design`, for an experiment with a sweep.
        x: The swept key that varies along a line. If left out, the number with the most values.

    Returns:
        A matplotlib figure with one panel.

    Example:
        >>> import airfed
        >>> designs = airfed.design("swarm", {"sweep.link.max_power": ["0.5 W", "1 W"]})
        >>> [ax] = airfed.plot_trade_off(designs).axes
        >>> ax.get_xlabel(), ax.get_ylabel()
        ('Time to the target (s)', 'Energy to the target (J)')
    """
    from airfed.report import sweep_curves

    return sweep_curves.plot_trade_off(designs, x)
