"""Numba files its cache under the processor that it compiles for, so the lanes must follow that one."""

import importlib.util

import pytest
from numba import config
from numba.core import codegen


@pytest.mark.parametrize(
    ("asked", "lanes"), [(None, 16), ("", 8), ("+avx2", 8)], ids=["host", "generic", "avx2"]
)
def test_the_lanes_are_those_of_the_processor_that_numba_compiles_for(asked, lanes, monkeypatch):
    monkeypatch.setattr(codegen, "get_host_cpu_features", lambda: "+avx2,+avx512f")
    monkeypatch.setattr(config, "CPU_FEATURES", asked)
    # A second copy of the module, so that the kernels keep theirs.
    spec = importlib.util.find_spec("airfed.kernels.cpu.tiles")
    tiles = importlib.util.module_from_spec(spec)

    spec.loader.exec_module(tiles)

    assert lanes == tiles.LANES
