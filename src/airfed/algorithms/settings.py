"""The table `training`."""

from typing import Annotated

import numpy as np
from jaxtyping import Int
from pydantic import Field

from airfed.algorithms.aggregators import AGGREGATORS, Mean
from airfed.algorithms.catalogue import ALGORITHMS
from airfed.algorithms.fedavg import FedAvg
from airfed.algorithms.server import SERVERS, Server, Sgd
from airfed.core.component import OFF_AT_ONE, Positive, off_as
from airfed.core.streams import Streams
from airfed.links.base import Aggregator
from airfed.training.settings import LocalTraining


class Training(LocalTraining):
    """What the devices and the server do in a round: by default SGD and FedAvg, as in FAir-FL."""

    algorithm: Annotated[FedAvg, ALGORITHMS, off_as(FedAvg)] = FedAvg()
    """What a device computes and sends, and what the receiver makes of it."""
    aggregator: Annotated[Aggregator | Mean, AGGREGATORS, off_as(Mean)] = Mean()
    """How the receiver makes one update of the devices'. Any but the mean needs a link that delivers each
    update, or `link.groups`."""
    server_learning_rate: Annotated[Positive, OFF_AT_ONE] = 1.0
    """The factor on the server's step."""
    server: Annotated[Server, SERVERS, off_as(Sgd)] = Sgd()
    """What the server makes of the update that the link delivers."""
    participation: Annotated[Positive, Field(le=1), OFF_AT_ONE] = 1.0
    """The share of the devices that is drawn for each round: rounded, and at least one. Their weights sum
    to one."""

    @property
    def robust_aggregator(self) -> Aggregator | None:
        """None stands for the mean, which each link takes itself."""
        return None if isinstance(self.aggregator, Mean) else self.aggregator

    def count_participants(self, devices: int) -> int:
        return max(1, round(self.participation * devices))

    def participants(self, devices: int, streams: Streams, index: int) -> Int[np.ndarray, " device"]:
        count = self.count_participants(devices)
        if count == devices:
            return np.arange(devices)
        return np.sort(streams.generator("participants", index).choice(devices, count, replace=False))
