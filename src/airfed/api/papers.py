"""Reproduce a paper's figure, or start from a bundled experiment."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from airfed.core.errors import RunError
from airfed.engine.designs import designs_of
from airfed.engine.resources import Resources
from airfed.engine.sweeps import train
from airfed.experiments.sweep import Sweep
from airfed.papers import bundled, reproductions
from airfed.papers.claims import Lab
from airfed.papers.reproductions import Reproduction
from airfed.plugins.sources import as_command
from airfed.report.designs import Design
from airfed.report.results import Results
from airfed.report.scope import ReportScope


@as_command
def reproduce(
    figure: str,
    overrides: Mapping[str, Any] | None = None,
    *,
    quick: bool = False,
    out: str | os.PathLike[str] = "results/papers",
    workers: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    ray: str | None = None,
    progress: bool = True,
    tf32: bool = False,
) -> Reproduction:
    """Draw one figure of a paper, and judge each of its claims.

    A full version takes from seconds to hours, and says how long before it begins.

    Args:
        figure: "fair-fl-3" to "fair-fl-6", "fair-fl-bounds", "swarm-2" to "swarm-4", "ris-fl" or
            "niid-bench".
        overrides: New values by dotted key, such as `data.path`. Settings on which the claims rest are
            refused.
        quick: Whether to run a smaller version. Its figure says so, and a claim that only the full
            version can decide is "inconclusive".
        out: The folder for the runs, the figure and the claims. Figures share their runs there.
        workers: How many runs train side by side, as for `run`.
        threads: The threads of each run, as for `run`.
        device: Where to train, as for `run`.
        ray: The address of a Ray cluster, as for `run`.
        progress: Whether to show progress on stderr.
        tf32: Whether a GPU may round its products, as for `run`.

    Returns:
        The figure and the verdicts. Both are also written into `out`.

    Raises:
        InputError: The figure is not known, or an override is wrong.
        RunError: A run failed, so no claim is judged.

    Example:
        >>> import airfed
        >>> done = airfed.reproduce("fair-fl-bounds", quick=True)
        >>> done.path.name, list(done.claims)
        ('fair-fl-bounds-quick.png', ['claim', 'verdict', 'measured'])
    """
    changes, folder = dict(overrides or {}), Path(out).expanduser().absolute()
    study, resources = reproductions.find(figure, changes), Resources(workers, threads, device, ray, tf32)
    if progress and not quick:
        print(f"{figure} takes {study.cost}. For less, try --quick.", file=sys.stderr)

    def sweep(name: str, own: Mapping[str, Any]) -> Sweep:
        # The small MNIST has no files to name.
        kept = {key: value for key, value in changes.items() if key != "data.path" or "data" not in own}
        return bundled.sweep(name, {**own, **kept})

    def trained(name: str, own: Mapping[str, Any]) -> Results:
        runs, _, layout = train(
            sweep(name, own), folder, resources, progress=progress and name != "swarm-paper"
        )
        results = Results(runs, folder, ReportScope(layout))
        for failed in (run for run in results.runs if run.status == "failed"):
            raise RunError(f"The run in {failed.folder} failed, so no claim is judged:\n{failed.error}")
        return results

    def designed(name: str, own: Mapping[str, Any]) -> list[Design]:
        swept = sweep(name, own)
        return [Design(one) for one in designs_of(swept.points(), swept.cases)]

    lab = Lab(trained, designed, quick)
    return reproductions.store(figure, study.make(lab), quick, changes, folder)


def init(name: str, folder: str | os.PathLike[str] = ".") -> Path:
    """Write a commented copy of a bundled experiment, with any data file that it needs.

    Args:
        name: A bundled experiment, as `airfed list` names them.
        folder: Where to write. It is made if it is missing.

    Returns:
        The path of the TOML file.

    Raises:
        InputError: The name is not known, or a file is in the way. Nothing is overwritten.

    Example:
        >>> import airfed
        >>> airfed.init("quickstart", "mine").as_posix()
        'mine/quickstart.toml'
    """
    return bundled.copy(name, Path(folder).expanduser())
