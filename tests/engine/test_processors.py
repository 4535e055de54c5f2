"""Which GPU a run gets, and what is recorded of it. The GPUs here are only counted, never used."""

from concurrent.futures import Future

import numpy as np
import pytest
import torch
from support import run_small

import airfed
from airfed.data.dataset import Samples
from airfed.engine import workers
from airfed.engine.processors import Processor
from airfed.engine.resources import Resources
from airfed.engine.segments import SegmentRequest, Work
from airfed.kernels.devices import allows_tf32, gpu_arithmetic
from airfed.store.versions import differences


@pytest.fixture
def three_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)


@pytest.mark.usefixtures("three_gpus")
@pytest.mark.parametrize(
    ("device", "count", "expected"),
    [
        ("cuda", None, [0]),
        ("cuda:2", None, [2]),
        ("cuda:2,0", None, [2, 0]),
        ("cuda:1,2", 1, [1]),
        ("cuda", 5, [0, 1, 2, 0, 1]),
        ("cuda:1", 2, [1, 1]),
    ],
)
def test_workers_spread_over_the_gpus(device, count, expected, monkeypatch):
    asked = []

    class Executor:
        def __init__(self, *_, **__):
            pass

        def submit(self, serve, token, news, request):
            asked.append(request.processor)
            return Future()

    monkeypatch.setattr("joblib.externals.loky.ProcessPoolExecutor", Executor)
    monkeypatch.setattr(workers.LoopCache, "attempt", lambda *given: asked.append(given[4].processor))
    resources = Resources(workers=count, device=device, tf32=True)
    pool = resources.open_pool([None] * 9)

    for _ in range(pool.size()):
        pool.submit(
            Work(None, None, Samples(np.ones(1), np.ones(1))),
            SegmentRequest(None, 1, resources.processor, 1),
            print,
        )

    assert asked == [Processor(f"cuda:{number}", tf32=True) for number in expected]


@pytest.mark.usefixtures("three_gpus")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:3"}, 'past the last one here, "cuda:2"'),
        ({"device": "gpu"}, 'must be "cpu" or "cuda"'),
        ({"device": "cuda:"}, 'must be "cpu" or "cuda"'),
        ({"device": "cuda:1", "ray": "local"}, "cannot go with Ray"),
        ({"tf32": True}, "precision of GPUs"),
    ],
)
def test_a_processor_that_cannot_be_had_is_refused_at_once(options, message):
    with pytest.raises(airfed.InputError, match=message):
        run_small(**options)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("command", ["run", "search"])
def test_a_missing_gpu_is_refused_at_once(tiny, cli, command):
    result = cli(command, tiny, "--device", "cuda:0", "--tf32")

    assert result.exit_code == 2 and "finds none" in result.stderr


def test_the_precision_is_recorded_and_another_one_is_told():
    stored = run_small().runs[0].versions
    on_gpu = stored | Processor("cuda:1").recorded

    assert (stored["device"], stored["precision"]) == ("cpu", "full")
    assert not differences(on_gpu, Processor("cuda:0").recorded)
    assert differences(on_gpu, Processor("cuda", tf32=True).recorded) == "precision full (now tf32)"


@pytest.mark.parametrize("tf32", [False, True])
def test_the_arithmetic_is_set_for_a_run_and_then_given_back(tf32):
    def settings():
        return allows_tf32(), torch.backends.cudnn.conv.fp32_precision, torch.backends.cudnn.deterministic

    before = settings()

    with gpu_arithmetic(tf32=tf32):
        assert settings() == (tf32, "tf32" if tf32 else "ieee", True)
        # Models and compilers read the older switches, which raise if they disagree with the newer ones.
        assert torch.backends.cudnn.allow_tf32 == torch.backends.cuda.matmul.allow_tf32 == tf32

    assert settings() == before
    assert (torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()) == (True, "highest")
