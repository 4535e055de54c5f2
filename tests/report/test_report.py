import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from scipy import stats

import airfed

HOSTILE = ["<script>document.title='hacked'</script>", r"$\broken{ 5$", "=1+1"]


@pytest.fixture
def labelled(tiny):
    """A report whose labels come from the user, made after the plug-in has gone."""
    Path("mine.py").write_text("def choose(candidates, name):\n    return candidates.cost.argmin(axis=2)\n")
    overrides = {"rounds": 1, "link.port_rule": "mine:choose", "sweep.link.port_rule.name": HOSTILE}
    airfed.run(tiny, overrides, out="out", progress=False)
    Path("mine.py").write_text("raise SystemExit('a report must import nothing')")
    return airfed.load_results("out").write_report()


def test_labels_stay_text_in_the_page_the_figures_and_the_csv(labelled):
    page, table = labelled.read_text(), pd.read_csv("out/metrics.csv")
    legend = airfed.load_results("out").plot().legends[0]

    assert "<script" not in page and "&lt;script&gt;" in page
    assert sorted(table["link.port_rule.name"]) == sorted([*HOSTILE[:2], "'=1+1"])
    assert r"name = \$\broken{ 5\$" in [text.get_text() for text in legend.get_texts()]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_the_report_and_runs_nothing(labelled, tmp_path):
    quiet = "--disable-background-networking --disable-component-update --disable-sync --no-first-run"
    command = f"chromium --headless --disable-gpu {quiet}".split()
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")  # Chromium refuses to start as root with its sandbox.
    command.append("--host-resolver-rules=MAP * ~NOTFOUND")

    shown = subprocess.run(
        [*command, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", labelled.as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout

    assert "<title>out · airfed</title>" in shown
    assert "name = &lt;script&gt;" in shown
    assert len(re.findall(r'<img [^>]*src="data:image/png', shown)) >= 3
    assert not re.search(r'(src|href)="(https?:)?//', shown)


def test_seeds_are_pooled_into_a_student_interval(tiny):
    results = airfed.run(tiny, {"sweep.seed": [0, 1, 2]}, out="out", progress=False)
    finals = results.summary()["test_accuracy"]

    [row] = results.table().to_dict("records")

    low, high = stats.t.interval(0.95, 2, finals.mean(), np.hypot(stats.sem(finals), 0.001 / 12**0.5))
    assert (row["test_accuracy"], row["margin"]) == pytest.approx(((low + high) / 2, (high - low) / 2))
    band = results.plot().axes[0].collections[0].get_paths()[0].vertices
    assert np.isclose(band[band[:, 0] == 4, 1].max(), 100 * high)


def test_a_diverged_run_is_shown_in_the_table_and_the_figure(tiny):
    results = airfed.run(tiny, {"sweep.link.max_power": ["-70 dBm", "0 dBm"]}, out="out", progress=False)

    labels = [text.get_text() for text in results.plot().legends[0].get_texts()]

    assert list(results.table()["diverged"]) == [1, 0]
    assert ["diverged" in label for label in labels] == [True, False]


def test_the_report_command_rebuilds_every_file_at_a_columns_width(tiny, cli):
    airfed.run(tiny, out="out", progress=False)

    result = cli("report", "out", "--target", "0.01")

    assert result.exit_code == 0 and "Rounds to 1%" in Path("out/report.html").read_text()
    assert Path("out/figures/test_accuracy-round.pdf").read_bytes().startswith(b"%PDF")
    assert imread("out/figures/test_accuracy-round.png").shape[1] == 3.5 * 300
    assert list(pd.read_csv("out/metrics.csv")["round"]) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["nowhere"], "holds no runs"), (["out", "--target=90"], "0.9")]
)
def test_a_bad_report_request_is_refused(tiny, cli, arguments, cause):
    airfed.run(tiny, {"rounds": 1}, out="out", progress=False)

    result = cli("report", *arguments)

    assert result.exit_code == 2 and cause in result.stderr
