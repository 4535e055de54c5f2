"""A model trains as it would under `torch.optim.SGD` in plain PyTorch, or it is refused before its run."""

import copy
import random
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from support import numbers
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

import airfed
from airfed import InputError
from airfed.engine import driver
from airfed.models import one_by_one, steps, trial

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 4))
CODES = RNG.integers(7, size=(30, 4))
Y = np.arange(30) % 3
SHARES = [np.arange(10), np.arange(10, 30)]
ROUNDS, STEPS, SGD = 2, 2, {"momentum": 0.9, "weight_decay": 0.1}


def runs(model, inputs=X, changes=None, out="out", threads=1, workers=1):
    experiment = {
        "rounds": ROUNDS,
        "data": {
            "kind": "arrays",
            "train": (inputs, Y),
            "test": (inputs, Y),
            "devices": 2,
            "partition": lambda labels, devices, generator: SHARES,
        },
        "model": {"kind": model},
        "training": {"local_steps": STEPS, "batch_size": "full", "learning_rate": 0.2, **SGD},
        "link": "ideal",
    }
    return airfed.run(experiment, changes, out=out, threads=threads, workers=workers, progress=False).runs


def plain_fedavg(build, inputs):
    """Return the last state and its loss. Each device gets a new network in each round."""
    inputs, labels = torch.tensor(inputs), torch.tensor(Y)

    def loaded():
        network = build().train()
        network.load_state_dict(state)
        return network

    state = build().state_dict()
    for _ in range(ROUNDS):
        mean = dict.fromkeys(state, 0)
        for share in SHARES:
            network = loaded()
            optimiser = torch.optim.SGD(network.parameters(), 0.2, **SGD)
            for _ in range(STEPS):
                optimiser.zero_grad()
                F.cross_entropy(network(inputs[share]), labels[share]).backward()
                optimiser.step()
            for name, value in network.state_dict().items():
                mean[name] = mean[name] + value.double() * len(share) / len(Y)
        state = {
            name: value if state[name].is_floating_point() else value.round() for name, value in mean.items()
        }
    return state, F.cross_entropy(loaded().eval()(inputs), labels).item()


def assert_equals_plain_fedavg(make, inputs=X, tolerance=1e-9):
    def build():
        torch.manual_seed(1)
        return make()

    [run] = runs(build, inputs, threads=2)

    assert run.status == "completed", run.error
    state, loss = plain_fedavg(build, inputs)
    for name, expected in state.items():
        np.testing.assert_allclose(run.weights()[name], expected, atol=tolerance, rtol=0, err_msg=name)
    assert run.final["test_loss"] == pytest.approx(loss, abs=tolerance)
    return run


class Net(nn.Module):
    """Two layers, a `forward` that is given, and any further parts. Those that are tensors are buffers."""

    def __init__(self, body=lambda m, x: m.usual(x), **parts):
        super().__init__()
        self.first, self.last, self.body = nn.Linear(4, 4), nn.Linear(4, 3), body
        for name, part in parts.items():
            if type(part) is torch.Tensor:
                self.register_buffer(name, part, persistent=not name.startswith("unsaved"))
            else:
                setattr(self, name, part)
        self.double()

    def forward(self, x):
        return self.body(self, x)

    def usual(self, x):
        return self.last(self.first(x).tanh())


def changed(change):
    """Return what builds a network on which `change` was called."""

    def make():
        network = Net()
        change(network)
        return network

    return make


def frozen(values):
    return nn.Parameter(values, requires_grad=False)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class FreezesInTrain(Net):
    def train(self, mode=True):
        self.first.requires_grad_(not mode)
        return super().train(mode)


class Folding(Net):
    """As LoRA does, it folds a trained part into a frozen weight for evaluation."""

    def __init__(self):
        super().__init__(extra=nn.Parameter(torch.zeros(4, 4)))
        self.first.weight.requires_grad_(False)

    def train(self, mode=True):
        if mode != self.training:
            self.first.weight.data += -self.extra.data if mode else self.extra.data
        return super().train(mode)

    def forward(self, x):
        return self.last(self.first(x) + self.training * F.linear(x, self.extra))


def max_norm(m, x):
    m.last.weight.data = m.last.weight.data.renorm(2, 0, 0.3)
    return m.usual(x)


def clipped(m, x):
    with torch.no_grad():
        m.first.weight.clamp_(-0.2, 0.2)
    return m.usual(x)


def centred(m, x):
    if m.training:
        m.centre.data.lerp_(x.mean(0), 0.5)
    return m.usual(x - m.centre)


def lowest_so_far(m, x):
    if m.training:
        m.lowest = torch.minimum(m.lowest, x.min())
    return m.usual(x - m.lowest.clamp(-9, 9))


def keeps_its_features(m, x):
    m.features = m.first(x)
    return m.last(m.features)


def caches_a_constant(m, x):
    if m.table is None:
        m.table = torch.arange(4)
    return m.usual(x + m.table)


def binary(m, x):
    hidden = m.first(x)
    return m.last(hidden + (hidden.sign() - hidden).detach())


def halve_gradient(weight):
    weight.grad /= 2


def as_views_of_one_vector(network):
    vector = nn.utils.parameters_to_vector(network.parameters())
    nn.utils.vector_to_parameters(vector.detach(), network.parameters())


TRAINED = {
    "gradient hook": changed(lambda m: m.first.weight.register_hook(lambda grad: grad.clamp(-0.01, 0.01))),
    "hook after accumulation": changed(
        lambda m: m.last.bias.register_post_accumulate_grad_hook(halve_gradient)
    ),
    "forward hook": changed(lambda m: m.first.register_forward_hook(lambda _, x, y: y + m.last.bias.sum())),
    "backward hook": changed(lambda m: m.last.register_full_backward_hook(lambda _, x, y: (2 * x[0],))),
    "own gradient": lambda: Net(lambda m, x: m.last(Reversed.apply(m.first(x)))),
    "checkpoint": lambda: Net(lambda m, x: checkpoint(m.last, m.first(x), use_reentrant=True)),
    "weight_norm": changed(lambda m: parametrizations.weight_norm(m.first)),
    "spectral_norm": changed(lambda m: parametrizations.spectral_norm(m.first)),
    "spectral_norm by a hook": changed(lambda m: nn.utils.spectral_norm(m.first)),
    "pruned": changed(lambda m: prune.l1_unstructured(m.first, "weight", 0.5)),
    "max-norm": lambda: Net(max_norm),
    "clipped": lambda: Net(clipped),
    "binary": lambda: Net(binary),
    "unused": lambda: Net(idle=nn.Linear(2, 2)),
    "frozen in train()": FreezesInTrain,
    "folded in eval()": Folding,
    "statistics in a frozen parameter": lambda: Net(centred, centre=frozen(torch.zeros(4))),
    "a buffer that begins infinite": lambda: Net(lowest_so_far, lowest=torch.tensor(torch.inf)),
    "keeps its features": lambda: Net(keeps_its_features),
    "caches a constant": lambda: Net(caches_a_constant, table=None),
    "recurrent": lambda: Net(
        lambda m, x: m.last(m.cell(x[..., None])[0][:, -1]), cell=nn.LSTM(1, 4, 1, True, True)
    ),
    "views of one vector": changed(as_views_of_one_vector),
    "log_softmax": lambda: Net(lambda m, x: m.usual(x).log_softmax(1)),
    "scores that begin between 0 and 1": lambda: Net(lambda m, x: m.usual(x) / 4 + 0.5),
}


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("name", TRAINED)
def test_a_model_trains_as_in_plain_pytorch(name):
    assert_equals_plain_fedavg(TRAINED[name])


def looked_up(m, codes):
    return m.usual(m.table(codes).mean(1))


WITH_INTEGERS = {
    "one_hot": lambda: Net(lambda m, codes: m.usual(F.one_hot(codes, 7)[..., :4].sum(1).double())),
    "indexing": lambda: Net(
        lambda m, codes: m.usual(m.rows[codes].sum(1)), rows=nn.Parameter(torch.randn(7, 4))
    ),
    "padding_idx": lambda: Net(looked_up, table=nn.Embedding(7, 4, padding_idx=0)),
    "max_norm": lambda: Net(looked_up, table=nn.Embedding(7, 4, max_norm=0.5)),
    "bits": lambda: Net(lambda m, codes: m.usual((codes & 1).double())),
}


@pytest.mark.parametrize("name", WITH_INTEGERS)
def test_a_model_that_needs_integers_gets_them(name):
    run = assert_equals_plain_fedavg(WITH_INTEGERS[name], CODES)

    assert run.dataset().train.inputs.dtype == np.int64


def test_integers_stay_exact_for_a_model_that_would_also_take_floats():
    def hashing():
        return Net(lambda m, ids: m.usual((ids % 7).float())).float()

    assert_equals_plain_fedavg(hashing, CODES + 2**40, tolerance=1e-5)


@pytest.mark.parametrize(
    "model", [Net, lambda: Net(lambda m, x: m.usual(x) + m.place.weight[0], place=nn.Embedding(1, 3))]
)
def test_integer_features_train_as_floats(model):
    whole, floats = (runs(model, inputs)[0] for inputs in (CODES, CODES.astype(float)))

    assert whole.status == "completed" and numbers(whole) == numbers(floats)


def in_low_precision(m, x):
    # Another thread's autocast would drop the rounded weights between their two uses, and change some bits.
    assert threading.current_thread() is threading.main_thread()
    with torch.autocast("cpu"):
        return m.usual(m.first(x)).float()


def test_autocast_rounds_the_present_weights_even_inside_the_callers_autocast():
    def make():
        torch.manual_seed(1)
        return Net(in_low_precision).float()

    inputs = X.astype("f4")
    alone = assert_equals_plain_fedavg(make, inputs, tolerance=1e-2)
    with torch.autocast("cpu"):
        [inside] = runs(make, inputs, out="inside")

    assert numbers(inside) == numbers(alone)


def counting(m, x):
    m.steps += 1
    return m.usual(x) * (1 if m.steps < 1_000 else 2)


def smoothing(m, x):
    if m.training:
        m.mean = 0.9 * m.mean + 0.1 * float(x.mean())
    return m.usual(x if m.training else x - m.mean)


def drifting(m, x):
    m.unsaved += 1
    return m.usual(x) / float(m.unsaved)


def with_last_batch(m, x):
    before, m.last_mean = m.last_mean, float(x.mean())
    return m.usual(x - before)


def unfreezing(m, x):
    m.first.requires_grad_(m.training)
    return m.usual(x)


def caches_for_evaluation(m, x):
    if not m.training and m.folded is None:
        m.folded = (m.last.weight @ m.first.weight).detach()
    return m.usual(x) if m.training else F.linear(x, m.folded)


def masks_once(m, x):
    if m.mask is None:
        m.mask = m.first.weight.abs() > 0.25
    return m.last(F.linear(x, m.first.weight * m.mask))


def with_real_weights_aside(m, x):
    """As BinaryNet does."""
    weight = m.first.weight
    if not hasattr(weight, "org"):
        weight.org = weight.data.clone()
    weight.data = weight.org.sign()
    return m.usual(x)


def ties_in_forward(m, x):
    m.second.weight.data = m.first.weight.data.t()
    return m.usual(m.second(x))


def tied(network):
    network.last.weight = nn.Parameter(network.first.weight[1:])


class Counter(nn.Module):
    steps = 0

    def forward(self, x):
        self.steps += 1
        return x


REFUSED = {
    "a generator that seldom acts": (
        lambda: Net(lambda m, x: m.usual(x * (m.rng.random() > 1e-6)), rng=random.Random(0)),
        'changes "rng"',
    ),
    "a late schedule": (lambda: Net(counting, steps=0), 'changes "steps"'),
    "a mean for evaluation": (lambda: Net(smoothing, mean=0.0), 'changes "mean"'),
    "a buffer that is not saved": (lambda: Net(drifting, unsaved=torch.zeros(())), 'changes "unsaved"'),
    "its own generator": (
        lambda: Net(lambda m, x: m.usual(x * m.rng.random()), rng=np.random.default_rng(0)),
        'changes "rng"',
    ),
    "an unseeded generator": (
        lambda: Net(lambda m, x: m.usual(x * np.random.default_rng().random())),
        r'"first\.weight" differs',
    ),
    "the last batch": (lambda: Net(with_last_batch, last_mean=0.0), 'changes "last_mean"'),
    "unfrozen in forward": (
        lambda: Net(unfreezing, first=nn.Linear(4, 4).requires_grad_(False)),
        r'"first\.weight" differs',
    ),
    "a stale cache": (lambda: Net(caches_for_evaluation, folded=None), "its test loss differs"),
    "a mask from the first weights": (lambda: Net(masks_once, mask=None), 'changes "mask"'),
    "state on a parameter": (lambda: Net(with_real_weights_aside), r'changes "first\.weight\.org"'),
    "tied by memory": (changed(tied), r'"first\.weight" and "last\.weight" in the same memory'),
    "tied in forward": (lambda: Net(ties_in_forward, second=nn.Linear(4, 4)), "same memory"),
    "built and tied": (changed(tied)(), "same memory"),
    "built with a hook": (TRAINED["hook after accumulation"](), "gradient hooks"),
    "built with a closure": (TRAINED["forward hook"](), "still uses the original"),
    "built and pruned": (TRAINED["pruned"](), "cannot be copied"),
    "softmax": (Net(lambda m, x: m.usual(x).softmax(1)), "probabilities"),
    "sigmoid": (Net(lambda m, x: m.usual(x).sigmoid().view(-1, 3).clone()), "probabilities"),
    "softmax to evaluate": (
        Net(lambda m, x: m.usual(x) if m.training else m.usual(x).softmax(1)),
        "probabilities in evaluation",
    ),
    "softmax to train": (
        Net(lambda m, x: m.usual(x).softmax(1) if m.training else m.usual(x)),
        "probabilities in training",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_model_that_would_train_in_another_way_is_refused_with_the_cause(name):
    model, cause = REFUSED[name]

    with pytest.raises(InputError, match=cause):
        runs(model)

    assert not Path("out").exists()


def test_a_shared_counter_that_acts_on_nothing_trains_and_is_left_as_it_was():
    counter = Counter()

    run = assert_equals_plain_fedavg(lambda: nn.Sequential(Counter(), nn.Linear(4, 3)).double())
    [shared] = runs(lambda: nn.Sequential(counter, nn.Linear(4, 3)), out="shared")

    assert 'changes "0.steps"' in run.trainer_reason
    assert shared.status == "completed" and counter.steps == 0


def test_a_record_of_activations_passes_from_no_device_to_the_next(monkeypatch):
    def recording(m, x):
        m.seen.append(m.norm(x))
        # Only the real rounds, with their larger batches, would see it grow.
        assert len(x) < 10 or len(m.seen) <= STEPS
        return m.usual(m.seen[-1])

    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("airfed.engine.segments.goes_on", lambda outcome: False)

    assert_equals_plain_fedavg(lambda: Net(recording, seen=[], norm=nn.BatchNorm1d(4)))


def test_the_trial_builds_no_optimiser(monkeypatch):
    # Building one loads PyTorch's compiler, which takes seconds.
    monkeypatch.setattr(torch.optim.Optimizer, "__init__", None)

    assert runs(Net)[0].status == "completed"


def test_a_frozen_parameter_that_changes_only_after_the_trial_fails_its_run():
    def late(m, x):
        m.steps += m.training
        m.centre.data += m.steps > 7
        return m.usual(x)

    [run] = runs(Net(late, steps=torch.tensor(0), centre=frozen(torch.zeros(4))), changes={"rounds": 5})

    assert 'frozen parameter "centre"' in run.error


def forgets_momentum(monkeypatch):
    directions = steps.LocalSgd.directions
    monkeypatch.setattr(
        steps.LocalSgd, "directions", lambda sgd, *given: directions(sgd._replace(momentum=0), *given)
    )


def keeps_old_buffers(monkeypatch):
    monkeypatch.setattr(one_by_one.OneByOne, "merge_buffers", lambda *_: None)


def adds_up_gradients(monkeypatch):
    monkeypatch.setattr(one_by_one, "_clear_gradients", lambda _: None)


@pytest.mark.parametrize(
    ("spoil", "tensor"),
    [(forgets_momentum, "0.weight"), (keeps_old_buffers, "1.running_mean"), (adds_up_gradients, "0.weight")],
)
def test_the_check_catches_a_trainer_that_is_wrong(spoil, tensor, monkeypatch):
    spoil(monkeypatch)

    with pytest.raises(InputError, match=f'"{tensor}" differs'):
        runs(nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)))


def test_a_sweep_tries_its_model_once(monkeypatch):
    tried, try_out = [], trial.try_out
    monkeypatch.setattr(trial, "try_out", lambda *given: tried.append(1) or try_out(*given))

    runs(Net, changes={"sweep": {"seed": [0, 1], "training.learning_rate": [0.1, 0.2]}})

    assert len(tried) == 1


def test_a_function_that_changes_its_settings_builds_the_same_network_each_time():
    def perceptron(widths):
        widths.insert(0, 4)
        return nn.Sequential(*map(nn.Linear, widths, widths[1:]))

    [run] = runs(perceptron, changes={"model.widths": [5, 3]})

    assert [weight.shape for weight in run.weights().values()] == [(5, 4), (5,), (3, 5), (3,)]


def test_a_model_may_need_a_whole_batch_to_train():
    def in_tens(m, x):
        return m.usual(x.view(-1, 10, 4).flatten(0, 1) if m.training else x)

    assert_equals_plain_fedavg(lambda: Net(in_tens))


@pytest.mark.parametrize(
    "draw", [lambda: np.random.normal(), lambda: random.random()], ids=["numpy", "python"]
)
def test_global_generators_draw_anew_for_each_device_and_round_on_any_threads(draw, monkeypatch):
    def noisy(m, x):
        if m.training:
            # Device 0 has ten samples.
            m.drawn[int(len(x) > 10), int(m.steps) // STEPS % ROUNDS] = draw() * len(Y) / len(x)
            m.steps += 1
        return m.usual(x)

    model = Net(noisy, drawn=torch.zeros(2, ROUNDS), steps=torch.tensor(0))
    [whole] = runs(model, threads=2)
    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)
    # Without its loop, each segment begins as on another worker.
    monkeypatch.setattr("airfed.engine.segments.goes_on", lambda outcome: False)

    [pieces] = runs(model, out="pieces")

    assert len(np.unique(whole.weights()["drawn"].round(9))) == 2 * ROUNDS
    assert numbers(pieces) == numbers(whole)


@pytest.mark.parametrize(
    "around",
    [
        lambda body: body,
        lambda body: nn.Sequential(body, nn.Linear(3, 3)),
        lambda body: nn.Sequential(nn.Embedding.from_pretrained(body[0].weight.data, False), nn.Flatten()),
    ],
    ids=["whole", "backbone", "memory"],
)
def test_what_a_function_gives_again_is_never_trained(around):
    body = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
    before = copy.deepcopy(body.state_dict())

    [alone] = runs(lambda: around(body), CODES % 3, {"seed": 1}, "alone")
    _, second = runs(lambda: around(body), CODES % 3, {"sweep.seed": [0, 1]}, threads=2)

    assert alone.status == "completed" and numbers(second) == numbers(alone)
    torch.testing.assert_close(body.state_dict(), before, rtol=0, atol=0)
