"""The memory that a run takes on the CPU. The estimate errs high, so that a run which is let in completes.

It counts *copies* of the model. The numbers are measured, and `tests/engine/test_memory.py` holds runs to
them. What a plug-in keeps for itself is not known here.
"""

import math
from typing import NamedTuple

from airfed.algorithms.fedavg import FedAvg
from airfed.algorithms.feddyn import FedDyn
from airfed.algorithms.scaffold import Scaffold
from airfed.algorithms.server import Momentum, Sgd
from airfed.algorithms.settings import Training
from airfed.data.dataset import Dataset
from airfed.engine.setup import Setup
from airfed.links.base import Link, traits_of
from airfed.networks.catalogue import demands_of
from airfed.networks.tiers import Tiers
from airfed.schemes.footprint import kept_rows, link_bytes
from airfed.training.losses import UserLoss
from airfed.training.task import ModelFacts, Task

_SERVER_COPIES = 8
"""The first, present and next model, the update and its error, and the checkpoints."""
_STATE_COPIES = 4.25
"""Of all that lasts: the last checkpoint, the state with its room to grow, and two as the next is stored."""
_TRANSFER_COPIES = 4
"""More of the same, where a checkpoint travels to a worker and back."""
_FLOAT_BYTES = 4
_INDEX_BYTES = 8
_ARRAY_BYTES = 112
"""What NumPy takes for an array beside its values."""
_CHAIN_SAMPLES = 64
"""What a thread works on at once in a chain of layers. The general trainer takes whole batches."""


class Footprint(NamedTuple):
    """In bytes, beside the libraries and the data that the command has read."""

    common: float
    per_thread: float
    in_transfer: float
    """What a worker adds, as against the command's own process."""
    data: float = 0
    """The copy that all workers share."""

    def on(self, threads: int) -> float:
        return self.common + threads * self.per_thread


def footprint_of(setup: Setup, link: Link, dataset: Dataset, task: Task) -> Footprint:
    facts, training = setup.facts, setup.training
    devices = len(task.samples)
    participants = training.count_participants(devices)
    demands = demands_of(setup.network, participants, devices)
    shared, personal = (facts.value_bytes * count for count in (facts.parameters, facts.personal_parameters))
    whole = shared + personal + facts.value_bytes * facts.buffer_values
    message = setup.message_size * facts.value_bytes

    # A table has rows only for devices that have taken part.
    rows = min(devices, participants * setup.rounds)
    of_a_device = whole - shared + _algorithms_rows(training, link) * shared + kept_rows(link) * message
    state = rows * of_a_device + (demands.kept_models + _servers_rows(training)) * shared

    trained = demands.devices * (_working_rows(training) * whole + 2 * bool(personal) * whole)
    batches = _batch_bytes(training, task) * demands.devices / devices
    values = message // _FLOAT_BYTES
    sending = link_bytes(
        link, demands.devices, values, demands.receivers, has_attackers=bool(setup.attackers)
    )
    if isinstance(network := setup.network, Tiers):
        sending = max(sending, link_bytes(network.backhaul, network.count, values))
        state += network.count * kept_rows(network.backhaul) * shared
    around = demands.devices * message * 3 * bool(setup.guarantee)
    # The scores of all test samples, in parts and joined, and their logarithms.
    scores = 3 * facts.value_bytes * len(dataset.test) * dataset.classes
    lasting = _SERVER_COPIES * whole + _STATE_COPIES * state + 2 * facts.frozen_bytes
    working = trained + demands.working_models * shared + max(batches, sending + around, scores)
    return Footprint(
        common=lasting + working + _converted_bytes(dataset, facts),
        per_thread=_thread_copies(facts, training) * whole + _activation_bytes(setup, dataset, task),
        in_transfer=_TRANSFER_COPIES * (whole + state),
        data=dataset.train.inputs.nbytes + dataset.test.inputs.nbytes,
    )


def _thread_copies(facts: ModelFacts, training: Training) -> int:
    """Its weights and their gradient, and any optimiser's state with a step's temporaries."""
    has_state = training.momentum or training.weight_decay or training.proximal or not training.uses_sgd
    return 3 if facts.obstacle and not has_state else 6


def _has_controls(training: Training) -> bool:
    return isinstance(training.algorithm, Scaffold | FedDyn)


def _algorithms_rows(training: Training, link: Link) -> int:
    """SCAFFOLD's server may keep a copy of each device's control variate."""
    has_copies = getattr(training.algorithm, "sends", None) == "control" and traits_of(link).keeps_rows
    return _has_controls(training) + has_copies


def _servers_rows(training: Training) -> int:
    moments = 0 if isinstance(training.server, Sgd) else 1 if isinstance(training.server, Momentum) else 2
    return moments + 2 * _has_controls(training)


def _working_rows(training: Training) -> int:
    """Return the copies that each device of a round takes: its update, and what the algorithm derives."""
    if type(training.algorithm) is FedAvg:
        return 1
    return 7 if _has_controls(training) else 3


def _batch_bytes(training: Training, task: Task) -> float:
    """Each device draws the samples of all its steps at once."""
    total = 0
    for held, processed in zip(task.samples, task.processed, strict=True):
        if (size := training.batch(held)) < held:
            total += _INDEX_BYTES * processed + _ARRAY_BYTES * math.ceil(processed / size)
    return total


def _activation_bytes(setup: Setup, dataset: Dataset, task: Task) -> float:
    facts, training = setup.facts, setup.training
    is_plain = training.uses_sgd and not (training.augment or isinstance(training.loss, UserLoss))
    batch = training.batch(max(task.samples))
    if is_plain and not (facts.obstacle or facts.buffer_values):
        batch = min(batch, _CHAIN_SAMPLES)
    saved, widest = facts.activations
    inputs = facts.value_bytes * task.features
    evaluated = min(facts.activations.evaluation_batch, len(dataset.test or dataset.train))
    return max(
        batch * (2 * inputs + 1.25 * saved + 3 * widest),
        evaluated * (inputs + facts.activations.in_evaluation),
    )


def _converted_bytes(dataset: Dataset, facts: ModelFacts) -> float:
    """Inputs of another type than the model takes are held twice."""
    inputs = dataset.train.inputs
    wanted = facts.input_type.itemsize if facts.input_type else facts.value_bytes
    is_alike = inputs.dtype.itemsize == wanted and (inputs.dtype.kind == "f" or facts.takes_indices)
    return 0 if is_alike else wanted * (inputs.size + dataset.test.inputs.size)
