"""Checks that a plug-in keeps the contract on which sweeps, resuming and workers rely.

Each takes whatever an experiment takes in that place: a name, "module:attribute", a table or an object.
A check returns nothing. A broken promise raises an AssertionError that names it.
"""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch

from airfed.algorithms.catalogue import ALGORITHMS
from airfed.core.errors import InputError, RunError
from airfed.core.streams import Streams
from airfed.data.partitions import PARTITIONS, deal
from airfed.engine.loop import federate, train
from airfed.engine.setup import set_up
from airfed.experiments.experiment import DATA, Experiment
from airfed.kernels.devices import full_precision
from airfed.links.base import plan_for, traits_of
from airfed.links.contract import OVER_BUDGET
from airfed.links.costs import totals
from airfed.links.delivery import Delivery
from airfed.links.round import Round
from airfed.links.state import State, as_arrays, from_arrays
from airfed.links.uplink import LinkRounds
from airfed.models.catalogue import MODELS
from airfed.models.federation import Federation
from airfed.models.steps import one_torch_thread
from airfed.networks.parts import Parts
from airfed.plugins.sources import as_command
from airfed.radio.candidates import Budget, Candidates, Choice
from airfed.radio.channels import CHANNELS
from airfed.radio.fading import ReferencePort
from airfed.radio.gains import Chunk
from airfed.radio.port_rules import PORT_RULES, choose_in_order, first_memory_of
from airfed.schemes.catalogue import LINKS
from airfed.schemes.packets import takes_what_it_needs
from airfed.training.settings import LocalTraining
from airfed.training.task import Task

__all__ = [
    "check_algorithm",
    "check_channel",
    "check_data",
    "check_link",
    "check_model",
    "check_partition",
    "check_port_rule",
]

_REPEATS = "must give the same result again: it may keep no state and use no global generator"


@as_command
def check_channel(channel: Any, *, devices: int = 3, subcarriers: int = 16) -> None:
    """Check that gains have unit mean power, and depend on their keys, symbol, time and device alone.

    Args:
        channel: Whatever `link.channel` takes.
        devices: How many devices to draw gains for.
        subcarriers: How many subcarriers to draw gains for.

    Example:
        >>> from airfed import testing
        >>> testing.check_channel({"kind": "jakes", "ports": 4})
    """
    channel = _shipped(CHANNELS.make(channel))
    chunk = Chunk(
        Streams(0).key(), range(400), np.arange(devices), subcarriers, run_key=Streams(0).key("run")
    )

    def draw(**changes: Any) -> np.ndarray:
        with _contract():
            return channel.draw(replace(chunk, **changes)).as_complex()

    whole = draw()
    _require(np.array_equal(whole, draw()), f"A channel {_REPEATS}. Draw from the chunk.")
    part = draw(symbols=range(37, 41), devices=chunk.devices[:0:-1])
    _require(
        np.allclose(whole[37:41, :0:-1], part, atol=1e-6), "A gain must not depend on the rest of its chunk."
    )
    other = draw(key=Streams(1).key(), run_key=Streams(1).key("run"))
    _require(not np.array_equal(whole, other), "Another key must give other gains.")
    if channel.follows_time(subcarriers):
        # It shows its mean only over many runs.
        runs = map(Streams, range(400))
        whole = np.array([draw(key=run.key(), run_key=run.key("run"), symbols=range(1)) for run in runs])
    power = np.mean(np.abs(whole) ** 2)
    _require(0.8 < power < 1.25, f"The mean power must be one, not {power:.3g}. The link has the path loss.")


@as_command
def check_port_rule(rule: Any) -> None:
    """Check that a rule picks a valid port, by its symbol and its memory alone, and changes no candidate.

    Args:
        rule: Whatever `link.port_rule` takes.

    Example:
        >>> from airfed import testing
        >>> def cheapest(candidates):
        ...     return candidates.cost.argmin(axis=2)
        >>> testing.check_port_rule(cheapest)
    """
    rule = _shipped(PORT_RULES.make(rule))

    def choose(symbols: range, ports: int = 6, threshold: float = 0.3, memory: Any = None) -> Choice:
        chunk = Chunk(Streams(0).key(), symbols, np.arange(4), 16)
        given = Candidates.score(
            ReferencePort(ports=ports).draw(chunk), Budget(threshold, 1e-3, 1e-8, 1), chunk, None
        )
        arrays = given.gains.real, given.gains.imag, given.cost, given.kept
        before = [array.copy() for array in arrays]
        with _contract():
            if memory is None and (first := first_memory_of(rule, ports)) is not None:
                memory = first[None].repeat(len(chunk.devices), 0)
            chosen = choose_in_order(rule, given, memory)
        _require(all(map(np.array_equal, before, arrays)), "A port rule must not change its candidates.")
        return chosen

    whole = choose(range(50)).ports
    _require(np.array_equal(whole, choose(range(50)).ports), f"A port rule {_REPEATS}. Use chunk.uniforms().")
    part = choose(range(20, 30), memory=choose(range(20)).memory).ports
    _require(
        np.array_equal(whole[20:30], part), "A choice must not depend on other symbols, but by its memory."
    )
    choose(range(3), ports=1)
    choose(range(3), threshold=50)


@as_command
def check_link(link: Any, *, devices: int = 5) -> None:
    """Check that a link's update is finite and repeatable, and follows the devices' ids.

    A radio link must also keep to its power limit on average, and so must one within the link.

    Args:
        link: Whatever `link` takes.
        devices: How many devices send.

    Example:
        This link draws its noise from PyTorch's global generator, so a resumed run would not repeat:

        >>> import torch
        >>> from airfed import testing
        >>> def noisy(updates, weights, round_):
        ...     return weights @ updates + torch.randn(updates.shape[1])
        >>> testing.check_link(noisy)
        Traceback (most recent call last):
        AssertionError: A link must give the same result again: ...
    """
    made, size = LINKS.make(link), 6_410
    ready = _shipped(plan_for(made, Task((50,) * devices, (50,) * devices, 10, size, 10)).link)
    generator = np.random.default_rng(0)
    updates = torch.from_numpy(generator.normal(0, 0.01, (devices, size)).astype(np.float32))
    weights, ids = torch.from_numpy(generator.dirichlet(np.full(devices, 5.0))), np.arange(devices)

    def rounds(*orders: np.ndarray, scale: float = 1) -> torch.Tensor:
        run = LinkRounds(seed=0)
        delivered = []
        for index, order in enumerate(orders):
            shares = weights[order] / weights[order].sum()
            with _contract(), full_precision():
                delivery = run.send(index, ready, scale * updates[order], shares, order, devices)
            _require(delivery.update.isfinite().all(), "A link must give a finite update.")
            if radio := traits_of(made).radio:
                seconds = delivery.metrics["time_s"] if takes_what_it_needs(made) else 0
                budget = len(order) * max(radio.budget(size), radio.settings.max_power * seconds)
                spent = float(totals(delivery.costs).get("energy_j", 0)) / budget
                _require(spent <= 1.1, f"A link must keep to P on average, but spent {spent:.3g} times that.")
            _require(
                OVER_BUDGET not in delivery.notes,
                "A link must keep to P on average, but spent over twice that.",
            )
            delivered.append(delivery.update)
        return torch.stack(delivered)

    first = rounds(ids, ids, ids[1:])
    _require(
        first.equal(rounds(ids, ids, ids[1:])), f"A link {_REPEATS}. Use round_.memory and round_.streams."
    )
    # Rounding may flip a sign or a threshold now and then.
    same = torch.isclose(first, rounds(ids[::-1].copy(), np.roll(ids, 1), ids[1:]), rtol=1e-3, atol=1e-6)
    _require(same.double().mean() > 0.999, "A link must follow round_.devices, not the order of the rows.")
    # A scale that divides by the updates' size must stay finite.
    rounds(ids, scale=0)


@as_command
def check_partition(partition: Any) -> None:
    """Check that each sample is used once, no device is empty, and the split follows from the generator.

    Args:
        partition: Whatever `data.partition` takes. It gets 1,003 samples of ten classes, for seven devices.

    Example:
        >>> from airfed import testing
        >>> testing.check_partition({"kind": "dirichlet", "alpha": 0.5})
    """
    partition, labels = PARTITIONS.make(partition), np.arange(1_003) % 10
    with _contract():
        first, again = (deal(partition, labels, 7, Streams(0)) for _ in range(2))
    _require(all(map(np.array_equal, first, again)), f"A partition {_REPEATS}.")
    _require(sorted(np.concatenate(first)) == list(range(len(labels))), "Each sample must be used once.")


@as_command
def check_data(data: Any) -> None:
    """Check that the samples are finite, and the same each time that they are loaded.

    Args:
        data: Whatever `data` takes.

    Example:
        >>> import numpy as np
        >>> from airfed import testing
        >>> def samples():
        ...     inputs = np.random.default_rng(0).normal(size=(100, 3))
        ...     return inputs, inputs.argmax(axis=1)
        >>> testing.check_data({"kind": samples, "devices": 4})
    """
    first, again = (DATA.make(data).load() for _ in range(2))
    _require(first.digest == again.digest, "Data must be the same each time, or no run is ever resumed.")
    _require(np.isfinite(first.train.inputs).all(), "Inputs must be finite.")


@as_command
def check_model(model: Any, data: Any = "mnist-5k") -> None:
    """Check that a model fits the data, draws its first weights from the seed, and is moved by training.

    Args:
        model: Whatever `model` takes.
        data: The data to try it on, as `data` takes them.

    Example:
        >>> from torch import nn
        >>> from airfed import testing
        >>> testing.check_model(nn.Sequential(nn.Flatten(), nn.Linear(784, 10)))
    """
    model, dataset = _shipped(MODELS.make(model)), DATA.make(data).load()
    with _contract():
        facts = model.examine(dataset)
    shares, devices = np.array_split(np.arange(len(dataset.train)), 2), np.arange(2)
    training = LocalTraining(local_steps=2, batch_size=8, learning_rate=1e-3)
    first, again = (Federation(dataset, shares, model, facts, training, Streams(0), 1) for _ in range(2))
    start = first.initial_params
    _require(
        start.equal(again.initial_params), "A model must draw its weights from the global generators alone."
    )
    updates = first.train(start.expand(len(devices), -1), 0, devices).updates
    _require(updates.isfinite().all() and updates.any(), "Training must move the parameters by finite steps.")


@as_command
def check_algorithm(algorithm: Any) -> None:
    """Check that an algorithm learns, resumes to the same bits, follows the devices' ids and uses the link.

    It trains a linear model on four devices with non-IID data.

    Args:
        algorithm: Whatever `training.algorithm` takes.

    Example:
        This one counts its rounds in an attribute, which no checkpoint holds:

        >>> from airfed import extend, testing
        >>> class Slowing:
        ...     rounds = 0
        ...
        ...     def train(self, received, cohort, round_):
        ...         self.rounds += 1
        ...         return cohort.train(received) / self.rounds
        >>> testing.check_algorithm(Slowing)
        Traceback (most recent call last):
        AssertionError: An algorithm must resume from a checkpoint to the same bits...
    """
    final = functools.partial(_final_model, ALGORITHMS.make(algorithm))
    whole = final()
    _require(
        whole.loss < math.log(4), f"An algorithm must lower the loss of guessing, but has {whole.loss:.3g}."
    )
    _require(whole.model.equal(final().model), f"An algorithm {_REPEATS}. Draw from round_.streams.")
    _require(
        whole.model.equal(final(resumed_at=2).model),
        "An algorithm must resume from a checkpoint to the same bits. Keep the receiver's values in "
        "round_.state, and the devices' in cohort.table(name).",
    )
    # Its plan may refuse missing devices.
    with contextlib.suppress(InputError, RunError):
        drawn, reordered = (final(participation=0.75, network=one) for one in ("star", _star_in_any_order))
        _require(
            drawn.model.allclose(reordered.model, rtol=1e-6, atol=1e-9),
            "An algorithm must follow cohort.devices, not the order of the rows.",
        )
    _require(
        final(link=_FixedLink).model.equal(final(link=_FixedLink, data_seed=1).model),
        "An algorithm must send all that the receiver learns of the data. Over a link that delivers fixed "
        "values, its model still depends on the devices' samples.",
    )


class _FinalModel(NamedTuple):
    model: torch.Tensor
    loss: float


def _final_model(
    algorithm: Any, resumed_at: int = 0, data_seed: int = 0, participation: float = 1, **changes: Any
) -> _FinalModel:
    training = {"algorithm": _shipped(algorithm), "participation": participation, "batch_size": 8}
    table = {"data": _small_clients(data_seed), "model": "linear", "link": "ideal", "training": training}
    experiment = Experiment.model_validate(table | changes | {"rounds": 6})
    dataset = experiment.data.load()
    setup = set_up(experiment, dataset)
    with _contract(), full_precision(), one_torch_thread():
        federation = federate(setup, dataset, threads=1)
        model, state = federation.initial_params, State()
        for rounds in filter(None, (range(resumed_at), range(resumed_at, setup.rounds))):
            # As on another worker: with a new copy of the algorithm, and the state from a checkpoint.
            *_, last = train(_shipped(setup), federation, experiment.link, model, state, rounds)
            model, state = last.model, from_arrays(as_arrays(state), federation.device)
    _require(model.isfinite().all(), "An algorithm must keep the model finite.")
    return _FinalModel(model, float(federation.scores(model)["test_loss"]))


def _small_clients(seed: int) -> dict[str, Any]:
    generator = np.random.default_rng(seed)
    clients = []
    for device, size in enumerate((20, 30, 40, 50)):
        targets = (device + generator.integers(2, size=size)) % 4
        clients.append((np.eye(4)[targets] + generator.normal(0, 0.3, (size, 4)), targets))
    return {"kind": "arrays", "train": {"clients": clients}, "test": {"clients": clients}}


def _star_in_any_order(parts: Parts, model: torch.Tensor, round_: Round) -> torch.Tensor:
    devices = np.roll(parts.participants(round_)[::-1], round_.index)
    messages = parts.train(parts.broadcast(model, devices, round_), devices, round_)
    return parts.step(model, parts.upload(messages, devices, round_), devices, round_)


class _FixedLink:
    keeps_rows = True

    def aggregate(self, updates: torch.Tensor, weights: torch.Tensor, round_: Round) -> Delivery:
        # Zeros would hide a factor that came by another way.
        fixed = torch.linspace(-0.01, 0.02, updates.shape[1]).to(updates)
        return Delivery(fixed, np.ones(len(updates), bool), rows=fixed.repeat(len(updates), 1))


def _shipped(component: Any) -> Any:
    """Return the component as a worker would get it."""
    return cloudpickle.loads(cloudpickle.dumps(component))


def _require(kept: Any, promise: str) -> None:
    if not kept:
        raise AssertionError(promise)


@contextlib.contextmanager
def _contract() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise AssertionError(str(error)) from error
