"""The steps of `verify`: the files, then the settings and the data, then the training."""

import contextlib
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

from airfed.bundles import archive, integrity, selection
from airfed.bundles.contents import RESULTS, BundledCommand, Contents
from airfed.bundles.retraining import Retrainer, sample_of
from airfed.bundles.selection import PlacedRun
from airfed.bundles.verification import CheckedRun, Verification
from airfed.core.errors import AirfedWarning, InputError
from airfed.engine.resources import Resources
from airfed.experiments.reading import read_toml
from airfed.experiments.sweep import Sweep
from airfed.papers import bundled
from airfed.plugins import opened_files, sources
from airfed.report.results import Results
from airfed.store.folder import DamagedRun, RunFolder
from airfed.store.layout import Layout
from airfed.store.run import Run, read_run
from airfed.store.searches import SearchRecord


def verify(
    path: Path, data: Path | None, resources: Resources, *, every: bool, progress: bool
) -> Verification:
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        top = path if path.is_dir() else scratch / "bundle"
        unpacked = [] if path.is_dir() else archive.unpack(path, top)
        contents = Contents.read(top, path)
        if faults := list(integrity.changed_files(top, contents, unpacked)):
            return Verification(faults)
        try:
            runs = _read_runs(top / RESULTS, path)
        except DamagedRun as damage:
            return Verification([str(damage).replace(f"{top}/", "")])
        placed, faults = _place(runs, top / RESULTS, contents)
        data = data or _data_folder(path, contents)
        if faults := faults + integrity.changed_inputs(data, contents):
            return Verification(faults)

        _warn_of_code(path, data, contents)
        checked: list[CheckedRun] = []
        done: set[Path] = set()
        # Plug-ins may open files by their bare names.
        with contextlib.chdir(data):
            for command in contents.commands:
                sweep, own = _sweep(command, top, data), placed[command.name]
                if faults := _changed_experiment(sweep, own, by_search=command.name == "search"):
                    return Verification(faults)
                fresh = {one.run.folder: one for one in own if one.run.status != "failed"}
                sample = [one for folder, one in fresh.items() if folder not in done]
                sample = sample if every else sample_of(sample)
                done |= {one.run.folder for one in sample}
                checked += Retrainer(sweep, scratch, resources, progress).check(sample)
        return Verification([f"{one.run}: {one.reason}" for one in checked if one.reason], checked, len(runs))


def _read_runs(results: Path, path: Path) -> list[Run]:
    runs = [read_run(RunFolder(folder)) for folder in sorted(results.glob("runs/[!.]*"))]
    if older := [run.release for run in runs if run.older]:
        raise InputError(
            f"{path} was trained by airfed {older[0]}, which computes other numbers. Verify it with that."
        )
    if all(run.status == "failed" for run in runs):
        raise InputError(f"{path} holds no run with a result.")
    return runs


def _place(
    runs: Sequence[Run], results: Path, contents: Contents
) -> tuple[dict[str, list[PlacedRun]], list[str]]:
    """Return each command's runs as a reader of `results` gets them, and what is wrong with them."""
    placed: dict[str, list[PlacedRun]] = {command.name: [] for command in contents.commands}
    faults = []
    for kind in (Layout, SearchRecord):
        if len(kind.current_files(results)) != (kind.command in placed):
            faults.append(f"{RESULTS}/conclusions does not hold one file for `airfed {kind.command}`.")
    for file in Layout.current_files(results):
        swept = Layout.read(file).assign([run for run in runs if not run._by_search])
        placed["run"] = list(selection.of_sweep(swept))
        faults += integrity.changed_table(Results(swept, results)) if swept else []
    for file in SearchRecord.current_files(results):
        placed["search"] = list(selection.of_search(SearchRecord.read(file), runs, Path(RESULTS)))
    used = {one.run.folder for own in placed.values() for one in own}
    faults += [f"The run {run.folder.name} belongs to no command." for run in runs if run.folder not in used]
    return placed, faults


def _data_folder(path: Path, contents: Contents) -> Path:
    """The data of a bundled experiment come with airfed."""
    beside = path if path.is_dir() else path.parent
    folders = (
        one for one in (beside, bundled.FOLDER) if all((one / name).exists() for name in contents.inputs)
    )
    return next(folders, beside)


def _warn_of_code(path: Path, data: Path, contents: Contents) -> None:
    code = [str(Path(one.experiment).parent / file) for one in contents.commands for file in one.modules]
    named = f" ({', '.join(dict.fromkeys(code))})" if code else ""
    message = f"This runs the code that {path.name} holds or names{named}, with your own rights."
    # That code may also download or make them.
    if missing := [name for name in contents.also_read if not (data / name).exists()]:
        message += f" On the author's machine it read {', '.join(missing)}, which {data} lacks."
    warnings.warn(message, AirfedWarning, stacklevel=5)


def _sweep(command: BundledCommand, top: Path, data: Path) -> Sweep:
    """The experiment and its plug-ins come from the bundle, and run as if they were in the data folder."""
    opened_files.forget()
    file = top / command.experiment
    sweep = Sweep(read_toml(file), command.overrides, command.experiment, data)
    files = tuple(
        sources.SourceFile.at(data, name, (file.parent / name).read_bytes()) for name in command.modules
    )
    sources.activate(files)
    sweep.context.sources.update({source.module: (files, False) for source in files})
    return sweep


def _changed_experiment(sweep: Sweep, placed: Sequence[PlacedRun], *, by_search: bool) -> list[str]:
    """All runs count, also those outside the sample."""
    faults = [] if by_search else list(integrity.missing_runs(sweep, placed))
    faults += [
        fault for one in placed for fault in integrity.changed_settings(sweep, one, by_search=by_search)
    ]
    return list(dict.fromkeys(faults))
