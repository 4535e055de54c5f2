"""Whichever trainer a model gets, it trains as in PyTorch, and the run says why it got that one."""

import gc
import random
import weakref

import numpy as np
import pytest
import torch
from plain_sgd import Built, Dropping, Given, assert_trains_as_torch, make_federation
from torch import nn
from torch.nn import functional as F

import airfed
from airfed.models import choice, layers, stack, tracing

IMAGE = (2, 8, 8)


class Written(nn.Module):
    """A class whose `forward` is given: a convolution to 3×6×6, and linear layers from 27 features."""

    def __init__(self, body):
        super().__init__()
        # Not in the order of their use.
        self.out, self.conv, self.fc = nn.Linear(12, 10), nn.Conv2d(2, 3, 3), nn.Linear(27, 12)
        self.body = body

    def forward(self, x):
        return self.body(self, x)

    def features(self, x):
        return F.max_pool2d(F.relu(self.conv(x)), 2).flatten(1)

    def head(self, x):
        return self.out(F.relu(self.fc(x)))

    def usual(self, x):
        return self.head(self.features(x))


class Doubling(nn.ReLU):
    def forward(self, x):
        return 2 * super().forward(x)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.relu()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def written(body):
    return Given(Written(body))


def head(features):
    return nn.Flatten(), nn.Linear(features, 10)


def pooled(m, x):
    return torch.max_pool2d(m.conv(x), (2, 2)).relu_()


def result_unused(m, x):
    x = m.features(x)
    x.tanh()
    return m.head(x)


class WithClosure(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(128, 10)
        self.drop = lambda x: F.dropout(x, 0.5, self.training)

    def forward(self, x):
        return self.out(self.drop(x.flatten(1)))


FUSED = {
    "made on the spot": written(lambda m, x: m.out(nn.ReLU()(m.fc(m.features(x))))),
    "looks at a weight": written(lambda m, x: m.usual(x if next(m.parameters()).device else None)),
    "class": written(Written.usual),
    "size": written(lambda m, x: m.head(pooled(m, x).view(x.size(0), -1))),
    "len": written(lambda m, x: m.head(pooled(m, x).contiguous().view(len(x), 27))),
    "shape": written(lambda m, x: m.head(torch.reshape(y := pooled(m, x), (-1, np.prod(y.shape[1:]))))),
    "branch on shape": written(lambda m, x: m.usual(x.unsqueeze(1) if x.dim() == 3 else x)),
    "log_softmax": written(lambda m, x: F.log_softmax(m.usual(x), dim=1)),
    "input dropout": written(lambda m, x: m.usual(F.dropout(x, 0.2, m.training))),
    "dropout before ReLU": written(
        lambda m, x: m.out(F.dropout(m.fc(m.features(x)), 0.3, m.training).relu())
    ),
    "dropped channels": Given(nn.Conv2d(2, 3, 3), nn.ReLU(), nn.Dropout2d(0.4), nn.MaxPool2d(2), *head(27)),
    "in place": Given(nn.Conv2d(2, 3, 3), nn.ReLU(True), nn.MaxPool2d([2, 2]), nn.Dropout(0), *head(27)),
    "same": Given(nn.Conv2d(2, 3, 3, padding="same", bias=False), nn.MaxPool2d(2), nn.ReLU(), *head(48)),
    "covering": Given(nn.Conv2d(2, 7, 8), nn.Dropout2d(), nn.Flatten(), nn.ReLU(), nn.Linear(7, 11)),
    "unpooled": Given(
        nn.Conv2d(2, 3, 3), nn.Dropout(), nn.ReLU(), nn.Conv2d(3, 10, 6, padding=1), nn.Flatten()
    ),
    "perceptron": Given(nn.Flatten(), nn.Linear(128, 17), nn.Identity(), nn.Linear(17, 11), nn.ReLU()),
}
GROUPED = {
    "stride": Given(nn.Conv2d(2, 3, 3, 2, 1, bias=False), nn.Tanh(), nn.AvgPool2d(2), *head(12)),
    "`relu`": Given(nn.ReLU(True), nn.Conv2d(2, 4, 8), nn.GELU(), nn.Conv2d(4, 5, 1, padding=1), *head(45)),
    "`max_pool2d`": Given(nn.MaxPool2d(2), nn.Conv2d(2, 3, 2, dilation=3), nn.Sigmoid(), *head(3)),
    "uses `max_pool2d`": Given(nn.Conv2d(2, 3, 3), nn.Dropout(), nn.MaxPool2d(2), nn.ReLU(), *head(27)),
    "unusual kernel": Given(nn.Conv2d(2, 3, (3, 1)), *head(144)),
    "padding": Given(nn.Conv2d(2, 3, 2, padding=2), *head(363)),
    "model uses `max_pool2d`": Given(
        nn.Conv2d(2, 3, 2), nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True), *head(48)
    ),
    "`adaptive_avg_pool2d`": Given(nn.AdaptiveAvgPool2d(3), nn.ELU(0.5), nn.SiLU(), *head(18)),
    "`leaky_relu`": written(lambda m, x: m.out(F.leaky_relu(m.fc(m.features(x)), 0.2))),
    "`softmax`": written(lambda m, x: m.head(m.features(x).softmax(-1))),
    "ends in dropout": Given(*head(128), nn.Dropout(0.1)),
}
ONE_BY_ONE = {
    "groups": Given(nn.Conv2d(2, 4, 3, groups=2), *head(144)),
    "`pad`": Given(nn.Conv2d(2, 1, 3, padding=1, padding_mode="circular"), *head(64)),
    "not flat": Given(nn.Linear(8, 2), *head(32)),
    "`mul`": Given(*head(128), Doubling()),
    "one chain": written(result_unused),
    "`add`": written(lambda m, x: m.head((y := m.features(x)) + y)),
    "`sum`": written(lambda m, x: m.usual(x) if x.sum() > 0 else m.usual(-x)),
    "size of the batch": written(lambda m, x: m.usual(x.tanh() if len(x) < 5 else x)),
    "across the samples": written(lambda m, x: m.usual(x).view(10, -1).log_softmax(1).view(-1, 10)),
    "other than a sample's": written(lambda m, x: m.usual(x).log_softmax(0)),
    "training and evaluation": written(lambda m, x: m.usual(x if m.training else x.tanh())),
    "random numbers": written(lambda m, x: m.usual(x.tanh() if m.training and random.random() < 0 else x)),
    "one of its own": written(lambda m, x: m.head(Reversed.apply(m.features(x)))),
    "tied": Given(*head(128), *[nn.Linear(10, 10)] * 2),
}
CASES = [
    pytest.param(model, trainer, None if trainer == "fused" else name, id=name)
    for trainer, models in {"fused": FUSED, "grouped": GROUPED, "one-by-one": ONE_BY_ONE}.items()
    for name, model in models.items()
]
ALL_OPTIONS = {"momentum": 0.9, "weight_decay": 0.1, "proximal": 0.5, "local_epochs": 2}


@pytest.mark.parametrize(("model", "trainer", "reason"), CASES)
@pytest.mark.parametrize("options", [{}, ALL_OPTIONS], ids=["plain", "all"])
def test_any_network_and_option_equals_torch_sgd(model, trainer, reason, options):
    assert assert_trains_as_torch(model, IMAGE, [41, 3, 19], reason, batch_size=13, **options) == trainer


@pytest.mark.parametrize("backend", ["", "torch"])
def test_dropout_drops_what_the_module_itself_would_in_any_batch(backend, monkeypatch):
    monkeypatch.setenv("AIRFED_BACKEND", backend)

    trainer = assert_trains_as_torch(Given(Dropping()), (1, 28, 28), [150, 20], batch_size=100)

    assert trainer == ("grouped" if backend else "fused")


def test_a_network_with_many_activations_is_kept_from_the_fused_kernels(monkeypatch):
    # The image, its flat form and the scores make 266.
    monkeypatch.setattr(choice, "_MOST_FUSED_ACTIVATIONS", 265)

    assert assert_trains_as_torch(Given(*head(128)), IMAGE, [9], "activations") == "grouped"


def test_a_closure_sees_the_mode_of_the_network_that_is_traced():
    federation = make_federation(Built(WithClosure), IMAGE, [4])

    assert [layer.rate for layer in federation.trainer.stack.dropouts] == [0.5]


def remembering(m, x):
    m.has_run = True
    return m.usual(x)


def frozen_in_forward(m, x):
    with torch.no_grad():
        x = m.features(x)
    return m.head(x)


def constrained(m, x):
    for weight in m.parameters():
        weight.data = weight.data.clamp(-50, 50)
    return m.usual(x)


def in_low_precision(m, x):
    with torch.autocast("cpu"):
        return m.usual(x)


def hooked():
    network = Written(Written.usual)
    network.fc.register_forward_hook(lambda *_: None)
    return Given(network)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (written(remembering), "changes a value of its own"),
        (written(lambda m, x: m.usual(x.tanh() if torch.rand(()) < 1e-9 else x)), "draws random numbers"),
        (written(lambda m, x: m.head(F.dropout(m.features(x)))), "dropout on in evaluation"),
        (written(constrained), "changes its parameters"),
        (written(in_low_precision), "autocast"),
        (written(lambda m, x: m.usual(x.to(x.dtype))), "`.dtype`"),
        (written(lambda m, x: m.fc(m.features(x))), "not at all"),
        (written(frozen_in_forward), "without a gradient"),
        (written(lambda m, x: m.usual(x if isinstance(x, torch.Tensor) else x.tanh())), "other numbers"),
        (Given(nn.BatchNorm2d(2), *head(128)), "buffers, in BatchNorm2d"),
        (Given(nn.Flatten(), nn.Linear(128, 9).requires_grad_(False), nn.Linear(9, 10)), "frozen"),
        (hooked(), "hooks"),
    ],
)
def test_what_a_trace_would_lose_keeps_a_model_as_it_is(model, reason):
    federation = make_federation(model, IMAGE, [4])

    assert federation.trainer.name == "one-by-one" and reason in federation.trainer_reason


def test_a_wrong_rewrite_is_caught_by_the_check_against_the_module(monkeypatch):
    monkeypatch.setattr(
        stack,
        "_commutes",
        lambda before, layer: layer == layers.HALVING and isinstance(before, layers.Activation),
    )
    model = Given(nn.Conv2d(2, 3, 3), nn.GELU(), nn.MaxPool2d(2), *head(27))

    assert assert_trains_as_torch(model, IMAGE, [9], "other numbers") == "one-by-one"


class ClassLeNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2, self.conv3 = nn.Conv2d(1, 6, 5), nn.Conv2d(6, 16, 5), nn.Conv2d(16, 120, 4)
        self.fc1, self.fc2 = nn.Linear(120, 84), nn.Linear(84, 10)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv1(x)), 2)
        x = F.max_pool2d(F.relu(self.conv2(x)), 2)
        return self.fc2(F.relu(self.fc1(torch.flatten(F.relu(self.conv3(x)), 1))))


def test_lenet_as_a_class_is_the_built_in_one_to_the_bit(tiny):
    built_in, own = (airfed.run(tiny, {"model": model}).runs[0] for model in ("lenet", ClassLeNet))

    assert (own.trainer, own.trainer_reason) == ("fused", None)
    assert own.final == built_in.final
    assert own.model().fc2.weight.detach().numpy().tobytes() == built_in.weights()["11.weight"].tobytes()


def test_the_command_and_the_report_say_what_kept_a_run_off_the_faster_trainer(tiny, cli, quick_report):
    (tiny.parent / "net.py").write_text(
        "from torch import nn\n"
        "def net():\n    return nn.Sequential(nn.BatchNorm2d(1), nn.Flatten(), nn.Linear(784, 10))\n"
    )
    reason = "The model has buffers, in BatchNorm2d."

    said = cli("run", tiny, "--set", "model=net:net").stderr

    assert f"Trainer: one-by-one, not the fastest. {reason}" in said
    assert airfed.load_results("results/tiny").runs[0].trainer_reason == reason
    assert reason in (tiny.parent / "results/tiny/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("look", [tracing.is_static, lambda network: tracing.trace(network, IMAGE, 4)])
def test_a_traced_network_is_freed_without_collecting_garbage(look):
    network = Written(Written.usual)
    weight = weakref.ref(network.fc.weight)

    gc.disable()
    try:
        assert look(network)
        del network
        assert weight() is None
    finally:
        gc.enable()
