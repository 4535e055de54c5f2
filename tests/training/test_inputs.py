"""Whether a model takes its inputs as indices, for which bytes that were divided by 255 are of no use."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from airfed import InputError
from airfed.experiments.experiment import DATA
from airfed.models.catalogue import MODELS

CODES = (np.arange(240).reshape(60, 4) * 7 % 20).astype(np.uint8)
LABELS = np.arange(60) % 3


class Looks(nn.Module):
    """Looks up whatever `features` makes of its inputs and its table."""

    def __init__(self, features):
        super().__init__()
        self.features, self.table, self.head = features, nn.Embedding(256, 2), nn.LazyLinear(3)

    def forward(self, x):
        return self.head(self.features(x, self.table).flatten(1).float())


def facts_of(features, inputs):
    dataset = DATA.make({"kind": "arrays", "train": (inputs, LABELS)}).load()
    return MODELS.make({"kind": lambda: Looks(features)}).examine(dataset)


@pytest.mark.parametrize(
    "features",
    [
        lambda x, table: table(x),
        lambda x, table: table(x.T.contiguous().to(torch.int32)).transpose(0, 1),
        lambda x, table: table((torch.arange(4) * 20 + x).long()),
        lambda x, table: table(functional.pad(x[:, 1:], (1, 0)).round().type(torch.LongTensor)),
        lambda x, table: table.weight[x.long()],
        lambda x, table: functional.one_hot(x.long(), 20),
        lambda x, table: torch.cat([table(x[:, 0].long()), x[:, 1:]], 1),
    ],
)
def test_bytes_that_a_model_takes_for_indices_are_refused(features):
    with pytest.raises(InputError, match=r"uint8.*int64"):
        facts_of(features, CODES)

    assert facts_of(features, CODES.astype(np.int64)).takes_indices


@pytest.mark.parametrize(
    ("features", "inputs"),
    [
        (lambda x, table: x[..., None] + table(torch.arange(4).to(x).long()), CODES),
        (lambda x, table: table(x.mul_(255).round().long()), CODES),
        (lambda x, table: table((x > 0.02).long()), CODES),
        (lambda x, table: table(x.argmax(1)), CODES),
        (lambda x, table: x.round(), CODES),
        (lambda x, table: x.bernoulli(), CODES),
        (lambda x, table: x / 20, CODES.astype(np.int64)),
    ],
)
def test_pixels_and_counts_are_not_taken_for_indices(features, inputs):
    assert not facts_of(features, inputs).takes_indices


def test_black_and_white_bytes_are_still_whole():
    assert facts_of(lambda x, table: table(x.long()), CODES % 2 * 255).parameters == 512 + 27
