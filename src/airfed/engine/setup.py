"""An experiment joined with its data: the split, the step size, the metrics and the planned algorithm."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from airfed.algorithms.fedavg import RoundFacts
from airfed.algorithms.settings import Training
from airfed.core.errors import SettingError
from airfed.core.streams import Streams
from airfed.data.dataset import Dataset, Samples, Shares
from airfed.data.splits import Split, split
from airfed.engine.guarantees import plan_guarantee
from airfed.experiments.experiment import Experiment
from airfed.links.attacks import Attacked, Attackers
from airfed.links.base import Around, traits_of
from airfed.links.privacy import Guarantee
from airfed.links.state import State
from airfed.models.catalogue import Linear, Model
from airfed.networks.catalogue import Network, listens_at_the_server
from airfed.networks.facts import NetworkFacts
from airfed.networks.fleet import Fleet
from airfed.networks.star import Star
from airfed.networks.tiers import Tiers
from airfed.plugins.blame import blaming
from airfed.schemes.private import private
from airfed.theory.least_squares import LeastSquares
from airfed.training.losses import UserLoss
from airfed.training.metrics import DeviceAccuracy, DeviceLoss, Metric, UserMetric
from airfed.training.optimisers import UserOptimiser
from airfed.training.task import ModelFacts, Task

MAX_LEAST_SQUARES_PARAMETERS = 2_000

_TRIED_KEYS = ("optimiser", "loss", "augment", "personal")
_dry_runs: dict[object, ModelFacts] = {}
"""The points of a sweep share them."""


@dataclass(frozen=True)
class Setup:
    """All that the loop needs beside the link and the samples. It travels to the workers."""

    seed: int
    rounds: int
    evaluate_every: int
    model: Model
    facts: ModelFacts
    split: Split
    training: Training
    """With the learning rate as a number, and the algorithm as planned."""
    metrics: tuple[Metric, ...]
    network: Network
    """As planned."""
    least_squares: LeastSquares | None
    fleet: Fleet
    attackers: Attackers | None
    guarantee: Guarantee | None

    def around(self, state: State) -> Around:
        """Return what stands around the link of a run with this state."""
        attackers, guarantee = self.attackers, self.guarantee
        return Around(
            attack=functools.partial(Attacked, attackers=attackers) if attackers else None,
            aggregator=self.training.robust_aggregator,
            privacy=functools.partial(private, account=guarantee.account(state)) if guarantee else None,
        )

    def as_trained(self, dataset: Dataset) -> Dataset:
        """Return the data with the attackers' false labels. Whatever is evaluated keeps the true ones."""
        if not (self.attackers and self.attackers.relabels):
            return dataset
        with blaming("attack"):
            labels = self.attackers.relabelled(dataset.train.targets, self.shares, dataset.classes)
        train = Samples(dataset.train.inputs, labels)
        return replace(dataset, train=train, test_owners=self.split.test_owners(dataset))

    @property
    def shares(self) -> Shares:
        return self.split.shares

    @property
    def message_size(self) -> int:
        with blaming("training.algorithm"):
            size = self.training.algorithm.message_size(self.facts.parameters)
        if not (isinstance(size, int) and size > 0):
            raise SettingError(
                "training.algorithm", f"must have a whole message_size above zero, not {size!r}."
            )
        return size


def least_squares(experiment: Experiment, dataset: Dataset) -> LeastSquares | None:
    model = experiment.model
    # Its optimum is that of one model for all training samples.
    is_whole = not (experiment.training.personal or experiment.data.device_test_share)
    is_squared = not (dataset.classes or isinstance(experiment.training.loss, UserLoss))
    if isinstance(model, Linear) and is_squared and is_whole:
        return _least_squares(dataset, model.intercept)
    return None


def set_up(experiment: Experiment, dataset: Dataset) -> Setup:
    training = experiment.training
    if dataset.classes and experiment.target and experiment.target > 1:
        raise SettingError("target", f"= {experiment.target:g} must be an accuracy up to 1, such as 0.9.")
    problem = least_squares(experiment, dataset)
    if problem is None and (training.target_gap or training.learning_rate == "1/smoothness"):
        key = "target_gap" if training.target_gap else 'learning_rate = "1/smoothness"'
        raise SettingError(
            f"training.{key}",
            "is known only for plain least squares: the linear model on a regression task, without a loss of "
            "your own, personal layers or data.device_test_share. Remove it.",
        )
    if problem and training.learning_rate == "1/smoothness":
        if not problem.curvature[1] > 0:
            raise SettingError(
                "training.learning_rate", '= "1/smoothness" is infinite, since every feature is zero.'
            )
        training = training.model_copy(update={"learning_rate": 1 / problem.curvature[1]})
    dealt = split(experiment.data, dataset, Streams(experiment.seed))
    facts = experiment.model.examine(dataset, {training.batch(len(share)) for share in dealt.shares})
    training.schedule.check(experiment.rounds)
    metrics = _metrics(experiment, dataset)
    facts = _facts_after_dry_run(experiment.model, facts, dataset, training, metrics, len(dealt.shares))
    devices = len(dealt.shares)
    attackers = _attackers(experiment, dataset, devices)
    known = NetworkFacts(
        devices,
        experiment.rounds,
        experiment.seed,
        experiment.link,
        training,
        facts.buffer_values,
        attack=attackers.attack if attackers else None,
        privacy=experiment.privacy,
    )
    with blaming("network"):
        network = experiment.network.plan(known)
    training = _with_planned_algorithm(experiment, training, dealt.shares)
    guarantee = plan_guarantee(experiment, known._replace(training=training), network)
    work = local_work(experiment, dataset, dealt.shares, facts)
    return Setup(
        experiment.seed,
        experiment.rounds,
        experiment.evaluate_every,
        experiment.model,
        facts,
        dealt,
        training,
        metrics,
        network,
        problem,
        Fleet.of(traits_of(experiment.link), work),
        attackers,
        guarantee,
    )


def local_work(experiment: Experiment, dataset: Dataset, shares: Shares, facts: ModelFacts) -> Task:
    """Return the task as far as it follows from the data and the model."""
    training = experiment.training
    samples = tuple(map(len, shares))
    return Task(
        samples=samples,
        processed=tuple(map(training.samples_processed, samples, range(len(samples)))),
        features=math.prod(dataset.input_shape),
        parameters=facts.parameters,
        rounds=experiment.rounds,
        seed=experiment.seed,
        target_gap=training.target_gap,
        participation=training.participation,
        count_operations=functools.partial(
            experiment.model.count_operations, facts, dataset, training.batch(max(samples))
        ),
        buffer_values=facts.buffer_values,
        server_receives=listens_at_the_server(experiment.network),
    )


def _metrics(experiment: Experiment, dataset: Dataset) -> tuple[Metric, ...]:
    has_held_out = experiment.data.device_test_share > 0
    for metric in experiment.metrics:
        if metric.needs_classes and not dataset.classes:
            raise SettingError(
                "metrics", f'has "{metric.name}", which needs classes, but the task is regression.'
            )
        if metric.is_per_device and not has_held_out and dataset.test_owners is None:
            raise SettingError(
                "metrics",
                f'has "{metric.name}", which needs test data for each device. Write '
                "data.device_test_share = 0.2, or give each client a test set.",
            )
    usual = DeviceAccuracy() if dataset.classes else DeviceLoss()
    if has_held_out and usual not in experiment.metrics:
        return usual, *experiment.metrics
    return experiment.metrics


def _facts_after_dry_run(
    model: Model,
    facts: ModelFacts,
    dataset: Dataset,
    training: Training,
    metrics: tuple[Metric, ...],
    devices: int,
) -> ModelFacts:
    """Refuse parts that cannot work, and take the personal layers out of the facts."""
    own_metrics = [metric for metric in metrics if isinstance(metric, UserMetric)]
    parts = {key: value for key, value in training.identity().items() if key in _TRIED_KEYS}
    if not (own_metrics or parts):
        return facts
    from airfed.engine.dry_run import dry_run

    identities = [part.identity() for part in (model, *own_metrics)]
    settings = repr([identities, parts, training.batch_size, training.sets_the_rate])
    key = settings, facts, dataset.digest, devices
    if key not in _dry_runs:
        _dry_runs[key] = dry_run(model, facts, dataset, training, own_metrics, devices)
    return _dry_runs[key]


def _attackers(experiment: Experiment, dataset: Dataset, devices: int) -> Attackers | None:
    if experiment.attack is None:
        return None
    attackers = Attackers(experiment.attack, experiment.attack.among(devices, experiment.seed))
    if attackers.relabels and not dataset.classes:
        raise SettingError("attack", "changes class labels, but the task is regression.")
    return attackers if len(attackers.ids) else None


def _with_planned_algorithm(experiment: Experiment, training: Training, shares: Shares) -> Training:
    devices = len(shares)
    if not isinstance(training.local_steps, int) and len(training.local_steps) != devices:
        raise SettingError(
            "training.local_steps",
            f"lists the steps of {len(training.local_steps):,} devices, but there are {devices:,}.",
        )
    link = traits_of(experiment.link)
    are_all_drawn = training.count_participants(devices) == devices
    may_drop_out = link.scheduling or link.hardware.deadline or link.hardware.battery
    facts = RoundFacts(
        steps=tuple(map(training.count_steps, map(len, shares), range(devices))),
        optimiser="own" if isinstance(training.optimiser, UserOptimiser) else training.optimiser.kind,
        all_take_part=are_all_drawn and not may_drop_out and isinstance(experiment.network, Star | Tiers),
        has_rows=link.keeps_rows,
        is_exact=not (link.radio or link.sparsify or link.is_opaque or experiment.privacy),
    )
    with blaming("training.algorithm"):
        return training.model_copy(update={"algorithm": training.algorithm.plan(facts)})


@functools.lru_cache(maxsize=1)
def _least_squares(dataset: Dataset, intercept: bool) -> LeastSquares:
    inputs = dataset.train.inputs.reshape(len(dataset.train), -1).astype(float)
    if inputs.shape[1] > MAX_LEAST_SQUARES_PARAMETERS:
        raise SettingError(
            "model.kind", f'= "linear" is limited to {MAX_LEAST_SQUARES_PARAMETERS:,} features in regression.'
        )
    return LeastSquares(
        np.c_[inputs, np.ones(len(inputs))] if intercept else inputs, dataset.train.targets.astype(float)
    )
