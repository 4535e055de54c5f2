"""A data set in memory, as the trainers get it."""

import functools
from dataclasses import dataclass
from typing import Annotated, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from pydantic import Field

from airfed.core.component import Count
from airfed.core.digests import digest_of, digest_of_json
from airfed.core.streams import Streams

MAX_DEVICES = 10_000
MOST_CHANNELS = 4
"""An image's axis of no more entries is taken for its channels."""

Devices = Annotated[Count, Field(le=MAX_DEVICES)]
Shares = list[Int[np.ndarray, " sample"]]
"""The indices of each device's training samples."""


@dataclass(frozen=True, eq=False)
class Samples:
    inputs: Float[np.ndarray, "sample ..."]
    targets: Shaped[np.ndarray, " sample"]

    def __len__(self) -> int:
        return len(self.targets)

    @functools.cached_property
    def digest(self) -> str:
        return digest_of(self.inputs, self.targets)

    def select(self, rows: np.ndarray | slice) -> "Samples":
        return Samples(self.inputs[rows], self.targets[rows])


@dataclass(frozen=True, eq=False)
class Dataset:
    train: Samples
    test: Samples
    classes: int
    """Zero for regression."""
    digest: str
    """Of the samples and their clients, so that it changes with the data but not with their path."""
    shares: Shares | None = None
    """The split over devices, if the data come with one."""
    held_out: Bool[np.ndarray, " row"] | None = None
    """Which of the user's rows became the test set, if any did."""
    scaled_bytes: bool = False
    """Whether the inputs came as uint8, and dividing them by 255 made fractions of them."""
    scale_problem: str = ""
    """Why the inputs are too large to train on, unless the user has said what to do with them."""
    test_owners: Int[np.ndarray, " sample"] | None = None
    """The device of each test sample, if the clients come with test data of their own."""
    input_names: tuple[str, ...] = ()
    """The keywords under which the model takes them, if any. Several, such as `input_ids` and
    `attention_mask`, are stacked along a sample's first axis in this order."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.train.inputs.shape[1:]

    @functools.cached_property
    def full_digest(self) -> str:
        """Names a run. Unlike `digest`, it covers the owners of the test samples and the inputs' names.

        These stay out of `digest`, by which the stored runs of all releases recognise their data.
        """
        if self.test_owners is None and not self.input_names:
            return self.digest
        owners = None if self.test_owners is None else digest_of(self.test_owners.astype(np.int64))
        return digest_of_json([self.digest, owners, self.input_names])


class Data(Protocol):
    @property
    def kind(self) -> str: ...

    @property
    def devices(self) -> int | None: ...

    @property
    def may_count_clients(self) -> bool: ...

    @property
    def device_test_share(self) -> float: ...

    def load(self) -> Dataset: ...

    def split(self, dataset: Dataset, streams: Streams) -> Shares: ...


def rows_of_each(owners: Int[np.ndarray, " row"]) -> Shares:
    """Return the rows of device 0, of device 1 and so on."""
    ends = np.cumsum(np.bincount(owners))
    return np.split(np.argsort(owners, kind="stable"), ends[:-1])
