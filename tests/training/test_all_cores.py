"""Any module trains on all cores and with channels last, as far as it then trains as in plain PyTorch."""

import random
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from plain_sgd import Built, device_by_device, make_federation, train_from_start
from support import CLASSES, expand
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from airfed.core.threads import map_threads
from airfed.engine.setup import set_up
from airfed.kernels.devices import read

THREADS = set()


class Drawing(nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.draw = draw
        self.first, self.norm, self.out = nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(40, 10)

    def forward(self, x):
        THREADS.add(threading.current_thread())
        return self.out(self.draw(self.norm(self.first(x))).flatten(1))


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


def twice_the_same_mask(x):
    with torch.random.fork_rng():
        first = functional.dropout(x)
    return first * functional.dropout(x)


def stochastic_depth(x):
    return x.sin().cos().sin() if torch.rand(()) < 0.5 else x.exp()


FEATURES = {}


def through_a_global(x):
    FEATURES["last"] = x
    return functional.dropout(x.tanh()) + FEATURES["last"]


def for_some_inputs(x):
    return functional.dropout(x * (1 + np.random.rand()) if x[0, 0, 0] > 0.5 else x)


ON_ALL_CORES = {
    "dropout": lambda: nn.Dropout(0.3),
    "of channels": lambda: nn.Dropout1d(),
    "alpha": lambda: nn.AlphaDropout(),
    "transposed": lambda: lambda x: functional.dropout(x.transpose(0, 1)).transpose(0, 1),
    "transformer": lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
    "lstm": lambda: Recurrent(8, 8, 2, dropout=0.5, batch_first=True),
    "noise": lambda: lambda x: functional.dropout(x + torch.randn_like(x)) * torch.rand(len(x), 1, 1),
    "gumbel": lambda: functional.gumbel_softmax,
    "whole numbers": lambda: (
        lambda x: x * torch.randint(1, 3, x.shape) * torch.bernoulli(x.detach().sigmoid())
    ),
}
ON_ONE_CORE = {
    "checkpoint": lambda: lambda x: checkpoint(functional.dropout, x.tanh(), use_reentrant=False),
    "checkpointed branch": lambda: lambda x: checkpoint(stochastic_depth, x.tanh(), use_reentrant=False),
    "global features": lambda: through_a_global,
    "wound back": lambda: twice_the_same_mask,
    "permutation": lambda: lambda x: functional.dropout(x)[:, torch.randperm(5)],
    "python": lambda: lambda x: functional.dropout(x) * random.random(),
    "for some inputs": lambda: for_some_inputs,
}


def outcome(federation):
    updates, loss, *_ = train_from_start(federation)
    return updates.numpy().tobytes(), float(loss), read(federation.scores(federation.initial_params))


@pytest.mark.parametrize("name", ON_ALL_CORES | ON_ONE_CORE)
def test_a_model_that_draws_gets_plain_pytorchs_numbers_and_the_same_bits_on_any_threads(name):
    model = Built(lambda: Drawing((ON_ALL_CORES | ON_ONE_CORE)[name]()))
    one, many = (make_federation(model, (5, 8), [60] * 6, threads, batch_size=8) for threads in (1, 3))
    expected, _ = device_by_device(many, model, 0)
    state = torch.get_rng_state()

    assert outcome(one) == outcome(many)
    THREADS.clear()
    torch.testing.assert_close(train_from_start(many).updates, expected, rtol=1e-4, atol=1e-5)
    assert (threading.current_thread() in THREADS) == (name in ON_ONE_CORE)
    assert torch.get_rng_state().equal(state)


class Convolved(nn.Module):
    def __init__(self, flatten):
        super().__init__()
        self.flatten = flatten
        self.first, self.second = nn.Conv2d(1, 16, 3), nn.Conv2d(16, 16, 3, padding=1, bias=False)
        self.norm, self.drop, self.out = nn.BatchNorm2d(16), nn.Dropout(0.2), nn.Linear(16 * 20, 10)

    def forward(self, x):
        hidden = self.first(x).tanh()
        return self.out(self.flatten(hidden + self.norm(self.second(self.drop(hidden))).tanh()))


@pytest.mark.parametrize(
    ("flatten", "takes_channels_last"),
    [
        (lambda x: x.flatten(1), True),
        (lambda x: x.view(len(x), -1), False),
        (lambda x: x.as_strided((len(x), 320), (320, 1)), False),
        (lambda x: (x + torch.randn_like(x)).flatten(1), True),
        (lambda x: functional.dropout(x.permute(0, 2, 3, 1)).flatten(1), False),
        (lambda x: x.view(len(x), -1) if len(x) > 8 else x.flatten(1), True),
    ],
    ids=[
        "flatten",
        "view",
        "strides",
        "noise",
        "dropout in the order of the memory",
        "a view that the trial misses",
    ],
)
def test_channels_go_last_only_where_that_changes_nothing(flatten, takes_channels_last):
    model = Built(lambda: Convolved(flatten))
    one, many = (
        make_federation(model, (1, 7, 6), [20] * 3, threads, learning_rate=0.01) for threads in (1, 3)
    )
    expected, _ = device_by_device(many, model, 0)

    assert model.examine(many.dataset).takes_channels_last == takes_channels_last
    assert outcome(one) == outcome(many)
    torch.testing.assert_close(train_from_start(many).updates, expected, rtol=1e-4, atol=1e-6)


def test_a_loss_that_reads_the_models_features_from_a_global_keeps_it_on_one_thread():
    def model():
        network = nn.Sequential(nn.Linear(6, 5), nn.Dropout(), nn.Linear(5, 3))
        network[0].register_forward_hook(lambda _layer, _inputs, outputs: FEATURES.update(last=outputs))
        return network

    def distilling(outputs, targets):
        return functional.cross_entropy(outputs, targets, reduction="none") + FEATURES["last"].mean()

    def needs_one_thread(changes):
        [point] = expand(CLASSES, {"model": model} | changes, "", Path())
        return set_up(point.experiment, point.experiment.data.load()).facts.needs_one_thread

    assert needs_one_thread({"training.loss": distilling}) and not needs_one_thread({})


def test_an_augmentation_draws_from_the_global_generator_and_leaves_dropout_on_all_cores():
    def jitter(inputs):
        return inputs + torch.rand(1)

    model = Built(lambda: Drawing(nn.Dropout()))
    one, many = (make_federation(model, (5, 8), [20] * 6, threads, augment=jitter) for threads in (1, 3))

    assert outcome(one) == outcome(many)
    THREADS.clear()
    train_from_start(many)
    assert threading.current_thread() not in THREADS


def test_no_piece_is_still_at_work_when_another_has_raised():
    begun, ended = threading.Event(), []

    def piece(number):
        if number == 0:
            begun.wait()
            raise KeyError
        begun.set()
        time.sleep(0.05)
        ended.append(number)

    with pytest.raises(KeyError):
        map_threads(piece, [0, 1], threads=2)

    assert ended == [1]
