"""Check a bundle, and train a sample of its runs again."""

import contextlib
import functools
import math
import random
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from airfed.bundles import agreement, archive, integrity
from airfed.bundles.contents import RESULTS, BundledCommand, BundledRun, Contents
from airfed.bundles.verification import CheckedRun, Verification
from airfed.core.errors import AirfedWarning, InputError, RunError
from airfed.core.groups import grouped
from airfed.core.text import leaves
from airfed.engine.driver import make_room, run_jobs
from airfed.engine.jobs import Job, prepare
from airfed.engine.progress import Bars
from airfed.engine.resources import Resources
from airfed.engine.setup import set_up
from airfed.experiments.reading import read_toml
from airfed.experiments.sweep import Sweep
from airfed.papers import bundled
from airfed.plugins import opened_files, sources
from airfed.store.folder import DamagedRun, RunFolder
from airfed.store.run import Run, read_run

_LEAST_SAMPLE = 3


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
            runs = _read_runs(top, contents, path)
        except DamagedRun as damage:
            return Verification([str(damage).replace(f"{top}/", "")])
        data = data or _data_folder(path, contents)
        if faults := [*integrity.changed_table(top, runs), *integrity.changed_inputs(data, contents)]:
            return Verification(faults)

        code = [str(Path(one.experiment).parent / file) for one in contents.commands for file in one.modules]
        named = f" ({', '.join(dict.fromkeys(code))})" if code else ""
        message = f"This runs the code that {path.name} holds or names{named}, with your own rights."
        warnings.warn(message, AirfedWarning, stacklevel=4)
        trainer = _Retrainer(top, data, scratch / "results", runs, resources, progress)
        # Plug-ins may open files by their bare names.
        with contextlib.chdir(data):
            return trainer.verify(contents, every=every)


def _read_runs(top: Path, contents: Contents, path: Path) -> dict[str, Run]:
    names = {one.folder for command in contents.commands for one in command.runs}
    runs = {name: read_run(RunFolder(top / RESULTS / "runs" / name)) for name in names}
    for run in (run for run in runs.values() if run.older):
        raise InputError(
            f"{path} was trained by airfed {run.release}, which computes other numbers. Verify it with that."
        )
    if all(run.status == "failed" for run in runs.values()):
        raise InputError(f"{path} holds no run with a result.")
    return runs


def _data_folder(path: Path, contents: Contents) -> Path:
    """The data of a bundled experiment come with airfed."""
    beside = path if path.is_dir() else path.parent
    folders = (
        one for one in (beside, bundled.FOLDER) if all((one / name).exists() for name in contents.inputs)
    )
    return next(folders, beside)


@dataclass(frozen=True)
class _Retrainer:
    top: Path
    data: Path
    """The experiment is run as if it were in this folder."""
    out: Path
    runs: Mapping[str, Run]
    resources: Resources
    progress: bool

    def verify(self, contents: Contents, *, every: bool) -> Verification:
        checked: list[CheckedRun] = []
        seen: set[str] = set()
        for command in contents.commands:
            sweep = self._sweep(command)
            ended = {one.folder: one for one in command.runs if self.runs[one.folder].status != "failed"}
            if faults := list(dict.fromkeys(self._changed_data(sweep, list(ended.values())))):
                return Verification(faults)
            fresh = [one for folder, one in ended.items() if folder not in seen]
            # An author who knew the sample would need only those runs to be true.
            sample = fresh if every else _sample(fresh, random.SystemRandom())
            seen |= {one.folder for one in sample}
            checked += self._check(sweep, sample)
        faults = [f"{one.run}: {one.reason}" for one in checked if one.reason]
        return Verification(faults, checked, len(self.runs))

    def _sweep(self, command: BundledCommand) -> Sweep:
        """The plug-ins come from the bundle, and find their files in the data folder."""
        opened_files.forget()
        file = self.top / command.experiment
        sweep = Sweep(read_toml(file), command.overrides, command.experiment, self.data)
        files = tuple(
            sources.SourceFile.at(self.data, name, (file.parent / name).read_bytes())
            for name in command.modules
        )
        sources.activate(files)
        sweep.context.sources.update({source.module: (files, False) for source in files})
        return sweep

    def _changed_data(self, sweep: Sweep, listed: Sequence[BundledRun]) -> Iterator[str]:
        """All data count, also those of runs outside the sample."""
        for one in {repr(_digests(self.runs[one.folder].si_settings)): one for one in listed}.values():
            stored = self.runs[one.folder]
            here = _digests(_job(sweep, one).request(self.out, self.data).si_settings)
            settings = dict(leaves(stored.settings))
            for table, digest in _digests(stored.si_settings).items():
                if here.get(table) != digest:
                    name = settings.get(f"{table}.path") or settings.get(f"{table}.kind")
                    yield f"The values of {table} ({name}) differ from those that the runs used."

    def _check(self, sweep: Sweep, sample: Sequence[BundledRun]) -> Iterator[CheckedRun]:
        jobs = [_job(sweep, one) for one in sample]
        for one, job, retrained in zip(sample, jobs, self._train(jobs), strict=True):
            stored = self.runs[one.folder]
            finding = agreement.compare(stored, retrained, functools.partial(self._train_controls, job))
            metric = retrained._learning_metric
            finals = stored.final.get(metric), retrained.final.get(metric)
            yield CheckedRun(
                job.point.label, finding.agreement, metric, *finals, finding.tolerance, finding.reason
            )

    def _train_controls(self, job: Job) -> list[Run]:
        return self._train([_nudged(job, 1 + sign * agreement.NUDGE) for sign in (-1, 1)])

    def _train(self, jobs: Sequence[Job]) -> list[Run]:
        make_room(jobs, self.out, self.resources)
        with Bars([job.point for job in jobs], show=self.progress) as bars:
            runs = run_jobs(jobs, self.out, self.data, resources=self.resources, progress=bars)
        for job, run in zip(jobs, runs, strict=True):
            if run.status == "failed":
                raise RunError(f"{job.point.source} failed here, so nothing is verified:\n{run.error}")
        return runs


def _sample(runs: Sequence[BundledRun], generator: random.Random) -> list[BundledRun]:
    """Draw as many runs from each case, and at least one."""
    cases = grouped((run.case, run) for run in runs)
    each = math.ceil(_LEAST_SAMPLE / max(1, len(cases)))
    return [run for own in cases.values() for run in generator.sample(own, min(each, len(own)))]


def _job(sweep: Sweep, run: BundledRun) -> Job:
    case = next((case for case in sweep.cases if case.name == run.case), None)
    return prepare(sweep.point(case, run.swept, run.tried))


def _nudged(job: Job, factor: float) -> Job:
    experiment = job.point.experiment
    # A rate such as "1/smoothness" is a number only once the data are known.
    rate = float(set_up(experiment, experiment.data.load()).training.learning_rate)
    training = experiment.training.model_copy(update={"learning_rate": factor * rate})
    values = job.point.values | {"training.learning_rate": float(f"{factor * rate:.6g}")}
    return prepare(
        replace(job.point, values=values, experiment=experiment.model_copy(update={"training": training}))
    )


def _digests(si_settings: Mapping[str, object]) -> dict[str, object]:
    """Return those of the data set and of any channel file, by the key of their table."""
    return {
        key.removesuffix(".digest"): value for key, value in leaves(si_settings) if key.endswith(".digest")
    }
