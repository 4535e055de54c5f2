"""The strategy that passes the clients' updates through a link."""

import contextlib
import inspect
import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy
from flwr.serverapp.strategy.strategy_utils import sample_nodes

from airfed.core.errors import AirfedWarning, InputError
from airfed.core.streams import Streams
from airfed.core.threads import usable_cores
from airfed.flower.nodes import USE_STABLE_ID, OrderedGrid, Roster, is_tagged
from airfed.flower.planning import Planning, checked_samples
from airfed.flower.replies import SentModel, as_flower_metrics, holding, weight_of
from airfed.flower.wrapped import has_own_start, setting_of, steps_diverted, takes_only_mean
from airfed.kernels.devices import full_precision
from airfed.links.base import traits_of
from airfed.links.clock import is_exhausted
from airfed.links.delivery import Delivery
from airfed.links.uplink import LinkRounds
from airfed.plugins.plugin import activate_sources, unwrap
from airfed.plugins.sources import as_command
from airfed.schemes.catalogue import LINKS
from airfed.schemes.ideal import Ideal
from airfed.schemes.swarm import SwarmLink
from airfed.schemes.unused import require_used

_FLOWERS_TIMEOUT = inspect.signature(Strategy.start).parameters["timeout"].default


class OverLink(Strategy):
    """A Flower strategy whose clients send their updates over an airfed link.

    The wrapped strategy gets the replies of the clients that arrived. If it needs only their weighted mean,
    each reply holds the model that the link delivered. Otherwise each holds the client's own, as it arrived.

    Args:
        strategy: A strategy of Flower's Message API, such as `FedAvg()`.
        link: What an experiment's `link` would be: a name, a dictionary, or a link of your own.
        seed: Fixes the channel, the noise and which clients the strategy samples.
        buffers: Patterns such as `"*.mask"` for the names of arrays that must arrive without errors. Like
            BatchNorm's statistics and arrays of whole numbers, they cost airtime if training changes them.
        needs_only_mean: Declares that a strategy with an `aggregate_train` of its own uses nothing but the
            weighted mean of the clients' models.
        samples: Each client's number of training samples, in the order of their `partition-id`, for a
            swarm's design. Without it the sizes are learnt from the replies.

    Example:
        >>> from flwr.serverapp.strategy import FedAvg
        >>> from airfed.flower import OverLink
        >>> strategy = OverLink(FedAvg(), {"kind": "over-the-air", "max_power": "0 dBm"}, seed=1)
        >>> strategy.link.max_power  # in watts
        0.001
    """

    def __init__(
        self,
        strategy: Strategy,
        link: Any,
        *,
        seed: int = 0,
        buffers: Sequence[str] = (),
        needs_only_mean: bool = False,
        samples: Sequence[int] | None = None,
    ) -> None:
        self.strategy = strategy
        self.link = as_command(LINKS.make)(link)
        require_used(self.link)
        for key in traits_of(self.link).hardware.keys_in_use:
            raise InputError(
                f"link.{key} has no effect here, since Flower sends the model and runs the clients. "
                "Remove it, or use airfed.run."
            )
        self._seed = seed
        self._buffers = (buffers,) if isinstance(buffers, str) else tuple(buffers)
        self._samples = None if samples is None else checked_samples(samples)
        self._takes_only_mean = takes_only_mean(strategy, needs_only_mean)
        if not self._takes_only_mean:
            _require_single_updates(self.link, type(strategy).__name__)
        self._begin(rounds=1, timeout=_FLOWERS_TIMEOUT)

    def _begin(self, rounds: int, timeout: float | None) -> None:
        self._timeout = timeout
        self._planning = Planning(self.link, self._samples, rounds=rounds, seed=self._seed)
        self._roster = Roster()
        self._rounds = LinkRounds(self._seed, usable_cores())
        self._sent: SentModel | None = None
        self._nodes = 0
        self._has_aggregated = False

    def start(
        self, grid: Grid, initial_arrays: ArrayRecord, num_rounds: int = 3, *more: Any, **options: Any
    ) -> Result:
        """Train as the wrapped strategy's `start` does, with the link in each round.

        Args:
            grid: What Flower passes to the server's main function.
            initial_arrays: The model to start from.
            num_rounds: The number of rounds. A swarm's batteries are planned for it.
            *more: Further arguments of the wrapped strategy's `start`.
            **options: The same by name, such as `evaluate_fn`.

        Example:
            >>> import numpy as np
            >>> from flwr.app import ArrayRecord
            >>> from flwr.serverapp import ServerApp
            >>> from flwr.serverapp.strategy import FedAvg
            >>> from airfed.flower import OverLink
            >>> server = ServerApp()
            >>> @server.main()
            ... def main(grid, context):
            ...     result = OverLink(FedAvg(), "ideal").start(grid, ArrayRecord([np.zeros(3)]), 10)
            ...     print(result.train_metrics_clientapp[10]["link-noise_variance"])
        """
        arguments = (grid, initial_arrays, num_rounds, *more)
        by_name = inspect.signature(self.strategy.start).bind(*arguments, **options).arguments | options
        self._begin(num_rounds, by_name.get("timeout", _FLOWERS_TIMEOUT))
        if not has_own_start(self.strategy):
            return super().start(*arguments, **options)
        with steps_diverted(self.strategy, self):
            result = self.strategy.start(*arguments, **options)
        if num_rounds > 0 and not self._has_aggregated:
            raise InputError(
                f"{type(self.strategy).__name__}.start never called self.aggregate_train, so no update "
                "crossed the link. Call self.configure_train and self.aggregate_train in each round."
            )
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Return the wrapped strategy's requests to train, or none once a battery is empty.

        Args:
            server_round: The round, counted from 1.
            arrays: The model to send.
            config: The settings to send with it.
            grid: The nodes to sample from.
        """
        if is_exhausted(self._rounds.state):
            _warn("A battery is empty, so nobody trains any more.")
            return []
        messages = self._sample(
            "fraction_train", self.strategy.configure_train, server_round, arrays, config, grid
        )
        self._sent = SentModel(arrays, self._buffers)
        self._nodes = len(list(grid.get_node_ids()))
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Send the updates over the link, and return what the wrapped strategy makes of those that arrive.

        The link's numeric metrics join the strategy's as `link-...`. If nobody arrives, the model is None.

        Args:
            server_round: The round, counted from 1.
            replies: The clients' replies. Those with an error do not use the link.
        """
        self._has_aggregated = True
        replies = list(replies)
        failures = [reply for reply in replies if reply.has_error()]
        trained = [reply for reply in replies if not reply.has_error()]
        if not trained:
            return self.strategy.aggregate_train(server_round, failures)
        if self._sent is None:
            raise InputError("Call configure_train before aggregate_train: updates count from its model.")

        by_device = self._identify(trained)
        delivery = self._carry(server_round, by_device, self._sent)
        link_metrics = as_flower_metrics(delivery.metrics)
        arrived = [reply for reply, came in zip(by_device.values(), delivery.arrived, strict=True) if came]
        if not arrived:
            return None, MetricRecord(link_metrics)
        if self._takes_only_mean:
            received = self._sent.moved_by(delivery.update)
            arrived = [holding(reply, received) for reply in arrived]
        elif delivery.rows is None:
            raise InputError("The link declares keeps_rows, but its delivery has no `rows`.")
        else:
            arrived = list(map(self._sent.as_arrived, arrived, delivery.rows))
        arrays, metrics = self.strategy.aggregate_train(server_round, arrived + failures)
        return arrays, MetricRecord({**(metrics or {}), **link_metrics})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Return the wrapped strategy's requests to evaluate.

        Args:
            server_round: The round, counted from 1.
            arrays: The model to evaluate.
            config: The settings to send with it.
            grid: The nodes to sample from.
        """
        return self._sample(
            "fraction_evaluate", self.strategy.configure_evaluate, server_round, arrays, config, grid
        )

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        """Return the wrapped strategy's metrics of an evaluation, which does not use the link.

        Args:
            server_round: The round, counted from 1.
            replies: The clients' replies.
        """
        return self.strategy.aggregate_evaluate(server_round, replies)

    def summary(self) -> None:
        """Log the wrapped strategy's settings."""
        self.strategy.summary()

    def _sample(
        self,
        fraction_name: str,
        configure: Callable[..., Iterable[Message]],
        server_round: int,
        arrays: ArrayRecord,
        config: ConfigRecord,
        grid: Grid,
    ) -> list[Message]:
        """Return the strategy's messages, for devices that depend on the seed and the round alone."""
        if server_round < 1:
            raise InputError(f"Flower counts rounds from 1, but server_round is {server_round}.")
        fraction = setting_of(self.strategy, fraction_name, 1)
        if fraction > 0:
            # FedAvg takes its fraction of the nodes that have connected before it waits for the others.
            sample_nodes(grid, setting_of(self.strategy, "min_available_nodes", 0), sample_size=0)
        if 0 < fraction < 1:
            self._roster.call_roll(grid, self._timeout)
        with _global_random_from(Streams(self._seed).at(fraction_name, server_round)):
            messages = list(configure(server_round, arrays, config, OrderedGrid(grid, self._roster)))
        sampled = {message.metadata.dst_node_id for message in messages}
        if sampled and sampled < set(grid.get_node_ids()) and self._roster.strangers(grid):
            _warn(
                "The strategy sampled among nodes that have not told their partition-id, so this run will "
                f"not repeat. {USE_STABLE_ID} They are asked for it if the strategy has a {fraction_name} "
                "below 1."
            )
        return messages

    def _identify(self, replies: list[Message]) -> dict[int, Message]:
        if all(map(is_tagged, replies)):
            return self._roster.by_stable_id(replies)
        traits = traits_of(self.link)
        if isinstance(unwrap(self.link), SwarmLink) or (traits.radio and traits.radio.settings.path_loss):
            raise InputError(
                f"This link gives each device a position, but Flower's node ids are random. {USE_STABLE_ID}"
            )
        if traits.scheduling or traits.sparsify or not isinstance(self.link, Ideal):
            _warn(f"Flower's node ids are random, so this run will not repeat. {USE_STABLE_ID}")
        return self._roster.by_first_reply(replies)

    @as_command
    def _carry(self, server_round: int, by_device: dict[int, Message], sent: SentModel) -> Delivery:
        activate_sources(self.link)
        key = setting_of(self.strategy, "weighted_by_key", "num-examples")
        sizes = {device: weight_of(reply, key) for device, reply in by_device.items()}
        weights = np.array(list(sizes.values()))
        updates = sent.updates_in(list(by_device.values()))
        buffers = sent.count_changed_buffers(list(by_device.values()))
        link = self._planning.link_for(
            sizes, nodes=self._nodes, parameters=updates.shape[1], is_dense=not sent.has_convolutions
        )
        shares = torch.from_numpy(weights / weights.sum())
        with full_precision():
            delivery = self._rounds.send(
                server_round - 1,
                link,
                updates,
                shares,
                np.array(list(sizes)),
                max(self._nodes, max(sizes) + 1),
                buffers,
            )
        for note in delivery.notes:
            _warn(note)
        return delivery


def _require_single_updates(link: Any, strategy_name: str) -> None:
    """Refuse a link, or a setting of it, that acts on the sum of the updates."""
    declare = "if the strategy uses nothing but the weighted mean, pass needs_only_mean=True."
    if not traits_of(link).keeps_rows:
        raise InputError(
            f"{strategy_name} may need each client's own update, but the link {link.kind} delivers only "
            f"their sum. Use the ideal, the digital or the swarm link; or, {declare}"
        )
    if isinstance(link, SwarmLink) and link.aggregation != "renormalised":
        raise InputError(
            f"{strategy_name} combines the updates that arrive in its own way, so link.aggregation = "
            f'"{link.aggregation}" cannot apply. Remove that setting; or, {declare}'
        )


@contextlib.contextmanager
def _global_random_from(streams: Streams) -> Iterator[None]:
    """Seed Python's global generator, from which Flower samples, and give it back as it was."""
    before = random.getstate()
    random.seed(streams.key().tobytes())
    try:
        yield
    finally:
        random.setstate(before)


def _warn(message: str) -> None:
    warnings.warn(message, AirfedWarning, stacklevel=2)
