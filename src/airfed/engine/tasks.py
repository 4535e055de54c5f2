"""An experiment joined with its data: the split, the step size and what a link may know of them."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from airfed.algorithms.settings import Training
from airfed.core.errors import SettingError
from airfed.core.streams import Streams
from airfed.data.dataset import Dataset, Shares
from airfed.data.tables import Table
from airfed.experiments.experiment import Experiment
from airfed.models.catalogue import Linear, Model
from airfed.networks.catalogue import Network
from airfed.networks.star import Star
from airfed.plugins.blame import blaming
from airfed.theory.least_squares import LeastSquares
from airfed.training.task import Descent, ModelFacts, Task

MAX_UPDATE_VALUES = 2**30
MAX_LEAST_SQUARES_PARAMETERS = 2_000


@dataclass(frozen=True)
class Setup:
    """All that the loop needs beside the link and the samples. It travels to the workers."""

    seed: int
    rounds: int
    evaluate_every: int
    model: Model
    facts: ModelFacts
    shares: Shares
    training: Training
    """With the learning rate as a number."""
    network: Network
    least_squares: LeastSquares | None


def least_squares(experiment: Experiment, dataset: Dataset) -> LeastSquares | None:
    model = experiment.model
    if isinstance(model, Linear) and not dataset.classes:
        return _least_squares(dataset, model.intercept)
    return None


def set_up(experiment: Experiment, dataset: Dataset) -> Setup:
    training = experiment.training
    problem = least_squares(experiment, dataset)
    if problem is None and (training.target_gap or training.learning_rate == "1/smoothness"):
        key = "target_gap" if training.target_gap else 'learning_rate = "1/smoothness"'
        raise SettingError(
            f"training.{key}", "is known only for the linear model on a regression task. Remove it."
        )
    if problem and training.learning_rate == "1/smoothness":
        if not problem.curvature[1] > 0:
            raise SettingError(
                "training.learning_rate", '= "1/smoothness" is infinite, since every feature is zero.'
            )
        training = training.model_copy(update={"learning_rate": 1 / problem.curvature[1]})
    shares = experiment.data.split(dataset, Streams(experiment.seed))
    facts = experiment.model.examine(dataset, {training.batch(len(share)) for share in shares})
    return Setup(
        experiment.seed,
        experiment.rounds,
        experiment.evaluate_every,
        experiment.model,
        facts,
        shares,
        training,
        experiment.network,
        problem,
    )


def describe_task(experiment: Experiment, dataset: Dataset) -> Task:
    """Refuse whatever would stop the training, and return what a link may know of it."""
    setup = set_up(experiment, dataset)
    samples = tuple(map(len, setup.shares))
    training = setup.training
    facts = setup.facts
    with blaming("training.algorithm"):
        parameters = training.algorithm.message_size(facts.parameters)
    if not (isinstance(parameters, int) and parameters > 0):
        raise SettingError(
            "training.algorithm", f"must have a whole message_size above zero, not {parameters!r}."
        )
    if not _model_decides_scale(experiment, dataset, facts):
        _require_usual_scale(experiment.training, dataset, setup.least_squares)
    if len(samples) * parameters > MAX_UPDATE_VALUES:
        raise SettingError(
            "data.devices",
            f"= {len(samples):,} with {parameters:,} parameters is past the limit of {MAX_UPDATE_VALUES:,} "
            "values in a round's updates. Lower one of the two.",
        )
    descent = None
    is_plain = training.is_plain_descent(max(samples)) and isinstance(setup.network, Star)
    if setup.least_squares and is_plain:
        shares = tuple(share.astype(np.int64).tobytes() for share in setup.shares)
        descent = _descent(setup.least_squares, shares, float(training.learning_rate), training.local_steps)
    return Task(
        samples=samples,
        processed=tuple(map(training.samples_processed, samples)),
        features=math.prod(dataset.input_shape),
        parameters=parameters,
        rounds=experiment.rounds,
        seed=experiment.seed,
        target_gap=training.target_gap,
        descent=descent,
        participation=training.participation,
        count_operations=functools.partial(
            setup.model.count_operations, facts, dataset, training.batch(max(samples))
        ),
        buffer_values=facts.buffer_values,
        message_ratio=parameters / facts.parameters,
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
    if problem and not is_chosen and training.learning_rate * problem.curvature[1] > 2:
        raise SettingError(
            "training.learning_rate",
            f"must be below {2 / problem.curvature[1]:.2g} for these inputs, so its default would diverge. "
            'Write data.standardise = true, or training.learning_rate = "1/smoothness".',
        )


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


@functools.lru_cache(maxsize=4)
def _descent(problem: LeastSquares, shares: tuple[bytes, ...], rate: float, steps: int) -> Descent:
    """Return one object for equal splits, so that the seeds of a sweep share one prediction."""
    return Descent(problem, [np.frombuffer(share, np.int64) for share in shares], rate, steps)
