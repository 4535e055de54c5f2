"""A radio for a Flower app: a strategy that passes the clients' updates through any airfed link."""

import copy
import fnmatch
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MetricRecord
from flwr.serverapp import strategy as strategies

from airfed.core.errors import AirfedWarning, InputError
from airfed.core.streams import Streams
from airfed.core.threads import usable_cores
from airfed.links.additions import additions_of
from airfed.links.base import Link, Memory, Round, is_exhausted, plan_for
from airfed.links.catalogue import LINKS
from airfed.links.contract import carry
from airfed.links.ideal import Ideal
from airfed.links.radio import RadioLink
from airfed.links.sparsifiers import Dense
from airfed.links.swarm import SwarmLink
from airfed.plugins.plugin import unwrap
from airfed.training.task import Task

__all__ = ["OverLink", "stable_id"]

_BUFFERS = ("*running_mean", "*running_var", "*num_batches_tracked")
_ONLY_MEAN = (
    strategies.FedAvg,
    strategies.FedAvgM,
    strategies.FedAdam,
    strategies.FedAdagrad,
    strategies.FedYogi,
)
_SINGLE_UPDATES = (
    strategies.Bulyan,
    strategies.DifferentialPrivacyServerSideAdaptiveClipping,
    strategies.DifferentialPrivacyServerSideFixedClipping,
    strategies.FedMedian,
    strategies.FedTrimmedAvg,
    strategies.FedXgbBagging,
    strategies.FedXgbCyclic,
    strategies.MultiKrum,
    strategies.QFedAvg,
)


def stable_id(
    message: Message, context: Context, call_next: Callable[[Message, Context], Message]
) -> Message:
    """A client mod that adds the node's `partition-id` to its replies, since node ids are random."""
    reply = call_next(message, context)
    if not reply.has_error():
        reply.content["airfed"] = ConfigRecord({"device": int(context.node_config["partition-id"])})
    return reply


class OverLink(strategies.Strategy):
    """Wraps `strategy`, which then sees each arrived client as holding the model that the link delivered.

    `link` is what an experiment's `link` would be. Arrays whose names match `buffers`, BatchNorm's and
    whole numbers travel beside the link, free of errors. A strategy with an `aggregate_train` of its own
    must declare `needs_only_mean`.
    """

    def __init__(
        self,
        strategy: strategies.Strategy,
        link: Any,
        *,
        seed: int = 0,
        buffers: Sequence[str] = (),
        needs_only_mean: bool = False,
    ) -> None:
        self.strategy, self.link = strategy, LINKS.make(link)
        self._seed, self._buffers = seed, (*_BUFFERS, *([buffers] if isinstance(buffers, str) else buffers))
        self._sums = _needs_only_mean(strategy, needs_only_mean)
        if not (self._sums or isinstance(self.link, Ideal | SwarmLink)):
            raise InputError(
                f"{type(strategy).__name__} may need each client's own update, but the link {self.link.kind} "
                "delivers only their sum. Use the ideal or the swarm link; or, if a strategy of your own "
                "uses nothing but the weighted mean, pass needs_only_mean=True."
            )
        if not (self._sums or isinstance(additions_of(self.link).sparsify, Dense)):
            raise InputError(
                f"{type(strategy).__name__} gets each client's whole update, so link.sparsify cannot apply."
            )
        self._begin(rounds=1)

    def _begin(self, rounds: int) -> None:
        self._rounds, self._nodes = rounds, 0
        self._ready: Link | None = None
        self._memory: Memory = {}
        self._numbers: dict[int, int] = {}
        self._sent: dict[str, np.ndarray] = {}

    def start(
        self, grid: Any, initial_arrays: ArrayRecord, num_rounds: int = 3, *more: Any, **options: Any
    ) -> Any:
        self._begin(num_rounds)
        return super().start(grid, initial_arrays, num_rounds, *more, **options)

    def configure_train(self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Any) -> Any:
        if self._ready and is_exhausted(self._ready, self._memory):
            warnings.warn("A battery is empty, so nobody trains any more.", AirfedWarning, stacklevel=1)
            return []
        messages = self.strategy.configure_train(server_round, arrays, config, grid)
        self._sent = {name: array.numpy() for name, array in arrays.items()}
        for pattern in self._buffers[len(_BUFFERS) :]:
            if not fnmatch.filter(self._sent, pattern):
                raise InputError(f'buffers holds "{pattern}", which matches no array of the model.')
        self._nodes = len(list(grid.get_node_ids()))
        return messages

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[Any, Any]:
        replies = list(replies)
        failures, good = [r for r in replies if r.has_error()], [r for r in replies if not r.has_error()]
        if not good:
            return self.strategy.aggregate_train(server_round, failures)
        by_device = dict(sorted(self._identify(good).items()))
        key = getattr(self.strategy, "weighted_by_key", "num-examples")
        sizes = np.array([_size(reply, key) for reply in by_device.values()])
        models = [self._model(reply) for reply in by_device.values()]
        sent = {name: array for name, array in self._sent.items() if self._is_trained(name, array)}
        updates = torch.from_numpy(
            np.array(
                [np.concatenate([np.ravel(_wide(model[n]) - sent[n]) for n in sent]) for model in models]
            )
        )
        index, devices = server_round - 1, np.array(list(by_device))
        round_ = Round(index, Streams(self._seed).at("link", index), devices, self._memory, usable_cores())
        link = self._plan(devices, sizes, updates.shape[1])
        delivery = carry(link, updates, torch.from_numpy(sizes / sizes.sum()), round_)
        self._memory = delivery.memory
        for note in delivery.notes:
            warnings.warn(note, AirfedWarning, stacklevel=1)
        arrived = [reply for reply, came in zip(by_device.values(), delivery.arrived, strict=True) if came]
        if self._sums:
            steps = delivery.update.split([array.size for array in sent.values()])
            received = {
                name: Array(np.asarray(array + step.numpy().reshape(array.shape), array.dtype))
                for (name, array), step in zip(sent.items(), steps, strict=True)
            }
            arrived = [_holding(reply, received) for reply in arrived]
        arrays, metrics = (
            self.strategy.aggregate_train(server_round, arrived + failures) if arrived else (None, None)
        )
        own = {f"link-{name}": value for name, value in delivery.metrics.items()}
        return arrays, MetricRecord({**(metrics or {}), **own})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Any
    ) -> Any:
        return self.strategy.configure_evaluate(server_round, arrays, config, grid)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> Any:
        return self.strategy.aggregate_evaluate(server_round, replies)

    def summary(self) -> None:
        self.strategy.summary()

    def _identify(self, replies: list[Message]) -> dict[int, Message]:
        if all("airfed" in reply.content for reply in replies):
            tagged = {int(reply.content["airfed"]["device"]): reply for reply in replies}
            if len(tagged) < len(replies) or min(tagged) < 0:
                raise InputError("Each node needs a partition-id of its own, counted from 0.")
            return tagged
        cure = "Write ClientApp(mods=[airfed.flower.stable_id])."
        link = unwrap(self.link)
        if isinstance(link, SwarmLink) or (isinstance(link, RadioLink) and link.path_loss):
            raise InputError(
                f"This link gives each device a position, but Flower's node ids are random. {cure}"
            )
        if not (self._numbers or isinstance(self.link, Ideal)):
            warnings.warn(
                f"Flower's node ids are random, so this run will not repeat. {cure}", AirfedWarning, 1
            )
        nodes = {reply.metadata.src_node_id: reply for reply in replies}
        return {self._numbers.setdefault(node, len(self._numbers)): nodes[node] for node in sorted(nodes)}

    def _model(self, reply: Message) -> dict[str, np.ndarray]:
        model = {
            n: array.numpy() for record in reply.content.array_records.values() for n, array in record.items()
        }
        if {name: a.shape for name, a in model.items()} != {name: a.shape for name, a in self._sent.items()}:
            raise InputError(
                "Each client must reply with one ArrayRecord of the names and shapes that it got."
            )
        return model

    def _is_trained(self, name: str, array: np.ndarray) -> bool:
        return array.dtype.kind == "f" and not any(
            fnmatch.fnmatch(name, pattern) for pattern in self._buffers
        )

    def _plan(self, devices: np.ndarray, sizes: np.ndarray, parameters: int) -> Link:
        if self._ready is None:
            count = max(self._nodes, int(devices.max()) + 1)
            if isinstance(self.link, SwarmLink) and len(devices) < count:
                raise InputError(
                    "A swarm's design needs each follower's data size, so all must reply in round 1."
                )
            held = np.full(count, round(sizes.mean()))
            held[devices] = sizes
            samples = tuple(held.tolist())
            plan = plan_for(self.link, Task(samples, samples, 1, parameters, self._rounds, self._seed))
            if plan.refusal:
                raise InputError(plan.refusal)
            for note in plan.notes:
                warnings.warn(note, AirfedWarning, stacklevel=1)
            self._ready = plan.link
        return self._ready


def _needs_only_mean(strategy: Any, declared: bool) -> bool:
    if isinstance(strategy, _SINGLE_UPDATES):
        return False
    author = next(cls for cls in type(strategy).__mro__ if "aggregate_train" in vars(cls))
    return declared or author in _ONLY_MEAN


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(np.promote_types(array.dtype, np.float32), copy=False)


def _size(reply: Message, key: str) -> float:
    for record in reply.content.metric_records.values():
        if key in record:
            return float(record[key])
    raise InputError(f'Each client must reply with the metric "{key}", which weights its update.')


def _holding(reply: Message, received: dict[str, Array]) -> Message:
    """Return a copy of a reply with the received arrays in place of its own. Its buffers stay."""
    changed = copy.copy(reply)
    changed.content = type(reply.content)(dict(reply.content))
    for key, record in reply.content.array_records.items():
        changed.content[key] = ArrayRecord(
            {name: received.get(name, array) for name, array in record.items()}
        )
    return changed
