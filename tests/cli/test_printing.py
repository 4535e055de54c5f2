"""Printed options can be pasted into a POSIX shell and into those of Windows."""

import shlex
import subprocess

import pytest

from airfed.cli import printing
from airfed.experiments.reading import parse_override

SETTINGS = {
    "link.round_time": "0.05 s",
    "link.allocation": {"kind": "fixed", "powers": ["0.5 W", "1e-05 W"], "uplink_share": 0.25},
    "link.leader.position": [1.5, -2.0, 0.0],
}


@pytest.mark.parametrize("platform", ["linux", "win32"])
def test_the_options_that_fix_a_design_survive_the_shell(monkeypatch, capsys, platform):
    with monkeypatch.context() as patch:
        patch.setattr(printing.sys, "platform", platform)
        printing._print_settings(SETTINGS)
    _, _, options = capsys.readouterr().out.partition("\n")

    arguments = shlex.split(options.replace("\\\n", ""))

    assert dict(map(parse_override, arguments[1::2])) == SETTINGS
    if platform == "win32":
        # The standard library quotes by the rules of Windows, which has no common way to continue a line.
        assert options.replace("  ", " ").strip() == subprocess.list2cmdline(arguments)
