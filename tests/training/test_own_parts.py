"""Optimisers, losses, schedules and augmentation: equal to plain PyTorch, or refused before the run."""

import copy
import functools
from pathlib import Path

import numpy as np
import pytest
import torch
from plain_sgd import Given, make_federation, plain_network, train_from_start
from support import CLASSES, SMALL, invented, numbers, run_classes
from torch import nn, optim
from torch.nn import functional
from torch.nn.utils import parameters_to_vector

import airfed
from airfed.core.streams import seeded
from airfed.training.augmentation import CropFlip

SHAPE = (1, 8, 8)
NLL = nn.NLLLoss(reduction="none")
MODELS = {
    "fused": (
        nn.Conv2d(1, 3, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(27, 10),
    ),
    "smooth": (nn.Flatten(), nn.Linear(64, 7), nn.Tanh(), nn.Linear(7, 10)),
    "normalised": (nn.Flatten(), nn.Linear(64, 7), nn.LayerNorm(7), nn.Linear(7, 10)),
}


@pytest.fixture
def in_float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def focal(outputs, targets, gamma=2.0):
    losses = functional.cross_entropy(outputs, targets, reduction="none")
    return (1 - torch.exp(-losses)) ** gamma * losses


def lbfgs(parameters, learning_rate):
    return optim.LBFGS(parameters, learning_rate, max_iter=3, line_search_fn="strong_wolfe")


def plain_updates(federation, model, make_optimiser, loss=None, augment=lambda inputs, generator: inputs):
    train, settings, start = federation.dataset.train, federation.training, federation.initial_params
    loss = loss or functools.partial(functional.cross_entropy, reduction="none")
    initial, updates = plain_network(federation, model), []
    for device, share in enumerate(federation.shares):
        network = copy.deepcopy(initial)
        optimiser = make_optimiser(list(network.parameters()))
        streams = federation.streams.at("batches", 0, device)
        generator = streams.generator("augment")

        def closure(inputs, targets, network=network):
            network.zero_grad()
            moved = parameters_to_vector(network.parameters()) - start
            total = loss(network(inputs), targets).mean() + settings.proximal / 2 * moved.square().sum()
            total.backward()
            return total.detach()

        with seeded(int(streams.generator("model").integers(2**63))):
            for batch in settings.batches(share, streams, device):
                inputs = augment(torch.from_numpy(train.inputs[batch]), generator)
                optimiser.step(functools.partial(closure, inputs, torch.from_numpy(train.targets[batch])))
        updates.append(parameters_to_vector(network.parameters()).detach() - start)
    return torch.stack(updates)


@pytest.mark.usefixtures("in_float64")
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("training", "expected"),
    [
        ({"optimiser": "adam"}, optim.Adam),
        ({"optimiser": "adamw"}, optim.AdamW),
        ({"optimiser": "adamw", "weight_decay": 0.0}, functools.partial(optim.AdamW, weight_decay=0)),
        (
            {
                "optimiser": {"kind": "adam", "beta_1": 0.5, "epsilon": 0.1},
                "weight_decay": 0.1,
                "proximal": 3.0,
            },
            functools.partial(optim.Adam, betas=(0.5, 0.999), eps=0.1, weight_decay=0.1),
        ),
        (
            {"optimiser": {"kind": "torch.optim:RMSprop", "momentum": 0.5}, "learning_rate": 0.01},
            functools.partial(optim.RMSprop, momentum=0.5),
        ),
        ({"optimiser": lbfgs, "proximal": 2.0}, functools.partial(lbfgs, learning_rate=0.1)),
    ],
    ids=["adam", "adamw", "adamw without decay", "adam with settings", "a class", "with a closure"],
)
def test_each_optimiser_equals_torch_optim(model, training, expected):
    given = Given(*MODELS[model])
    federation = make_federation(given, SHAPE, [9, 70, 4], batch_size=66, **training)

    torch.testing.assert_close(
        train_from_start(federation).updates, plain_updates(federation, given, expected)
    )
    is_built_in = "adam" in str(federation.training.optimiser.kind)
    assert federation.trainer.name == ("fused" if is_built_in and model == "fused" else "one-by-one")


@pytest.mark.usefixtures("in_float64")
def test_the_users_loss_is_trained_and_tested_with():
    given = Given(*MODELS["fused"])
    federation = make_federation(given, SHAPE, [9, 20], loss={"kind": focal, "gamma": 1.0})
    loss = functools.partial(focal, gamma=1.0)
    test = federation.dataset.test

    expected = plain_updates(federation, given, functools.partial(optim.SGD, lr=0.1), loss)
    outputs = plain_network(federation, given).eval()(torch.tensor(test.inputs))

    torch.testing.assert_close(train_from_start(federation).updates, expected)
    found = federation.scores(federation.initial_params)["test_loss"]
    torch.testing.assert_close(found, loss(outputs, torch.tensor(test.targets)).mean().detach())


def test_a_regressions_loss_gets_outputs_in_the_shape_of_its_targets():
    data = {"kind": "arrays", "train": (np.ones((5, 1)), np.array([0, 0.5, 1, 8, 9])), "devices": 1}
    training = {
        "loss": {"kind": "torch.nn:L1Loss", "reduction": "none"},
        "learning_rate": 0.01,
        "local_steps": 400,
    }

    [run] = airfed.run(SMALL | {"data": data, "link": "ideal", "training": training}, {"rounds": 1}).runs

    # The median, and not the mean. Least squares would know an optimum that is not this loss's.
    assert sum(map(np.sum, run.weights().values())) == pytest.approx(1, abs=0.01)
    assert list(run.final) == ["loss"] and run.final["loss"] == pytest.approx(16.5 / 5, abs=0.01)


def test_losses_of_different_kinds_are_not_ranked_but_their_accuracies_are():
    results = run_classes(
        {"cases": {"usual": {}, "focal": {"training.loss": focal}}, "sweep": {"seed": [0, 1]}}
    )

    assert results.compare(metric="test_loss")["not_compared"].tolist() == ["the loss"]
    assert results.compare()["not_compared"].tolist() == [None]


def test_a_loss_that_falls_without_end_has_diverged():
    def model():
        return nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 3))

    def negative_margin(outputs, targets):
        return functional.nll_loss(outputs, targets, reduction="none") + outputs.mean(dim=1)

    training = {"loss": negative_margin, "local_steps": 20}

    assert run_classes({"training": training, "model": model, "link": "ideal"}).runs[0].status == "diverged"


def test_nll_loss_on_log_probabilities_is_the_cross_entropy():
    def model(normalise):
        return nn.Sequential(nn.Linear(6, 3), nn.LogSoftmax(1) if normalise else nn.Identity())

    usual = {"model": {"kind": model, "normalise": False}, "link": "ideal"}
    ported = usual | {"model": {"kind": model, "normalise": True}, "training.loss": NLL}

    assert run_classes(ported).runs[0].final == pytest.approx(run_classes(usual).runs[0].final, rel=1e-5)


def test_a_negative_loss_keeps_its_interval_and_its_axis():
    results = invented({"a": [-1.0, -1.2, -1.1]}, "test_loss")

    [row] = results.table().to_dict("records")

    assert row["low"] < row["test_loss"] < row["high"] < 0
    assert results.plot("test_loss").axes[0].get_yscale() == "linear"


def test_a_schedule_of_ones_own_is_plain_descent_and_knows_the_rounds():
    inputs = np.random.default_rng(0).normal(size=(40, 3))
    targets = inputs @ [1.0, 2.5, 3.0]
    training = {"schedule": lambda index, rounds: index / rounds, "batch_size": "full", "local_steps": 1}
    data = {"kind": "arrays", "train": (inputs, targets), "devices": 4}
    experiment = {
        "data": data,
        "model": {"kind": "linear", "intercept": False},
        "link": "ideal",
        "training": training,
    }

    for rounds in (2, 5):
        [run] = airfed.run(experiment, {"rounds": rounds}, out="out").runs
        expected = np.zeros(3)
        for index in range(rounds):
            expected -= 0.1 * index / rounds * 2 * inputs.T @ (inputs @ expected - targets) / 40
        np.testing.assert_allclose(run.weights()["1.weight"][0], expected)


def test_crop_flip_gives_each_window_of_the_padded_image_and_its_mirror():
    image = torch.arange(1.0, 61).view(2, 5, 6)
    padded = functional.pad(image, [1] * 4)
    windows = [padded[:, top : top + 5, left : left + 6] for top in range(3) for left in range(3)]

    def seen(**settings):
        batch = CropFlip(padding=1, **settings)(image.expand(600, -1, -1, -1), np.random.default_rng(0))
        return {one.numpy().tobytes() for one in batch}

    plain = {window.numpy().tobytes() for window in windows}
    assert seen(flip=False) == plain
    assert seen() == plain | {window.flip(-1).numpy().tobytes() for window in windows}


def jitter(inputs):
    return inputs + torch.randn_like(inputs) * np.random.rand()


def seeded_jitter(inputs, generator):
    with seeded(int(generator.integers(2**63))):
        return jitter(inputs)


@pytest.mark.usefixtures("in_float64")
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("augment", "plain"), [("crop-flip", CropFlip()), (jitter, seeded_jitter)])
def test_each_batch_is_augmented_anew_and_the_data_stay(model, augment, plain):
    given = Given(*MODELS[model])
    federation = make_federation(given, SHAPE, [9, 12, 5], augment=augment, batch_size="full")
    before = federation.dataset.train.inputs.copy()

    found = train_from_start(federation).updates

    expected = plain_updates(federation, given, functools.partial(optim.SGD, lr=0.1), augment=plain)
    torch.testing.assert_close(found, expected)
    assert (federation.dataset.train.inputs == before).all()


class Langevin(optim.SGD):
    def step(self):
        super().step()
        for weight in self.param_groups[0]["params"]:
            weight.data = weight.data + 1e-3 * torch.randn_like(weight)


def test_parts_that_draw_give_the_same_bits_on_any_number_of_threads():
    def noisy(outputs, targets):
        return focal(outputs + torch.randn_like(outputs), targets)

    training = {
        "optimiser": Langevin,
        "learning_rate": 0.1,
        "augment": jitter,
        "loss": noisy,
        "local_steps": 2,
    }
    changes = {"training": training, "data.device_test_share": 0.2, "metrics": ["device_loss"]}

    [one], [two] = (run_classes(changes, f"out-{threads}", threads=threads).runs for threads in (1, 2))

    assert one.status == "completed" and numbers(one) == numbers(two)


def test_a_longer_run_continues_with_adam_and_augmentation():
    changes = {"training": {"optimiser": "adam", "augment": jitter}}
    run_classes(changes | {"rounds": 2})

    assert numbers(run_classes(changes).runs[0]) == numbers(run_classes(changes, "fresh").runs[0])


def test_a_class_with_a_default_rate_of_its_own_is_not_given_ours():
    experiment = CLASSES | {"training": {"optimiser": "torch.optim:Adam"}}

    with pytest.raises(airfed.InputError, match=r"learning_rate must be given.* is 0\.001"):
        airfed.run(experiment)
    assert airfed.run(experiment, {"training.learning_rate": 0.1}).runs[0].status == "completed"


def unseeded():
    return np.random.default_rng().random()


@pytest.mark.parametrize(
    ("training", "cause"),
    [
        ({"loss": functional.cross_entropy}, r'one loss for each sample.*shape \(\).*reduction="none"'),
        ({"loss": nn.CrossEntropyLoss()}, "one loss for each sample"),
        ({"loss": lambda outputs, targets: outputs}, r"shape \(5, 3\)"),
        ({"loss": lambda outputs, targets: focal(outputs, targets).detach()}, "has no gradient"),
        ({"loss": lambda outputs, targets: -outputs[:, 0].log()}, "not finite"),
        ({"loss": lambda outputs: outputs}, r"(?s)training.loss cannot work.*takes 1 positional"),
        ({"loss": lambda a, b, c: a}, r"must be a function \(outputs, targets\)"),
        ({"loss": {"kind": focal, "gama": 1}}, 'Did you mean "gamma"'),
        (
            {"loss": nn.CrossEntropyLoss(torch.ones(7), reduction="none")},
            "(?s)training.loss cannot work.*weight",
        ),
        ({"loss": NLL}, "falls without end"),
        ({"loss": lambda outputs, targets: focal(outputs, targets) * unseeded()}, "same result again"),
        ({"augment": lambda inputs: inputs * unseeded()}, "same result again"),
        ({"loss": nn.Bilinear(3, 1, 1)}, "training.loss"),
        ({"loss": lambda y_true, y_pred: y_true - y_pred}, "takes `y_true` first"),
        ({"optimiser": {"kind": optim.Adam, "lr": 0.1}}, "training.learning_rate"),
        ({"optimiser": lambda parameters, rate: optim.Adam(parameters)}, "ignores its second argument"),
        ({"optimiser": "adma"}, 'Did you mean "adam"'),
        ({"optimiser": "adam", "momentum": 0.9}, 'momentum has no effect on the optimiser "adam"'),
        ({"optimiser": optim.Adam, "weight_decay": 0.1}, "weight_decay has no effect"),
        ({"optimiser": lambda parameters, rate: None}, "must return a torch optimiser, not a NoneType"),
        ({"optimiser": optim.SparseAdam}, "(?s)training.optimiser cannot work.*dense gradients"),
        ({"optimiser": lambda parameters, rate: optim.SGD([torch.ones(1)], rate)}, "moves no parameter"),
        ({"optimiser": optim.SGD([torch.ones(1)], 0.1)}, r"must be a function \(parameters, learning_rate\)"),
        ({"schedule": lambda index, rounds: 1 - index}, "-1 at the index 2"),
        ({"schedule": lambda index, rounds: None}, "None at the index 0"),
        ({"schedule": lambda index, rounds: 0}, "0 in every round"),
        ({"schedule": lambda index, rounds: np.random.rand()}, "same factors again"),
        ({"schedule": lambda index, rounds: 1 / index}, "(?s)training.schedule cannot work.*ZeroDivision"),
        ({"augment": "crop-flip"}, r"takes images .* the shape \(6,\)"),
        ({"augment": lambda inputs: inputs[:, :3]}, r"shape \(5, 6\), but returns the shape \(5, 3\)"),
        ({"augment": lambda inputs: inputs / 0}, "not finite"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(training, cause):
    with pytest.raises(airfed.InputError, match=cause):
        airfed.run(CLASSES, {"training": training}, out="out")

    assert not list(Path().glob("out/runs/*/"))
