import numpy as np
import pytest
import torch
from plain_sgd import (
    Dropping,
    Untried,
    assert_trains_as_torch,
    device_by_device,
    make_federation,
    plain_network,
    train_from_start,
)
from torch import nn

from airfed.algorithms.settings import Training
from airfed.core.streams import Streams
from airfed.core.threads import map_threads
from airfed.kernels.devices import read
from airfed.models import grouped, steps
from airfed.models.catalogue import CifarCnn, LeNet

NETWORKS = [(LeNet(), (1, 28, 28), 44_426), (CifarCnn(), (3, 32, 32), 541_094)]


@pytest.fixture(params=[(torch.float64, 1e-12), (torch.float32, 1e-2)], ids=["float64", "float32"])
def rounding(request):
    """The relative error allowed. In float32, rounding now and then flips a ReLU or a pooling tie."""
    torch.set_default_dtype(request.param[0])
    yield request.param[1]
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(("model", "shape", "count"), NETWORKS)
@pytest.mark.parametrize(
    ("sizes", "batch_size"),
    [([20, 20, 20], 8), ([40, 9, 33], 19), ([30, 1, 5, 8, 11], 8), ([9, 2, 6], "full"), ([12], 8)],
)
def test_the_papers_networks_equal_a_loop_of_torch_sgd(model, shape, count, sizes, batch_size, rounding):
    federation = make_federation(model, shape, sizes, batch_size=batch_size)

    updates, loss, *_ = train_from_start(federation, 7)

    expected, expected_loss = device_by_device(federation, model, 7)
    assert updates.shape == (len(sizes), count)
    assert expected.abs().amax(dim=1).min() > 1e-2
    assert ((updates - expected).norm(dim=1) / expected.norm(dim=1)).max() < rounding
    assert float(loss) == pytest.approx(expected_loss, rel=1e-5)
    np.testing.assert_allclose(federation.weights(np.arange(len(sizes))), np.divide(sizes, sum(sizes)))


@pytest.mark.parametrize("backend", ["", "torch"])
def test_a_large_batch_and_a_long_round_give_the_same_update_in_parts(monkeypatch, rounding, backend):
    monkeypatch.setenv("AIRFED_BACKEND", backend)
    monkeypatch.setattr(grouped, "PASS_ACTIVATIONS", 100_000)
    monkeypatch.setattr(grouped, "LEG_STEPS", 2)
    federation = make_federation(LeNet(), (1, 28, 28), [141, 6], batch_size="full", momentum=0.5)

    updates = train_from_start(federation).updates

    expected, _ = device_by_device(federation, LeNet(), 0)
    assert federation.trainer.name == ("grouped" if backend else "fused")
    assert (updates - expected).norm() / expected.norm() < rounding


@pytest.mark.parametrize(("model", "shape", "_"), NETWORKS)
def test_evaluation_equals_the_plain_network(model, shape, _):
    federation = make_federation(model, shape, [700])
    test = federation.dataset.test
    outputs = plain_network(federation, model)(torch.from_numpy(test.inputs)).detach()

    scores = read(federation.scores(federation.initial_params))

    assert scores["test_accuracy"] == pytest.approx(np.mean(outputs.argmax(1).numpy() == test.targets))
    loss = torch.nn.functional.cross_entropy(outputs, torch.from_numpy(test.targets))
    assert scores["test_loss"] == pytest.approx(loss.item(), rel=1e-5)


def test_batches_come_from_the_devices_own_data_without_repeats():
    share = np.arange(100, 140)

    batches = Training(batch_size=16).batches(share, Streams(0), device=0)

    assert np.shape(batches) == (5, 16)
    assert all(len(set(batch)) == 16 and set(batch) <= set(share) for batch in batches)
    assert len({tuple(batch) for batch in batches}) == 5


def test_training_leaves_pytorchs_generator_and_threads_as_they_were():
    state, threads = torch.get_rng_state(), torch.get_num_threads()

    federation = make_federation(LeNet(), (1, 28, 28), [4, 4])
    train_from_start(federation)

    assert torch.equal(state, torch.get_rng_state())
    assert threads == torch.get_num_threads()


@pytest.mark.parametrize("last", [nn.ReLU, nn.Tanh])
@pytest.mark.parametrize("seed", range(16))
def test_a_stack_of_any_sizes_equals_torch_sgd(seed, last):
    """The kernels check no index, and have tiles and tails for every size."""
    sizes = np.random.default_rng(seed).integers(1, [12, 20, 40, 6, 6, 90, 150]).tolist()
    channels, middle, filters, tall, wide, batch, hidden = sizes
    shape = channels, 13 + seed, 15
    torch.manual_seed(seed)
    body = nn.Sequential(
        *(nn.Conv2d(channels, middle, 1 + seed % 4, padding=seed % 2), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Conv2d(middle, filters, (tall, wide), padding=seed % 3, bias=seed % 5 > 0),
        *(nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
    )
    features = body(torch.zeros(1, *shape)).numel()
    model = Untried(body, nn.Linear(features, hidden, bias=seed % 7 > 0), last(), nn.Linear(hidden, 10))

    trainer = assert_trains_as_torch(model, shape, [batch + 3, 5], batch_size=batch)

    assert trainer == ("fused" if last is nn.ReLU else "grouped")


@pytest.mark.parametrize("seed", range(16))
def test_unpooled_convolutions_of_any_sizes_equal_torch_sgd(seed):
    generator = np.random.default_rng(seed)
    channels, first, second, third, batch = generator.integers(1, [4, 20, 30, 12, 90]).tolist()
    side = 1 + seed % 5
    shape = channels, 9 + seed, 14 - seed % 4
    torch.manual_seed(seed)
    body = nn.Sequential(
        *(nn.Conv2d(channels, first, 3, padding=seed % 2), nn.ReLU()),
        *(nn.Conv2d(first, second, 2), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Conv2d(second, third, side, padding=int(generator.integers(side // 2, side)), bias=seed % 3 > 0),
        *(nn.ReLU() if seed % 2 else nn.Identity(), nn.Conv2d(third, 3, 1), nn.Flatten()),
    )
    model = Untried(body, nn.Linear(body(torch.zeros(1, *shape)).numel(), 10))

    assert assert_trains_as_torch(model, shape, [batch + 3, 5], batch_size=batch) == "fused"


@pytest.mark.parametrize("seed", range(8))
def test_minimal_filtering_of_any_sizes_equals_torch_sgd(seed):
    first, second, third, fourth = np.random.default_rng(seed).integers(12, 35, 4).tolist()
    shape = first, 14 + seed, 15 - seed % 2
    torch.manual_seed(seed)
    body = nn.Sequential(
        *(nn.Conv2d(first, second, 3, padding=seed % 3), nn.ReLU()),
        *(nn.Conv2d(second, third, 3, padding=seed // 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(third, fourth, 3, padding=1 + seed % 2, bias=seed > 1), nn.Flatten()),
    )
    model = Untried(body, nn.Linear(body(torch.zeros(1, *shape)).numel(), 10))

    assert assert_trains_as_torch(model, shape, [21, 5], batch_size=19) == "fused"
    plan = make_federation(model, shape, [1]).trainer._plan
    assert all(layer.is_minimal for layer in plan[:-1])


@pytest.mark.parametrize("model", [LeNet(), Untried(Dropping())], ids=["lenet", "dropout"])
@pytest.mark.parametrize("backend", ["", "torch"])
def test_a_fused_round_has_a_piece_for_each_device_and_the_same_bits_on_any_threads(
    model, backend, monkeypatch
):
    monkeypatch.setenv("AIRFED_BACKEND", backend)
    pieces = []

    def counting(function, items, threads):
        pieces.append(len(items))
        return map_threads(function, items, threads)

    def outcome(threads):
        federation = make_federation(model, (1, 28, 28), [70] * 20, threads, local_steps=1)
        pieces.clear()
        updates, loss, *_ = train_from_start(federation)
        return updates.numpy().tobytes(), float(loss), read(federation.scores(federation.initial_params))

    monkeypatch.setattr(steps, "map_threads", counting)

    assert outcome(1) == outcome(2) == outcome(16)
    assert pieces[0] == 20 or (backend and pieces[0] > 2)


def test_an_epoch_uses_each_sample_once():
    batches = Training(batch_size=4, local_epochs=2).batches(np.arange(10, 20), Streams(0), device=0)

    assert [len(batch) for batch in batches] == [4, 4, 2] * 2
    assert sorted(np.concatenate(batches[:3])) == sorted(np.concatenate(batches[3:])) == list(range(10, 20))
