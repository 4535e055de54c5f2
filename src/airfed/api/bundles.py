"""Hand an experiment to someone else, and check one that was handed over."""

import os
import warnings
from pathlib import Path

from airfed.api.training import absolute, only_conclusion
from airfed.bundles import packing, verifying
from airfed.bundles.verification import Verification
from airfed.core.errors import AirfedWarning, InputError
from airfed.core.text import counted
from airfed.engine.resources import Resources
from airfed.plugins.sources import as_command
from airfed.store.layout import Layout
from airfed.store.reading import folder_of
from airfed.store.searches import SearchRecord


def bundle(out: str | os.PathLike[str], path: str | os.PathLike[str]) -> Path:
    """Write the last `run` and the last search of a folder into one ZIP file, for `verify`.

    It holds the experiment and the plug-ins as they were when they ran, the versions, the metrics and the
    report. It holds no data, no trained models and no path of this machine.

    Args:
        out: The folder that `run` or `search` wrote to. Or a file in its `conclusions`, for that command.
        path: The file to write. Only an earlier bundle is overwritten.

    Returns:
        The path of the file.

    Raises:
        InputError: The sweep has not ended, it was given Python objects in place of files, or your code
            holds a path of this machine.

    Example:
        >>> import airfed
        >>> experiment = {"rounds": 2, "data": "mnist-5k", "model": "linear", "link": "ideal"}
        >>> results = airfed.run(experiment, out="results/mine", progress=False)
        >>> airfed.bundle("results/mine", "mine.zip").name
        'mine.zip'
    """
    source, target = absolute(out), absolute(path)
    layout, search = only_conclusion(Layout, source), only_conclusion(SearchRecord, source)
    if not (layout or search):
        raise InputError(
            f"{source} holds no experiment. Name the folder that `airfed run` or `airfed search` wrote to."
        )
    contents, left_out = packing.write(folder_of(source), layout, search, target)
    if left_out:
        message = f"Left out: {counted(left_out, 'stored run')} of earlier commands."
        warnings.warn(message, AirfedWarning, stacklevel=2)
    if needed := [*contents.inputs, *contents.also_read]:
        message = f"The bundle holds no data. Whoever verifies it also needs {', '.join(needed)}."
        warnings.warn(message, AirfedWarning, stacklevel=2)
    return target


@as_command
def verify(
    path: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    all_runs: bool = False,
    workers: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    progress: bool = True,
) -> Verification:
    """Check a bundle's files and data, train a sample of its runs again, and compare every round.

    This runs the bundle's code with your rights, so verify only what you trust. The bundle is unpacked
    into a temporary folder, which is removed again.

    Args:
        path: A file that `bundle` wrote, or the folder into which it was unpacked.
        data: The folder with the experiment's data files. If left out, the one that holds the bundle.
        all_runs: Whether to train every run. Otherwise a random one of each case, and at least three.
        workers: How many runs train side by side, as for `run`.
        threads: The threads of each run, as for `run`.
        device: Where to train, as for `run`.
        progress: Whether to show progress on stderr.

    Returns:
        Whether the runs have equal bits, agree within rounding, or do not match.

    Raises:
        InputError: The archive is damaged or past a limit, or data are missing.
        RunError: A run fails here, as when a plug-in's library is not installed.

    Example:
        >>> import airfed
        >>> experiment = {"rounds": 2, "data": "mnist-5k", "model": "linear", "link": "ideal"}
        >>> results = airfed.run(experiment, out="results/mine", progress=False)
        >>> airfed.verify(airfed.bundle("results/mine", "mine.zip"), progress=False).agreement
        'equal bits'
    """
    resources = Resources(workers, threads, device)
    bundled, folder = absolute(path), absolute(data) if data else None
    if not bundled.exists():
        raise InputError(f"{bundled} does not exist. Name a file that `airfed bundle` wrote.")
    if folder and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the one that holds the experiment's data files.")
    return verifying.verify(bundled, folder, resources, every=all_runs, progress=progress)
