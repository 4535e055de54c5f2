"""The path for a GPU. Without one, its code runs on CPU tensors and on tensors that hold no values."""

import numpy as np
import pytest
import torch
from support import ANALOG, Awkward, make_round, numbers, radio_link, random_updates

import airfed
from airfed.core.streams import Streams
from airfed.data.images import Mnist5k
from airfed.links import steps
from airfed.radio import selection
from airfed.radio.gains import Chunk
from airfed.radio.port_rules import PORT_RULES, Budget
from airfed.training.federation import Federation
from airfed.training.models import LeNet
from airfed.training.settings import Training

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
HARSH = {
    "kind": "jakes",
    "ports": 4,
    "rician_factor": 1,
    "spectrum": {"kind": "exponential", "delay_spread": "9 us"},
}
META = torch.device("meta")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("kind", [*ANALOG, "digital"])
def test_the_tensor_path_has_the_statistics_of_the_kernels(kind, device, monkeypatch):
    link = radio_link(
        kind, channel=HARSH, threshold=0.3, knowledge=0.95, path_loss={"gains": ["0 dB", "-3 dB", "-6 dB"]}
    )
    updates, weights = random_updates(3, 200_003)
    compiled = link.aggregate(updates, weights, make_round(3))
    monkeypatch.setattr(steps, "on_cpu", lambda _: False)

    tensors = link.aggregate(updates.to(device), weights.to(device), make_round(3))

    errors = [
        (one.update.cpu() - weights.float() @ updates).square().mean().item() for one in (compiled, tensors)
    ]
    assert tensors.update.device.type == device and not tensors.update.cpu().equal(compiled.update)
    assert errors[1] == pytest.approx(errors[0], rel=0.1)
    for name in compiled.metrics.keys() - {"peak_power_w", "snr_db"}:
        assert tensors.metrics[name] == pytest.approx(compiled.metrics[name], rel=0.1, abs=0), name


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("rule", PORT_RULES.classes)
def test_no_chunk_waits_for_the_host(rule, held, monkeypatch):
    """Reading a value of a meta tensor raises, and so does mixing it with a CPU tensor."""
    monkeypatch.setattr(selection, "GPU_CHUNK_GAINS", 2_000)
    link = radio_link("over-the-air", channel=HARSH, port_rule=rule)
    sounding = selection.Sounding(link.channel, link.port_rule, Budget(0.1, 1, 1, 1), np.ones(3), 0.9, held)

    found = sounding.select(Chunk(Streams(0).key(), range(0), np.arange(3), 64, gpu=META), 500)

    assert found.power.is_meta and found.mismatch.is_meta


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_gpu)])
def test_local_training_stays_on_the_device(device):
    training, shares = Training(batch_size=8, momentum=0.5), np.split(np.arange(40), [5, 20])
    there, here = (
        Federation(Mnist5k().load(), shares, LeNet(), training, Streams(0), 1, d) for d in (device, "cpu")
    )
    batches = [training.batches(share, Streams(0)) for share in shares]

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        updates, _ = there.trainer.train_on(there.initial_params, batches, 0.1)

    assert updates.device.type == there.trainer.predict(there.initial_params).device.type == device
    if device == "cuda":
        expected, _ = here.trainer.train_on(here.initial_params, batches, 0.1)
        assert (updates.cpu() - expected).norm() < 0.01 * expected.norm()


@needs_gpu
@pytest.mark.parametrize("changes", [{}, {"model": Awkward, "link.kind": "error-feedback"}])
def test_a_run_on_the_gpu_resumes_to_the_same_bits(tiny, changes):
    def run(out, rounds):
        return airfed.run(tiny, changes | {"rounds": rounds}, out=out, device="cuda").runs[0]

    run("resumed", 2)

    assert run("whole", 4).status == "completed" and numbers(run("resumed", 4)) == numbers(run("whole", 4))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_missing_gpu_is_refused_at_once(tiny, cli):
    result = cli("run", tiny, "--device", "cuda")

    assert result.exit_code == 2 and "finds none" in result.stderr
