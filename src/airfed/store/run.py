"""A stored run, as users see it."""

import functools
import math
import statistics
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from airfed.algorithms.cohort import PERSONAL
from airfed.core.errors import InputError
from airfed.core.files import locate
from airfed.data.dataset import Dataset
from airfed.experiments import targets
from airfed.experiments.identity import NUMERICS_VERSION
from airfed.links.state import branch_from_arrays
from airfed.networks.topology import Topology
from airfed.plugins.plugin import activate_sources
from airfed.plugins.sources import as_command
from airfed.store.folder import DamagedRun, RunFolder
from airfed.store.rebuilding import Origin, Rebuilder
from airfed.store.records import DataSummary, Request
from airfed.store.state import RESULTS, Checkpoint, Status
from airfed.training.metrics import OWN_SCORES

if TYPE_CHECKING:
    from torch import nn

EVALUATION = ("test_accuracy", "test_loss", "loss", "loss_gap", *OWN_SCORES)


@dataclass(frozen=True)
class Run:
    """One stored run: one case of an experiment, at one swept point and with one seed.

    Take it from `Results.runs`.

    Example:
        >>> import airfed
        >>> experiment = {"rounds": 2, "data": "mnist-5k", "model": "linear", "link": "ideal"}
        >>> [run] = airfed.run(experiment, progress=False).runs
        >>> run.status, run.rounds, sorted(run.final)
        ('completed', 2, ['test_accuracy', 'test_loss'])
        >>> {name: array.shape for name, array in run.weights().items()}
        {'1.weight': (10, 784), '1.bias': (10,)}
    """

    folder: Path
    """Where its files are stored."""
    point: dict[str, Any]
    """The swept values by dotted key, as typed."""
    status: Status
    """One of "completed", "diverged", "exhausted" (a battery ran out), "failed" and "unfinished"."""
    rounds: int
    """Rounds done."""
    settings: dict[str, Any] = field(repr=False)
    """Every setting, with its unit. Paths start from the experiment's folder."""
    si_settings: dict[str, Any] = field(repr=False)
    """The same in SI units, with the data's digest in place of their path."""
    rows: list[dict[str, Any]] = field(repr=False)
    """The metrics of each round."""
    versions: dict[str, str] = field(repr=False)
    """The versions of airfed and its libraries with which it was trained, and on what."""
    notes: list[str] = field(repr=False)
    """What a reader must know to trust its numbers."""
    error: str | None = field(repr=False)
    """Why it failed, if it did."""
    design: dict[str, Any] | None = field(repr=False)
    """A swarm's allocation and predictions, as `airfed design` gives them."""
    trainer: str | None = field(default=None, repr=False)
    """How the devices were trained: "least-squares", "fused", "grouped" or "one-by-one". 0.1.0 kept none."""
    older: bool = field(default=False, repr=False)
    """Whether it is from a release that computes other numbers. It is then neither reused nor pooled."""
    release: str = field(default="", repr=False)
    """The release of airfed that stored it."""
    _series: str = field(default="", repr=False)
    """The name that all its seeds share."""
    _opened: dict[str, str] = field(default_factory=dict, repr=False)
    """The digests of the files that its plug-ins read."""
    _data: DataSummary = field(default=DataSummary(), repr=False)
    _reader: type[RunFolder] = field(default=RunFolder, repr=False)
    case: str | None = None
    """The name under `[cases]`."""
    _case_number: int = field(default=0, repr=False)
    """The case's place in its experiment, which gives it its colour."""
    _by_search: bool = field(default=False, repr=False)
    """Whether only searches have asked for it."""
    _topology: Topology | None = field(default=None, repr=False)
    _origin: Origin = field(default=Origin(), repr=False, compare=False)
    trainer_reason: str | None = field(default=None, repr=False)
    """What kept the run off a faster trainer, if anything did."""

    @property
    def final(self) -> dict[str, float | None]:
        """The last evaluation, with None for a value that is not finite, and then `to_target`."""
        return self._last_evaluation | self.to_target

    @functools.cached_property
    def to_target(self) -> dict[str, float | None]:
        """What the run took until its first evaluation that meets the experiment's `target`.

        The keys are `rounds_to_target`, `time_to_target_s` and `energy_to_target_j`, as far as the link has
        such costs. A swarm adds `battery_to_target_wh`, the most that any UAV spent. The values are None if
        the target is never met. Without a target, there are no keys.
        """
        target = self.settings.get("target")
        return targets.to_target(self.rows, self._learning_metric, target) if target else {}

    def _with_target(self, target: float | None) -> Self:
        if self.settings.get("target") == target:
            return self
        changed = {"target": target}
        return replace(self, settings=self.settings | changed, si_settings=self.si_settings | changed)

    @property
    def _learning_metric(self) -> str:
        return targets.learning_metric(self._last_evaluation)

    @property
    def _last_evaluation(self) -> dict[str, float | None]:
        for row in reversed(self.rows):
            if evaluation := {key: row[key] for key in (*EVALUATION, *self._data.metrics) if key in row}:
                return evaluation
        return {}

    @property
    def seconds_per_round(self) -> float | None:
        """The median wall time of a round, without evaluation. None before the first round."""
        return statistics.median(row["seconds"] for row in self.rows) if self.rows else None

    @as_command
    def weights(self, device: int | None = None, *, frozen: bool = True) -> dict[str, np.ndarray]:
        """Return the trained model's state dictionary as NumPy arrays.

        Args:
            device: The id of the device whose personal layers are wanted. Without it they are left out.
            frozen: Whether to include frozen weights. They are not stored, so the model is built for them,
                as by `model`.

        Returns:
            The parameters and buffers, with the names and in the order of the model's `state_dict()`.

        Raises:
            InputError: The run has trained no round, or its files are damaged. Or as for `model`.
        """
        checkpoint = self._checkpoint()
        weights = self._stored_weights(checkpoint, device)
        if not frozen or checkpoint.frozen_checksum is None:
            return weights
        try:
            network = self._rebuilder().network(checkpoint.model, checkpoint.frozen_checksum)
        except InputError as error:
            raise InputError(f"{error} weights(frozen=False) gives the trained weights alone.") from error
        left_out = checkpoint.model.keys() - weights.keys()
        built = {name: value.numpy() for name, value in network.state_dict().items() if name not in left_out}
        return built | weights

    @as_command
    def model(self, device: int | None = None) -> "nn.Module":
        """Return the trained network, on the CPU and in evaluation mode.

        The data and your plug-in files are read again.

        Args:
            device: The id of the device whose personal layers it gets. A run with such layers needs it.

        Raises:
            InputError: The data have changed since the run, or the weights no longer fit the model's code.
                Or the model or the data were Python objects, which are not stored. Take such a run from
                `airfed.run`, which trains nothing twice.

        Example:
            >>> import airfed, torch
            >>> experiment = {"rounds": 2, "data": "mnist-5k", "model": "linear", "link": "ideal"}
            >>> [run] = airfed.run(experiment, progress=False).runs
            >>> test = run.dataset().test
            >>> predicted = run.model()(torch.as_tensor(test.inputs)).argmax(dim=1).numpy()
            >>> accuracy = float((predicted == test.targets).mean())
            >>> abs(accuracy - run.final["test_accuracy"]) < 0.002
            True
        """
        checkpoint = self._checkpoint()
        weights = self._stored_weights(checkpoint, device)
        if len(weights) < len(checkpoint.model):
            raise InputError(
                "This run has personal layers, and so a model for each device. Write model(device=0)."
            )
        return self._rebuilder().network(weights, checkpoint.frozen_checksum).eval()

    @as_command
    def dataset(self) -> Dataset:
        """Return a copy of the data as the run saw them. The example of `model` uses it.

        Returns:
            An object whose `train` and `test` each have the arrays `inputs` and `targets`. Its `shares`
                list the indices of each device's training samples.

        Raises:
            InputError: The data or the code of their partition have changed since the run, or they were
                Python objects, as for `model`.
        """
        return self._rebuilder().dataset()

    @property
    def _series_key(self) -> tuple[str, int]:
        return self._series, self.settings["rounds"]

    def _rebuilder(self) -> Rebuilder:
        activate_sources(self._origin.experiment)
        return Rebuilder(self.settings, self.si_settings, self._origin, self._reader.load_data)

    def _stored_weights(self, checkpoint: Checkpoint, device: int | None) -> dict[str, np.ndarray]:
        """The checkpoint's model has the initial values, which a device keeps until it first trains."""
        tables = branch_from_arrays(checkpoint.state, PERSONAL)
        if device is None:
            return {name: array for name, array in checkpoint.model.items() if name not in tables}
        devices = self.settings["data"].get("devices") or math.inf
        if not (isinstance(device, int | np.integer) and 0 <= device < devices):
            raise InputError(
                f"device = {device!r} must be the id of one of the run's devices, counted from 0."
            )
        own = {name: table.read([device], checkpoint.model[name])[0] for name, table in tables.items()}
        return checkpoint.model | {name: np.asarray(row) for name, row in own.items()}

    def _checkpoint(self) -> Checkpoint:
        if not self.rounds:
            raise InputError(f"The run in {self.folder} has trained no round. {self.error or ''}".strip())
        folder = self._reader(self.folder)
        try:
            return folder.checkpoint(folder.manifest())
        except DamagedRun as damage:
            raise DamagedRun(
                f"{damage} To get the model back, remove its folder and run it again."
            ) from damage


def read_run(folder: RunFolder, request: Request | None = None) -> Run:
    """Return a run in the words of `request`, or else in those of all commands that asked for it."""
    manifest = folder.manifest()
    description = folder.description(manifest)
    out = folder.path.parent.parent
    request = request or _merged(folder.requests(), out)
    rows = folder.rows(manifest)
    # A continued run was also evaluated where it once ended. A fresh one would not have been.
    for row in rows[:-1] if manifest.status in RESULTS else rows:
        if row["round"] % request.settings["evaluate_every"]:
            for key in (*EVALUATION, *description.data.metrics):
                row.pop(key, None)
    return Run(
        folder=folder.path,
        point=request.point,
        status=manifest.status,
        rounds=manifest.rounds,
        settings=request.settings | {"rounds": manifest.target_rounds},
        si_settings=request.si_settings | {"rounds": manifest.target_rounds},
        rows=rows,
        versions=manifest.versions,
        notes=list(dict.fromkeys([*description.notes, *manifest.notes])),
        error=manifest.error,
        design=description.design,
        trainer=manifest.trainer,
        trainer_reason=manifest.trainer_reason,
        older=manifest.numerics != NUMERICS_VERSION,
        release=manifest.release,
        _series=manifest.series,
        _opened=manifest.opened,
        _data=description.data,
        _topology=description.topology,
        _reader=type(folder),
        _origin=Origin(locate(request.folder, out) if request.folder else None),
        _by_search=request.by_search,
    )


def _merged(requests: list[Request], out: Path) -> Request:
    """Return one of the requests with the swept values of all, whatever order they came in."""
    # What a search tried is not a sweep of those who asked for the run itself.
    requests = [request for request in requests if not request.by_search] or requests
    # One from another machine may name a folder that is not here.
    requests = sorted(requests, key=lambda one: (not locate(one.folder or "", out).is_dir(), repr(one)))
    point: dict[str, Any] = {}
    for request in requests:
        for key, value in request.point.items():
            point.setdefault(key, value)
    return requests[0].changed(point=point)
