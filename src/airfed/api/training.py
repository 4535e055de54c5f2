"""Train or search an experiment, and open what that has stored."""

import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from airfed.analysis.search import carry_out
from airfed.analysis.search_plan import SearchPlan
from airfed.api.sources import ExperimentLike, read_sweep
from airfed.core.errors import AirfedWarning, InputError
from airfed.engine.resources import Resources
from airfed.engine.sweeps import default_folder, train
from airfed.plugins.opened_files import noting
from airfed.plugins.sources import as_command
from airfed.report.results import Results
from airfed.report.scope import ReportScope
from airfed.report.search import Search
from airfed.store.conclusions import Conclusion
from airfed.store.layout import Layout
from airfed.store.reading import Kind, folder_of, read_conclusions, read_runs
from airfed.store.run import Run
from airfed.store.searches import SearchRecord


@as_command
def run(
    experiment: ExperimentLike,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    ray: str | None = None,
    progress: bool = True,
    force: bool = False,
    tf32: bool = False,
    on_round: Callable[[dict[str, Any]], object] | None = None,
    tensorboard: bool = False,
) -> Results:
    """Train every run of an experiment, and store each as it goes.

    Stored runs are resumed or reused, so the same call trains nothing twice. A run that fails raises no
    error and stops no other: look at its `status`.

    Args:
        experiment: A TOML file, the name of a bundled experiment, or a dictionary shaped like the file.
        overrides: New values by dotted key, as `--set` gives them.
        out: The folder for the runs. If left out, `results/NAME` after the experiment's file. A
            dictionary gets one for its data, which `Results.folder` names.
        workers: How many runs train side by side, each in its own process. If left out, what suits the
            cores, the memory and the amount of work.
        threads: The threads of each run. If left out, its share of the cores.
        device: "cpu", "cuda", one GPU such as "cuda:1", or several such as "cuda:0,1".
        ray: The address of a Ray cluster to train on: "HOST:PORT", "auto", or "local" to start one.
        progress: Whether to show progress on stderr.
        force: Whether to train anew. The stored runs then move to the folder `replaced` in `out`.
        tf32: Whether a GPU may train with ten bits of precision in its products.
        on_round: A function that gets a dictionary for each round of each run: the `case`, the swept values,
            the `seed` and the metrics. It is called in this process once the round is stored, which happens
            every few seconds. It also gets the rounds that were stored before. An error that it raises
            stops the sweep.
        tensorboard: Whether to write TensorBoard's event files into the folder `tensorboard` in `out`. It
            needs the extra of that name.

    Returns:
        One run for each case, swept point and seed. No report is drawn before `Results.write_report`.

    Raises:
        InputError: A setting, a file or the folder is wrong.
        RunError: A plug-in raised an error while it was set up.

    Example:
        >>> import airfed
        >>> experiment = {"rounds": 2, "data": "mnist-5k", "model": "linear", "link": "ideal"}
        >>> results = airfed.run(experiment, {"sweep.seed": [0, 1]}, out="results/mine", progress=False)
        >>> [(run.point, run.status) for run in results.runs]
        [({'seed': 0}, 'completed'), ({'seed': 1}, 'completed')]
    """
    resources = Resources(workers, threads, device, ray, tf32)
    sweep = read_sweep(experiment, overrides)
    runs, folder, layout = train(
        sweep,
        absolute(out) if out else None,
        resources,
        progress=progress,
        force=force,
        on_round=on_round,
        tensorboard=tensorboard,
    )
    return Results(runs, folder, ReportScope(layout, is_of_one_call=True))


@as_command
def search(
    experiment: ExperimentLike,
    overrides: Mapping[str, Any] | None = None,
    *,
    baseline: str | None = None,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    ray: str | None = None,
    progress: bool = True,
    tf32: bool = False,
) -> Search:
    """Find the minimum of one setting that meets a target, for each case and seed.

    The experiment's `[search]` table names the setting, the values to try and the target. A search shares its
    stored runs with `run`, and the same call goes on where it was stopped.

    Args:
        experiment: A TOML file, the name of a bundled experiment, or a dictionary shaped like the file.
        overrides: New values by dotted key, as `--set` gives them.
        baseline: The case to which gaps are taken. If left out, `search.baseline`, or else the first.
        out: The folder for the runs, as for `run`.
        workers: How many runs train side by side, as for `run`.
        threads: The threads of each run, as for `run`.
        device: Where to train, as for `run`.
        ray: The address of a Ray cluster, as for `run`.
        progress: Whether to show progress on stderr.
        tf32: Whether a GPU may round its products, as for `run`.

    Returns:
        The minima, with their intervals and their gaps to the baseline.

    Raises:
        InputError: A setting is wrong, or the experiment has no `[search]` table.

    Example:
        Which of three power limits is the least for 50% accuracy after two rounds?

        >>> import airfed
        >>> powers = ["-90 dBm", "-10 dBm", "0 dBm"]
        >>> experiment = {
        ...     "rounds": 2,
        ...     "data": "mnist-5k",
        ...     "model": "linear",
        ...     "link": {"kind": "over-the-air", "threshold": 0.3},
        ...     "sweep": {"seed": [0, 1]},
        ...     "search": {"lowest": "link.max_power", "values": powers, "target": 0.5},
        ... }
        >>> airfed.search(experiment, progress=False).table()["by_seed"][0]
        {'0': '-10 dBm', '1': '-10 dBm'}
    """
    resources = Resources(workers, threads, device, ray, tf32)
    sweep = read_sweep(experiment, overrides)
    with noting(sweep.context.read_files):
        plan = SearchPlan(sweep, baseline)
    folder = absolute(out) if out else default_folder(plan.sweep, plan.entries[0].ends[0])
    found = Search(carry_out(plan, folder, resources, progress=progress), folder)
    for note in [
        *found.notes,
        *(f"A run failed, so its seed has no result. {error}" for error in found.errors[:3]),
    ]:
        warnings.warn(note, AirfedWarning, stacklevel=3)
    return found


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(path).expanduser().absolute()


def load_search(out: str | os.PathLike[str]) -> Search:
    """Return the last search that ended in a folder. Nothing is trained.

    Args:
        out: The folder that `search` wrote to. Or a file in its `conclusions`, for that search.

    Raises:
        InputError: No search has ended there, or folders with different searches were merged.

    Example:
        >>> import airfed
        >>> experiment = {"data": "mnist-5k", "model": "linear", "link": "ideal"}
        >>> experiment["search"] = {"lowest": "rounds", "values": [1, 2], "target": 0.3}
        >>> found = airfed.search(experiment, out="results/mine", progress=False)
        >>> airfed.load_search("results/mine").table()["by_seed"][0]
        {'0': 1}
    """
    path = absolute(out)
    record = only_conclusion(SearchRecord, path)
    if record is None:
        raise InputError(f"{path} holds no finished search. Name the folder that `airfed search` wrote to.")
    return Search(record, folder_of(path))


def load_results(out: str | os.PathLike[str]) -> Results:
    """Return the runs that are stored in a folder, whichever command trained them. Nothing is trained.

    Runs that only a search asked for are left out. If there are no others, they are returned, but are
    not averaged over seeds.

    Args:
        out: The folder that `run` wrote to, for the cases of the last command. Or a file in its
            `conclusions`, for the cases of that one.

    Raises:
        InputError: The folder holds no runs.

    Example:
        >>> import airfed
        >>> experiment = {"rounds": 1, "data": "mnist-5k", "model": "linear", "link": "ideal"}
        >>> for seed in (0, 1):
        ...     results = airfed.run(experiment, {"seed": seed}, out="results/mine", progress=False)
        >>> len(airfed.load_results("results/mine").runs)
        2
    """
    path = absolute(out)
    return _with_cases(read_runs(folder_of(path)), path)


def _with_cases(runs: list[Run], path: Path) -> Results:
    folder = folder_of(path)
    asked_for = [one for one in runs if not one._by_search]
    layouts = read_conclusions(Layout, path)
    if path.is_file() and not layouts:
        raise InputError(f"{path} holds no cases. Name the folder, or a file that ends in {Layout.suffix}.")
    if not (layouts or all(one.older for one in asked_for)):
        message = f"{folder / 'conclusions'} is missing, and with it the cases. Copy it too, or run again."
        warnings.warn(message, AirfedWarning, stacklevel=3)
    [layout] = layouts.values() if len(layouts) == 1 else [Layout()]
    return Results(layout.assign(asked_for or runs), folder, ReportScope(layout, conflict=_conflict(layouts)))


def load_all(out: Path) -> tuple[Results | None, Search | None]:
    """Return what a folder, or one of its conclusions, has to report. Only the command `report` uses this."""
    path = absolute(out)
    found = load_search(path) if read_conclusions(SearchRecord, path) else None
    if found and path.is_file():
        return None, found
    runs = read_runs(folder_of(path))
    only_searched = all(one._by_search for one in runs)
    if only_searched and not found:
        raise InputError(f"The search in {path} has not ended. The same `airfed search` goes on with it.")
    return None if only_searched else _with_cases(runs, path), found


def only_conclusion(kind: type[Kind], path: Path) -> Kind | None:
    conclusions = read_conclusions(kind, path)
    if conflict := _conflict(conclusions):
        raise InputError(conflict)
    return next(iter(conclusions.values()), None)


def _conflict(conclusions: Mapping[Path, Conclusion]) -> str | None:
    if len(conclusions) < 2:
        return None
    return (
        "This folder was merged from those of different experiments. Name one of these files in place of the "
        "folder, or repeat the command that you mean:" + "".join(f"\n  {path}" for path in conclusions)
    )
