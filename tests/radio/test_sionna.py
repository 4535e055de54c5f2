"""What Sionna does beside drawing gains."""

import subprocess
import sys

import pytest

import airfed

sionna = pytest.importorskip("sionna")

FIRST_DRAW = """
import numpy as np
import torch
from airfed.core.streams import Streams
from airfed.radio.gains import Chunk
from airfed.radio.sionna import SionnaTdl

before = torch.manual_seed(0).get_state()
SionnaTdl().draw(Chunk(Streams(0).key(), range(1), np.arange(1), 1))
assert torch.get_rng_state().equal(before)
"""


def run(experiment, channel="sionna", rounds=1):
    settings = {"link.channel": {"kind": channel, "ports": 2}, "rounds": rounds, "link.subcarriers": 2_048}
    return airfed.run(experiment, settings, out="out", workers=1, progress=False).runs[0]


def test_the_first_draw_leaves_pytorchs_global_generator_alone():
    """Only the first import in a process reseeds it."""
    subprocess.run([sys.executable, "-c", FIRST_DRAW], check=True)


def test_its_version_is_kept_with_the_runs_that_use_it_and_a_change_is_told(tiny, monkeypatch):
    installed = sionna.__version__
    assert run(tiny).versions["sionna"] == installed
    assert "sionna" not in run(tiny, "jakes").versions

    monkeypatch.setattr(sionna, "__version__", "2.99")

    assert f"sionna {installed} (now 2.99)" in run(tiny).notes[-1]
    assert not run(tiny, "jakes").notes
