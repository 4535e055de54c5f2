"""What a link may know of a learning job, and the limits on its size and its scale."""

import functools
from dataclasses import replace

import numpy as np

from airfed.algorithms.fedavg import FedAvg
from airfed.algorithms.settings import Training
from airfed.core.errors import SettingError
from airfed.data.dataset import Dataset
from airfed.data.tables import Table
from airfed.engine.setup import Setup, local_work, set_up
from airfed.experiments.experiment import Experiment
from airfed.links.clock import begin_round
from airfed.links.state import State
from airfed.networks.star import Star
from airfed.plugins.blame import blaming
from airfed.theory.least_squares import LeastSquares
from airfed.training.task import Descent, ModelFacts, Task

MAX_UPDATE_VALUES = 2**30


def _broadcast_size(setup: Setup) -> int:
    algorithm, parameters = setup.training.algorithm, setup.facts.parameters
    # A design or a finished sweep need not wait for PyTorch to load.
    if type(algorithm) is FedAvg:
        return parameters
    import torch

    with blaming("training.algorithm"):
        round_ = begin_round(setup.seed, 0, len(setup.shares), State(), threads=1)
        return len(algorithm.broadcast(torch.zeros(parameters), round_))


def describe_task(experiment: Experiment, dataset: Dataset, setup: Setup | None = None) -> Task:
    """Refuse whatever would stop the training, and return what a link may know of it."""
    setup = setup or set_up(experiment, dataset)
    samples = tuple(map(len, setup.shares))
    training = setup.training
    facts = setup.facts
    parameters = setup.message_size
    if not _model_decides_scale(experiment, dataset, facts):
        _require_usual_scale(experiment.training, dataset, setup.least_squares)
    if len(samples) * parameters > MAX_UPDATE_VALUES:
        raise SettingError(
            "data.devices",
            f"= {len(samples):,} with {parameters:,} parameters is past the limit of {MAX_UPDATE_VALUES:,} "
            "values in a round's updates. Lower one of the two.",
        )
    descent = None
    steps = training.plain_steps(max(samples))
    is_plain = isinstance(setup.network, Star) and not (setup.attackers or setup.guarantee)
    if setup.least_squares and steps and is_plain:
        shares = tuple(share.astype(np.int64).tobytes() for share in setup.shares)
        descent = _descent(setup.least_squares, shares, float(training.learning_rate), steps)
    return replace(
        local_work(experiment, dataset, setup.shares, facts),
        parameters=parameters,
        descent=descent,
        message_ratio=parameters / facts.parameters,
        broadcast_ratio=_broadcast_size(setup) / facts.parameters,
    )


def _model_decides_scale(experiment: Experiment, dataset: Dataset, facts: ModelFacts) -> bool:
    """The user's model may scale its inputs itself. That is trusted where it gets them in the user's type."""
    if facts.input_type is None or isinstance(experiment.data, Table):
        return facts.takes_indices
    is_cast = dataset.train.inputs.dtype.kind == "i" and facts.input_type.is_floating_point
    return facts.takes_indices or not is_cast


def _require_usual_scale(training: Training, dataset: Dataset, problem: LeastSquares | None) -> None:
    if training.learning_rate == "1/smoothness":
        return
    if dataset.scale_problem:
        raise SettingError("data", dataset.scale_problem)
    is_chosen = "learning_rate" in training.model_fields_set
    if problem and training.uses_sgd and not is_chosen and training.learning_rate * problem.curvature[1] > 2:
        raise SettingError(
            "training.learning_rate",
            f"must be below {2 / problem.curvature[1]:.2g} for these inputs, so its default would diverge. "
            'Write data.standardise = true, or training.learning_rate = "1/smoothness".',
        )


@functools.lru_cache(maxsize=4)
def _descent(problem: LeastSquares, shares: tuple[bytes, ...], rate: float, steps: int) -> Descent:
    """Return one object for equal splits, so that the seeds of a sweep share one prediction."""
    return Descent(problem, [np.frombuffer(share, np.int64) for share in shares], rate, steps)
