"""Reports that lead with the verdict, and their LaTeX."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import CLASSES, invented, run_classes

import airfed

ODD_NAMES = [r"50% & a_b #1 {x} ~^\ $", "[τ = 0.3] <b> | é -- *", "*\nline"]


def figures_on(page):
    return re.findall(r'href="figures/([^"]+)\.pdf"', Path(page).read_text())


@pytest.mark.usefixtures("quick_report")
@pytest.mark.filterwarnings("ignore:The figure .* is not drawn")
def test_the_report_leads_with_the_verdict_and_has_the_experiments_figures():
    cases = {"Plain": {}, "<i>Broad</i>": {"link.kind": "broadband", "link.threshold": 0.4}}
    figures = [{"name": "mine", "x": "link.max_power", "caption": "<b>Mine"}, {"y": "no_such_metric"}]
    sweep = {"seed": [0, 1], "link.max_power": ["-30 dBm", "-20 dBm", "-10 dBm"]}
    run_classes({"cases": cases, "figure": figures, "sweep": sweep})

    page = airfed.load_results("out").write_report().read_text()

    assert re.findall("<h2>(.*?)</h2>", page)[:4] == ["Verdict", "What each spent", "Figures", "Settings"]
    assert "<i>" not in page and "<b>" not in page and "&lt;b&gt;Mine" in page
    assert "<code>link.threshold = 0.4</code>" in page and "<code>link.subcarriers" not in page
    assert "no_such_metric" in page
    # Channel uses and time are the same in every round here.
    assert figures_on("out/report.html") == [
        "mine",
        "test_accuracy-round",
        "test_accuracy-energy_j",
        "train_loss-round",
        "snr_db-round",
    ]


@pytest.mark.usefixtures("quick_report")
def test_an_axis_that_tells_the_cases_apart_keeps_its_figure():
    page = run_classes(
        {"cases": {"Analog": {}, "Digital": {"link.kind": "digital", "link.bits": 8}}}
    ).write_report()

    assert "test_accuracy-channel_uses" in figures_on(page)


@pytest.mark.usefixtures("quick_report")
def test_a_downlinks_error_gets_a_figure():
    page = run_classes({"link.downlink": {"kind": "analog", "max_power": "0 dBm"}}).write_report()

    assert "downlink-error-round" in figures_on(page)


@pytest.mark.usefixtures("quick_report")
def test_a_search_has_its_own_page_and_stays_out_of_that_of_the_runs(cli):
    settings = {"lowest": "link.max_power", "between": ["-60 dBm", "0 dBm"], "step": "10 dB", "target": 0.7}
    sweep = {"seed": [0, 1], "link.channel.ports": [1, 2]}
    changes = {"search": settings | {"tune": {"link.threshold": [0.1, 0.3]}}, "sweep": sweep}
    airfed.search(CLASSES, changes, out="out", progress=False)
    assert cli("compare", "out").exit_code == 2
    run_classes(changes)

    assert cli("report", "out").exit_code == 0

    assert len(airfed.load_results("out").runs) == 4
    assert "4 runs of airfed" in Path("out/report.html").read_text()
    assert figures_on("out/search.html") == ["search", "search-runs"]
    assert "70% test accuracy" in Path("out/figures/search.tex").read_text().replace(r"\%", "%")


def test_the_latex_has_the_numbers_and_escapes_the_names():
    text = invented({"A&B": [0.5, 0.6, 0.7], "50%": [0.49, 0.58, 0.67]}).latex()

    assert r"A\&B & $60.00$ \ensuremath{\pm} $24.85$ & baseline &  \\" in text
    assert r"50\% & $58.00$ \ensuremath{\pm} $22.36$ & $-2.00$ [$-4.49$, $0.49$] & $0.074$ \\" in text
    assert all(rule in text for rule in (r"\toprule", r"\midrule", r"\bottomrule"))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
@pytest.mark.filterwarnings("ignore::airfed.AirfedWarning")
def test_the_latex_compiles_whatever_the_names():
    changes = {"cases": {name: {} for name in ODD_NAMES}, "sweep": {"seed": [0, 1], "rounds": [1, 2]}}
    settings = {"lowest": "link.max_power", "values": ["-30 dBm", "0 dBm"], "target": 0.5}
    found = airfed.search(CLASSES, changes | {"search": settings}, out="out", progress=False)
    tables = f"{run_classes(changes).latex()}\n{found.latex()}"
    tables += run_classes(changes).latex(metrics=["test_accuracy", "total_energy_j"])
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tables}\end{{document}}"
    )

    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper.tex"], capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("joules", "text"), [(573.2, "573"), (57_320, "57300"), (0.5, "0.5"), (2.1e-8, "2.1e-08")]
)
def test_an_energy_has_a_power_of_ten_only_where_it_needs_one(joules, text):
    results = invented({"A": [0.5], "B": [0.6]})
    for run in results.runs:
        run.rows[0]["energy_j"] = joules

    with pytest.warns(airfed.AirfedWarning, match="One seed"):
        table = results.compare(as_text=True)

    assert list(table["Energy (J)"]) == [text, text]
