"""The Triton kernels: on a GPU, and as far as they can be checked without one."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import needs_gpu
from without_gpu import largest_errors

import airfed
from airfed.core.streams import Streams
from airfed.kernels.choice import HOST
from airfed.kernels.devices import working_on
from airfed.kernels.gpu.backend import Triton
from airfed.kernels.plain import gaussians
from airfed.radio.gains import Chunk

pytest.importorskip("triton")

KERNELS = ["_draw", "_draw_tied", "_score", "forward", "to_images", "to_weights"]


def without_gpu(task):
    command = [sys.executable, Path(__file__).with_name("without_gpu.py"), task]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_in_the_interpreter_each_kernel_gives_the_numbers_of_the_cpus():
    found = without_gpu("interpret")

    assert (found["launched"], found["notes"]) == (KERNELS, [])
    assert found["errors"].keys() == {"gains", "scores", "convolution"}
    assert all(error < 2e-6 for error in found["errors"].values()), found["errors"]


@needs_gpu
def test_on_a_gpu_each_kernel_gives_the_numbers_of_the_cpus():
    backend = Triton(torch.device("cuda:0"))

    with working_on(backend.device, tf32=False):
        errors = largest_errors(backend)

    assert errors.keys() == {"gains", "scores", "convolution"} and not backend.notes
    assert all(error < 2e-6 for error in errors.values()), errors


def test_each_kernel_compiles_for_an_h100(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))

    assert without_gpu("compile")["launched"] == KERNELS


def nearly_right(address, modes, device):
    return gaussians.draw(address, modes, device) * 1.001


def cannot_launch(*_):
    raise RuntimeError("Failed to find C compiler.")


@pytest.mark.parametrize(("kernel", "cause"), [(nearly_right, "is off by"), (cannot_launch, "C compiler")])
def test_a_kernel_that_fails_its_first_use_is_replaced_with_a_warning(kernel, cause, monkeypatch):
    monkeypatch.setattr("airfed.kernels.gpu.fading.draw_independent", kernel)
    backend = Triton(torch.device("cpu"))
    chunk, factor = Chunk(Streams(0).key(), range(3), np.arange(2), 16), np.eye(3, dtype="f4")

    with pytest.warns(airfed.AirfedWarning, match=f"failed its first use.*{cause}") as warned:
        first, again = (backend.draw_mixed(chunk, factor) for _ in range(2))

    assert backend.notes == {str(one.message) for one in warned} and len(warned) == 1
    np.testing.assert_allclose([first, again], [HOST.draw_mixed(chunk, factor)] * 2, atol=2e-6)
