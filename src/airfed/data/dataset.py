"""A data set in memory, and the settings that every source of one shares."""

import functools
from dataclasses import dataclass
from typing import Annotated, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from pydantic import Field

from airfed.core.component import Count, NonNegative
from airfed.core.digests import digest_of
from airfed.core.errors import SettingError
from airfed.core.streams import Streams
from airfed.core.text import counted

MAX_DEVICES = 10_000

Devices = Annotated[Count, Field(le=MAX_DEVICES)]
TestShare = Annotated[NonNegative, Field(lt=1)] | None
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

    def divide(self, held: Bool[np.ndarray, " sample"]) -> tuple["Samples", "Samples"]:
        """Return the training and the test set."""
        test = Samples(self.inputs[held], self.targets[held])
        if not len(test):
            return self, test
        return Samples(self.inputs[~held], self.targets[~held]), test


@dataclass(frozen=True, eq=False)
class Dataset:
    train: Samples
    test: Samples
    classes: int
    """Zero for regression."""
    digest: str
    """Of the content, so that a run is reused when its data moved and never when they changed."""
    shares: Shares | None = None
    """The split over devices, if the data come with one."""
    scaled_bytes: bool = False
    """Whether the inputs came as uint8, and dividing them by 255 made fractions of them."""
    other_reading: str = ""
    """What to do if the `shares` are not meant as clients, where that is in doubt."""
    notes: tuple[str, ...] = ()
    """What the user should know of how they were read."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.train.inputs.shape[1:]


class Data(Protocol):
    @property
    def kind(self) -> str: ...

    @property
    def devices(self) -> int | None: ...

    def load(self) -> Dataset: ...

    def split(self, dataset: Dataset, streams: Streams) -> Shares: ...


def strata(dataset: Dataset) -> Int[np.ndarray, " sample"]:
    """Return the labels by which a partition splits: the classes, or the deciles of a regression's target."""
    targets = dataset.train.targets
    if dataset.classes:
        return targets
    first = targets.reshape(len(targets), -1)[:, 0]
    return np.searchsorted(np.quantile(first, np.linspace(0.1, 0.9, 9)), first)


def natural_shares(dataset: Dataset, devices: int | None) -> Shares:
    """Return the split that the data came with, and refuse another number of devices."""
    shares = dataset.shares or []
    if devices in (None, len(shares)):
        return shares
    if dataset.other_reading:
        raise SettingError(
            "data",
            f"has {counted(len(shares), 'set')} of samples. If they are clients, write data.devices = "
            f"{len(shares)}. {dataset.other_reading}",
        )
    raise SettingError(
        "data.devices",
        f"= {devices:,}, but the data come split over {counted(len(shares), 'client')}. Remove the key.",
    )


def rows_of_each(owners: Int[np.ndarray, " row"]) -> Shares:
    """Return the rows of device 0, of device 1 and so on."""
    ends = np.cumsum(np.bincount(owners))
    return np.split(np.argsort(owners, kind="stable"), ends[:-1])


def hold_out(
    owners: Int[np.ndarray, " row"], share: float | None, *, classify: bool
) -> Bool[np.ndarray, " row"]:
    """Mark a share of each device's rows, rounded down so that none is left empty."""
    if share is None:
        share = 0.2 if classify else 0
    held = np.zeros(len(owners), bool)
    if share == 0:
        return held
    generator = Streams(0).generator("test rows")
    for rows in rows_of_each(owners):
        count = int(share * len(rows))
        held[generator.permutation(rows)[:count]] = True
    return held
