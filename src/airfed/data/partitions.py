"""Ways to deal the training samples out to devices. No sample is used twice, and no device is empty."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Protocol, Self

import numpy as np
from pydantic import Field, StrictBool, model_validator

from airfed.core.component import OFF_AT_ONE, OFF_AT_ZERO, OFF_IF_FALSY, Component, Count, NonNegative, Number
from airfed.core.errors import SettingError
from airfed.core.kinds import Kinds
from airfed.core.streams import Streams
from airfed.data.dataset import Dataset, Devices, Shares
from airfed.data.names import in_natural_order
from airfed.plugins.blame import blaming
from airfed.plugins.building import WithMethod
from airfed.plugins.plugin import Plugin


class Partition(Protocol):
    deals_held_out_rows: ClassVar[bool]
    """Whether it gets all of the user's rows. Those held out for testing then leave its shares again."""

    def split(self, labels: np.ndarray, devices: int, generator: np.random.Generator) -> Shares: ...


class RandomPartition(Component):
    """It draws its shares, so it needs only the training set."""

    deals_held_out_rows: ClassVar[bool] = False


class Iid(RandomPartition):
    """Equal shares, drawn at random."""

    kind: Literal["iid"] = "iid"

    def split(self, labels: np.ndarray, devices: int, generator: np.random.Generator) -> Shares:
        return np.array_split(generator.permutation(len(labels)), devices)


class Dirichlet(RandomPartition):
    """Each class is spread over the devices in proportions drawn from a Dirichlet distribution."""

    kind: Literal["dirichlet"] = "dirichlet"
    alpha: Annotated[Number, Field(ge=1e-6, le=1e6)] = 0.5
    """The concentration: the smaller, the fewer classes on a device."""
    min_samples: Annotated[Count, OFF_AT_ONE] = 1
    """A device that draws fewer gets the rest from the device with the most."""
    self_balancing: Annotated[StrictBool, OFF_IF_FALSY] = False
    """Whether a device that holds its even share gets nothing of the later classes, as in NIID-Bench."""

    def split(self, labels: np.ndarray, devices: int, generator: np.random.Generator) -> Shares:
        if devices * self.min_samples > len(labels):
            raise SettingError(
                "data.partition.min_samples",
                f"= {self.min_samples:,} on {devices:,} devices is more than the {len(labels):,} training "
                "samples. Lower one of the two.",
            )
        owners = np.empty(len(labels), int)
        counts = np.zeros(devices, int)
        for label in np.unique(labels):
            members = generator.permutation(np.flatnonzero(labels == label))
            # Some entries of a Dirichlet vector, scaled to a sum of one, are a Dirichlet vector again.
            takers = np.flatnonzero(counts < (len(labels) / devices if self.self_balancing else np.inf))
            ends = np.cumsum(generator.dirichlet(np.full(len(takers), self.alpha))) * len(members)
            owners[members] = takers[np.searchsorted(ends[:-1], np.arange(len(members)) + 0.5)]
            counts += np.bincount(owners[members], minlength=devices)
        # Redrawing until each device has enough would never end at a small alpha.
        for short in np.flatnonzero(counts < self.min_samples):
            while missing := self.min_samples - counts[short]:
                largest = counts.argmax()
                moved = min(missing, counts[largest] - self.min_samples)
                held = np.flatnonzero(owners == largest)
                owners[held[generator.choice(len(held), moved, replace=False)]] = short
                counts[[largest, short]] += [-moved, moved]
        return np.split(np.argsort(owners, kind="stable"), np.cumsum(counts)[:-1])


class Shards(RandomPartition):
    """Samples are sorted by label and cut into shards, of which each device gets a few."""

    kind: Literal["shards"] = "shards"
    per_device: Count = 2
    """Shards on each device."""

    def split(self, labels: np.ndarray, devices: int, generator: np.random.Generator) -> Shares:
        count = devices * self.per_device
        if count > len(labels):
            raise SettingError(
                "data.partition.per_device",
                f"= {self.per_device} on {devices:,} devices makes {count:,} shards, but there are only "
                f"{len(labels):,} training samples. Lower one of the two.",
            )
        shuffled = generator.permutation(len(labels))
        shards = np.array_split(shuffled[np.argsort(labels[shuffled], kind="stable")], count)
        hands = generator.permutation(count).reshape(devices, self.per_device)
        return [np.concatenate([shards[shard] for shard in hand]) for hand in hands]


class TwoSizes(RandomPartition):
    """A random half of the devices hold few samples and the others many, as in arXiv 2011.10282."""

    kind: Literal["two-sizes"] = "two-sizes"
    few: tuple[Count, Count] = (100, 200)
    """The least and the most samples of a device in one half. Each draws its number between them."""
    many: tuple[Count, Count] = (1_000, 2_000)
    """The least and the most samples of a device in the other half."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        for key, (least, most) in {"few": self.few, "many": self.many}.items():
            if least > most:
                raise SettingError(key, f"must give the least first: [{most}, {least}].")
        return self

    def split(self, labels: np.ndarray, devices: int, generator: np.random.Generator) -> Shares:
        with_few = devices // 2
        most = with_few * self.few[1] + (devices - with_few) * self.many[1]
        if most > len(labels):
            raise SettingError(
                "data.partition",
                f"may take {most:,} samples for {devices:,} devices, but there are only {len(labels):,}. "
                "Lower its `many`.",
            )
        few = generator.integers(*self.few, with_few, endpoint=True)
        many = generator.integers(*self.many, devices - with_few, endpoint=True)
        sizes = generator.permutation(np.concatenate([few, many]))
        return np.split(generator.permutation(len(labels)), np.cumsum(sizes))[:-1]


@dataclass(frozen=True, eq=False)
class StoredPartition:
    """The user's dictionary of each device's row numbers, wrapped so that it is not merged as settings."""

    shares: Mapping[Any, Any]

    @classmethod
    def wrap(cls, given: Any) -> Any:
        """Return anything else as it is."""
        if not isinstance(given, Mapping) or given.keys() & {"kind", *TwoSizes.model_fields}:
            return given
        holds_rows = len(given) > 1 and all(isinstance(rows, Collection) for rows in given.values())
        return cls(dict(given)) if holds_rows else given

    def split(self, labels: np.ndarray, devices: int, generator: np.random.Generator) -> Mapping[Any, Any]:
        return self.shares


class UserPartition(Plugin):
    """It may hold stored row numbers, which count the held-out rows too."""

    deals_held_out_rows = True


PARTITIONS = Kinds(
    "partition", Iid, Dirichlet, Shards, TwoSizes, plugin=WithMethod("split", 3, adapter=UserPartition)
)


class Partitioned(Component):
    """What every kind of data has."""

    kind: str = ""
    may_count_clients: ClassVar[bool] = False
    """Whether `devices` may follow from the samples, so that it is certain only once they are loaded."""

    devices: Devices = 20
    """Number M of devices that share the training set."""
    partition: Annotated[Partition, PARTITIONS] = Iid()
    """How the training set is dealt out, unless it comes split by client."""
    device_test_share: Annotated[NonNegative, Field(lt=1), OFF_AT_ZERO] = 0.0
    """The share of its samples that each device holds out as its own test data. The test set stays."""

    @model_validator(mode="before")
    @classmethod
    def _wrap_stored_partition(cls, table: Any) -> Any:
        if not (isinstance(table, Mapping) and "partition" in table):
            return table
        return {**table, "partition": StoredPartition.wrap(table["partition"])}

    def split(self, dataset: Dataset, streams: Streams) -> Shares:
        held_out = dataset.held_out
        if held_out is None or not self.partition.deals_held_out_rows:
            return deal(self.partition, strata(dataset.train.targets, dataset), self.devices, streams)
        targets = np.empty(len(held_out), dataset.train.targets.dtype)
        targets[~held_out], targets[held_out] = dataset.train.targets, dataset.test.targets
        index_in_train = np.cumsum(~held_out) - 1
        dealt = deal(self.partition, strata(targets, dataset), self.devices, streams)
        shares = [index_in_train[rows[~held_out[rows]]] for rows in dealt]
        for device, share in enumerate(shares):
            if not len(share):
                raise SettingError(
                    "data.partition",
                    f"gives device {device} only rows that are held out for testing. Give a test set.",
                )
        return shares


def strata(targets: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Return the labels by which a partition splits: the classes, or the deciles of a regression's target."""
    if dataset.classes:
        return targets
    return np.searchsorted(np.quantile(targets, np.linspace(0.1, 0.9, 9)), targets)


def deal(partition: Partition, labels: np.ndarray, devices: int, streams: Streams) -> Shares:
    if devices > len(labels):
        raise SettingError(
            "data.devices",
            f"= {devices:,} is more than the {len(labels):,} training samples. Each needs at least one.",
        )
    with blaming("data.partition"):
        dealt = partition.split(labels.copy(), devices, streams.generator("partition"))
        given = in_natural_order(dealt).values() if isinstance(dealt, Mapping) else dealt
        shares = [np.asarray(sorted(share) if isinstance(share, set) else share) for share in given]
    if isinstance(dealt, Mapping) and {"train", "test"} & set(dealt):
        raise SettingError("data.partition", "must name devices, and not a training or a test set.")
    if len(shares) != devices:
        raise SettingError("data.partition", f"gave {len(shares)} shares, but data.devices is {devices}.")
    for device, share in enumerate(shares):
        indices = share.ndim == 1 and share.size and share.dtype.kind in "iu"
        if not (indices and share.min() >= 0 and share.max() < len(labels)):
            raise SettingError(
                "data.partition",
                f"must give device {device} one or more integer indices from 0 to {len(labels) - 1}.",
            )
    return shares
