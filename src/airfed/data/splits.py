"""Which samples each device trains on, and which it is tested on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from airfed.core.errors import SettingError
from airfed.core.streams import Streams
from airfed.data.dataset import Data, Dataset, Shares
from airfed.data.partitions import strata


class Split(NamedTuple):
    shares: Shares
    held_out: Sequence[np.ndarray] = ()
    """The rows of the training set that each device keeps for testing."""

    def held_out_rows(self) -> tuple[Int[np.ndarray, " sample"], Int[np.ndarray, " sample"]]:
        """Return all of them, and the device of each."""
        return _joined(self.held_out)

    def test_owners(self, dataset: Dataset) -> Int[np.ndarray, " sample"]:
        """Return whose model scores each test sample, where the devices' models differ.

        Unless the data say, each class is dealt in the proportions in which the devices train on it.
        """
        if dataset.test_owners is not None:
            return dataset.test_owners
        rows, holders = _joined(self.shares)
        if not dataset.test:
            # The training set is what is evaluated.
            owners = np.zeros(len(dataset.train), int)
            for device, share in [*enumerate(self.held_out), *enumerate(self.shares)]:
                owners[share] = device
            return owners
        labels = strata(np.concatenate([dataset.train.targets[rows], dataset.test.targets]), dataset)
        trained, tested = np.split(labels, [len(rows)])
        owners = np.empty(len(tested), int)
        for label in np.unique(tested):
            members = np.flatnonzero(tested == label)
            candidates = holders[trained == label] if (trained == label).any() else holders
            places = (np.arange(len(members)) + 0.5) * len(candidates) / len(members)
            owners[members] = candidates[places.astype(int)]
        return owners


def _joined(shares: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate(shares), np.repeat(np.arange(len(shares)), list(map(len, shares)))


def split(data: Data, dataset: Dataset, streams: Streams) -> Split:
    shares = data.split(dataset, streams)
    if not data.device_test_share:
        return Split(shares)
    generator = streams.generator("device-tests")
    kept, held_out = [], []
    for device, share in enumerate(shares):
        if len(share) < 2:
            raise SettingError(
                "data.device_test_share",
                f"leaves device {device} nothing to train on, since it has one sample. Use fewer devices, or "
                "raise the min_samples of a Dirichlet partition.",
            )
        count = np.clip(round(data.device_test_share * len(share)), 1, len(share) - 1)
        is_tested = generator.permutation(len(share)) < count
        kept.append(share[~is_tested])
        held_out.append(share[is_tested])
    return Split(kept, held_out)
