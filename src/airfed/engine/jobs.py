"""A point of a sweep, checked against its data and named."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from airfed.core.errors import InputError
from airfed.core.files import portable
from airfed.core.streams import Streams
from airfed.core.text import finite, leaves, with_texts
from airfed.engine.footprint import Footprint, footprint_of
from airfed.engine.setup import set_up
from airfed.engine.tasks import describe_task
from airfed.experiments.experiment import Experiment
from airfed.experiments.identity import Identity, with_data_digest
from airfed.experiments.sweep import Point
from airfed.links.base import Plan, plan_for
from airfed.networks.catalogue import Network
from airfed.networks.star import Star
from airfed.networks.topology import topology_in
from airfed.plugins.opened_files import watching
from airfed.plugins.plugin import Plugin, plugins_in
from airfed.schemes.checks import check_round_time
from airfed.store.records import DataSummary, Description, MetricSummary, Request
from airfed.training.task import Task


@dataclass(frozen=True)
class Job:
    point: Point
    data_digest: str
    data: DataSummary
    plan: Plan
    identity: Identity
    task: Task
    network: Network
    """As planned, with the values that it has chosen for what was not given."""
    footprint: Footprint
    opened: dict[str, str] = field(default_factory=dict)
    """The digests of the files that plug-ins read while they planned."""
    by_search: bool = False

    @property
    def rounds(self) -> int:
        return self.point.experiment.rounds

    @property
    def notes(self) -> list[str]:
        """What the user is told before the run."""
        notes = list(self.plan.notes)
        for plugin in plugins_in(self.point.experiment):
            if plugin.unseen:
                notes.append(
                    f'"{plugin.kind}" holds a {plugin.unseen}, whose content cannot be seen. Its runs are '
                    "therefore trained anew by each command, and never pooled with earlier ones."
                )
        return notes

    def request(self, out: Path, experiment_folder: Path) -> Request:
        experiment = _as_planned(self.point.experiment, self.network)
        paths = (value for _, value in leaves(experiment.model_dump()) if isinstance(value, Path))
        texts = {str(path): portable(path, experiment_folder) for path in paths}
        si_settings = experiment.model_dump(mode="json", context="si", exclude={"rounds"})

        def as_stored(text: str) -> str:
            return texts.get(text, text)

        return Request(
            point=self.point.applied,
            settings=with_texts(experiment.model_dump(mode="json", exclude={"rounds"}), as_stored),
            si_settings=with_texts(with_data_digest(si_settings, self.data_digest), as_stored),
            by_search=self.by_search,
            folder=portable(experiment_folder, out),
        )

    def describe(self, request: Request) -> Description:
        settings = request.model_dump(include={"settings", "si_settings"})
        design = finite(self.plan.design)
        return Description(
            **settings, data=self.data, design=design, topology=topology_in(self.network), notes=self.notes
        )


def _as_planned(experiment: Experiment, network: Network) -> Experiment:
    """A plug-in is named by its code and its settings, whatever its plan returns."""
    return experiment if isinstance(network, Plugin) else experiment.model_copy(update={"network": network})


def prepare(point: Point) -> Job:
    """Load a point's data and refuse whatever would stop its run."""
    experiment = point.experiment
    try:
        dataset = experiment.data.load()
        with watching(any(plugins_in(experiment))) as opened:
            setup = set_up(experiment, dataset)
            task = describe_task(experiment, dataset, setup)
            plan = plan_for(experiment.link, task)
        if isinstance(experiment.network, Star):
            first = experiment.training.participants(len(task.samples), Streams(experiment.seed), 0)
            check_round_time(plan.link, first, task)
    except InputError as error:
        raise InputError(f"{point.source}: {error}") from error
    planned = _as_planned(experiment, setup.network)
    identity = Identity.of(planned, dataset.full_digest, plan, varies_target=point.varies_target)
    footprint = footprint_of(setup, plan.link, dataset, task)
    evaluated = dataset.test or dataset.train
    # Chance accuracy follows from the classes that occur, and class numbers may have gaps.
    classes = len(np.unique(evaluated.targets)) if dataset.classes else 0
    metrics = {
        metric.name: MetricSummary(is_per_device=metric.is_per_device, source=metric.identity().get("source"))
        for metric in setup.metrics
    }
    data = DataSummary(
        classes=classes, test_samples=len(dataset.test), test_digest=evaluated.digest, metrics=metrics
    )
    return Job(point, dataset.digest, data, plan, identity, task, setup.network, footprint, opened)
