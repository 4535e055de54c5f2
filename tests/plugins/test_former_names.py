"""A run of release 0.1.0 is reused only if its name told all that decides its numbers."""

import sys
from pathlib import Path

import numpy as np
import pytest

from airfed.links.catalogue import LINKS

LINK = "def link(updates, weights, round_):\n    {}\n    return weights @ updates\n"
SCHEME = """
from airfed import extend
STREAM = "{}"
class link(extend.RadioLink):
    def aggregate(self, updates, weights, round_):
        return round_.streams.generator(STREAM).normal(size=updates.shape[1])
"""
WITH_FILE = """
from airfed import extend
class link(extend.Component):
    file: extend.InputPath
    def aggregate(self, updates, weights, round_):
        return float(self.file.read_text()) * weights @ updates
"""
RADIO = {"max_power": "0 dBm"}
CHANNEL_FILE = {"channel": {"kind": "file", "path": "h.npy", "axes": ["snapshot"]}}
CASES = {
    "plain": (LINK.format("pass"), {}, True),
    "a helper beside it": (LINK.format("import beside"), {}, True),
    "a stream of its own": (SCHEME.format("dither"), RADIO, True),
    "a channel file": (SCHEME.format("dither"), RADIO | CHANNEL_FILE, True),
    "the receiver's stream": (SCHEME.format("noise"), RADIO, False),
    "a helper elsewhere": (LINK.format("import elsewhere"), {}, False),
    "a file as a setting": (WITH_FILE, {"file": "gain.txt"}, False),
    "a file read on import": ("GAIN = open('gain.txt').read()\n" + LINK.format("GAIN"), {}, False),
    "the environment": ("import os\nGAIN = os.getenv('GAIN')\n" + LINK.format("GAIN"), {}, False),
}


@pytest.mark.parametrize("case", CASES)
def test_a_former_name_is_trusted_only_where_the_source_explains_all(case, tmp_path, monkeypatch):
    source, settings, is_sound = CASES[case]
    Path("lab").mkdir()
    files = {"mine.py": source, "beside.py": "", "lab/elsewhere.py": "", "gain.txt": "0.5"}
    for name, text in files.items():
        Path(name).write_text(text)
    np.save("h.npy", np.ones(2, complex))
    monkeypatch.syspath_prepend(tmp_path / "lab")

    plugin = LINKS.make({"kind": "mine:link"} | settings)

    sys.modules.pop("elsewhere", None)
    assert plugin.former_name.is_sound == is_sound
