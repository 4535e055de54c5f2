"""Every backend gives the CPU's numbers. Without a GPU, plain PyTorch runs on the CPU in its place."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from plain_sgd import Dropping, Given, make_federation
from support import ANALOG, Awkward, make_round, needs_gpu, numbers, radio_link, random_updates, run_small

import airfed
from airfed.algorithms.settings import Training
from airfed.core.streams import Streams
from airfed.engine import loop
from airfed.engine.jobs import prepare
from airfed.engine.setup import set_up
from airfed.experiments.experiment import Experiment
from airfed.extend import OverTheAir
from airfed.kernels import devices
from airfed.kernels.choice import HOST, backend_for
from airfed.links.base import Around
from airfed.links.state import State
from airfed.models.catalogue import LeNet
from airfed.networks.fleet import Fleet
from airfed.networks.star import Star
from airfed.papers import bundled
from airfed.radio.channels import CHANNELS
from airfed.radio.gains import Chunk
from airfed.radio.port_rules import PORT_RULES

HARSH = {
    "kind": "jakes",
    "ports": 4,
    "rician_factor": 1,
    "spectrum": {"kind": "exponential", "delay_spread": "9 us"},
}
MOVING = HARSH | {"kind": "waves", "doppler": "70 Hz"}
IMPERFECT = {"threshold": 0.3, "knowledge": 0.95, "path_loss": {"gains": ["0 dB", "-3 dB", "-6 dB"]}}
SOUNDED = {"knowledge": 1.0, "sounding": {"every": 3, "pilot_snr": "20 dB"}}


@pytest.fixture(
    params=[
        pytest.param(("cpu", "torch"), id="plain"),
        pytest.param(("cuda", "torch"), id="plain on a GPU", marks=needs_gpu),
        pytest.param(("cuda", ""), id="triton", marks=needs_gpu),
    ]
)
def other(request, monkeypatch):
    """Return a function that switches to another backend than the CPU's, and returns its device."""
    device, backend = request.param

    def switch():
        monkeypatch.setenv("AIRFED_BACKEND", backend)
        return torch.device(device)

    yield switch
    assert not backend_for(switch()).notes


@pytest.mark.parametrize("subcarriers", [64, 5])
@pytest.mark.parametrize(
    "channel",
    [
        {"kind": "reference-port", "ports": 7},
        {"kind": "block", "ports": 9},
        {"kind": "independent", "ports": 2},
        HARSH,
        MOVING,
    ],
)
def test_the_gains_are_the_cpus(other, channel, subcarriers):
    address = Streams(3).key(), range(70_000, 70_009), np.array([4, 0, 9_999]), subcarriers
    channel = CHANNELS.make(channel)

    found = channel.draw(Chunk(*address, backend=backend_for(other()))).as_complex()

    np.testing.assert_allclose(found.cpu(), channel.draw(Chunk(*address)).as_complex(), atol=3e-6)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(kind, {}) for kind in [*ANALOG, "non-coherent", "digital"]]
    + [("over-the-air", {"port_rule": rule}) for rule in PORT_RULES.classes]
    + [
        ("broadband", {"coherence": "round"}),
        ("over-the-air", {"port_rule": {"kind": "hybrid", "criterion": "variance"}}),
    ]
    + [
        ("cotaf", {"channel": MOVING, "phase_error": "9 deg", "timing_error": "1 us", "packing": "complex"}),
        ("broadband", {"channel": MOVING, "peak_limit": "0 dBm", "senders": "expected", **SOUNDED}),
        ("digital", {"coherence": "round", **SOUNDED}),
    ],
)
def test_a_link_delivers_what_it_does_on_the_cpu(other, kind, settings):
    link = radio_link(kind, **{"channel": HARSH} | IMPERFECT | settings)
    updates, weights = random_updates(3, 1_003)
    expected = link.aggregate(updates, weights, make_round(3))
    device = other()

    found = link.aggregate(updates.to(device), weights.to(device), make_round(3))

    assert found.update.device.type == device.type
    torch.testing.assert_close(found.update.cpu(), expected.update, rtol=1e-4, atol=1e-6)
    assert found.metrics == pytest.approx(expected.metrics, rel=1e-4)
    assert list(map(type, found.metrics.values())) == list(map(type, expected.metrics.values()))
    assert (found.notes, found.arrived.tolist()) == (expected.notes, expected.arrived.tolist())


class Mine(OverTheAir):
    def aggregate(self, updates, weights, round_):
        delivery = super().aggregate(updates, weights, round_)
        assert type(delivery.metrics["snr_db"]) is float
        return delivery


class First:
    def choose(self, candidates):
        assert type(candidates.cost) is np.ndarray and type(candidates.budget.peak) is float
        return np.zeros(candidates.cost.shape[:2], int)


@pytest.mark.parametrize(
    "changes",
    [{}, {"model": Dropping}, {"link.kind": "digital"}, {"link.kind": Mine, "link.port_rule": First}],
    ids=["lenet", "dropout", "digital", "plug-ins"],
)
def test_whole_rounds_equal_the_cpus_within_rounding(other, tiny, changes):
    expected = airfed.run(tiny, changes | {"rounds": 3}, out="cpu").runs[0]

    found = airfed.run(tiny, changes | {"rounds": 3}, out="other", device=other().type).runs[0]

    assert found.status == "completed", found.error
    assert (expected.trainer, expected.versions["backend"]) == ("fused", "numba")
    assert found.trainer == "grouped" and found.versions["backend"] in ("torch", "triton")
    for row, wanted in zip(numbers(found)[1], numbers(expected)[1], strict=True):
        assert row == pytest.approx(wanted, rel=1e-3)
    for name, weight in expected.weights().items():
        assert np.linalg.norm(found.weights()[name] - weight) < 1e-3 * np.linalg.norm(weight)


def swarm_link():
    return prepare(bundled.points("swarm", {})[0]).plan.link


@pytest.mark.parametrize(
    ("model", "link"),
    [
        (LeNet(), kind)
        for kind in [*ANALOG, "non-coherent", "digital", "swarm"]
        if kind != "regularised-inversion"
    ]
    + [(Given(Dropping()), "digital"), (Given(Awkward()), "digital")],
)
def test_a_round_reads_from_its_device_once(model, link, monkeypatch):
    """A meta tensor has no values. Reading one raises, and so does mixing it with a tensor on the CPU."""
    readings = []

    def read_zeros(tensors):
        readings.append(sum(tensor.is_meta for tensor in tensors))
        return [torch.zeros_like(tensor, device="cpu") for tensor in tensors]

    kind = link
    link = (
        swarm_link() if link == "swarm" else radio_link(link, channel=HARSH, subcarriers=4_096, **IMPERFECT)
    )
    federation = make_federation(model, (1, 28, 28), [4, 9, 2], device="meta", local_steps=1, batch_size=4)
    monkeypatch.setattr(devices, "_on_host", read_zeros)

    def evaluation(number, params):
        return federation.scores(params)

    facts = SimpleNamespace(buffer_values=0)
    setup = SimpleNamespace(
        seed=0,
        rounds=2,
        shares=federation.shares,
        training=Training(),
        facts=facts,
        network=Star(),
        fleet=Fleet(),
        guarantee=None,
        around=lambda state: Around(),
    )

    rounds = list(
        loop.train(setup, federation, link, federation.initial_params, State(), range(2), evaluation)
    )

    # The digital link also reads who arrived.
    assert readings[-1] >= 4 and readings == [*[1] * (kind == "digital"), readings[-1]] * 2
    assert rounds[-1].model.is_meta and "test_accuracy" in rounds[-1].evaluation


@pytest.mark.parametrize(
    "training",
    [
        {"algorithm": "scaffold"},
        {"algorithm": "scaffold", "optimiser": "adam", "augment": "crop-flip", "participation": 0.5},
        {"algorithm": {"kind": "feddyn", "alpha": 0.01}, "personal": ["11.*"]},
        {"algorithm": "fednova", "local_steps": [1, 2, 1]},
    ],
)
def test_the_algorithms_keep_their_tensors_on_the_device(training, monkeypatch):
    monkeypatch.setattr(
        devices, "_on_host", lambda tensors: [torch.zeros_like(one, device="cpu") for one in tensors]
    )
    table = {
        "data": {"kind": "mnist-5k", "devices": 3},
        "link": "ideal",
        "training": {"local_steps": 1} | training,
    }
    experiment = Experiment.model_validate(table)
    setup = set_up(experiment, experiment.data.load())
    federation = loop.federate(setup, experiment.data.load(), 1, "meta")

    *_, last = loop.train(setup, federation, experiment.link, federation.initial_params, State(), range(2))

    assert last.model.is_meta and last.model.shape == federation.initial_params.shape


@needs_gpu
@pytest.mark.parametrize("changes", [{}, {"model": Awkward, "link.kind": "error-feedback"}])
def test_a_run_on_the_gpu_resumes_to_the_same_bits(tiny, changes):
    def run(out, rounds):
        return airfed.run(tiny, changes | {"rounds": rounds}, out=out, device="cuda").runs[0]

    run("resumed", 2)

    assert run("whole", 4).status == "completed" and numbers(run("resumed", 4)) == numbers(run("whole", 4))


def test_only_the_cpu_has_the_numba_backend_and_an_unknown_one_is_refused(monkeypatch):
    assert backend_for(torch.device("cpu")) is HOST
    assert backend_for(torch.device("meta")).name == "torch"
    monkeypatch.setenv("AIRFED_BACKEND", "pytorch")

    with pytest.raises(airfed.InputError, match='must be "torch"'):
        run_small()
