"""Every example, and every code block of the docs, runs."""

import importlib
import json
import re
import runpy
import shlex
import tomllib
import zipfile
from pathlib import Path

import pytest
from support import ROOT, expand

import airfed
from airfed import testing
from airfed.analysis.search_plan import SearchPlan
from airfed.experiments.reading import read_toml
from airfed.experiments.sweep import Sweep
from airfed.papers import bundled
from airfed.schemes.catalogue import LINKS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GENERATED = sorted((ROOT / "docs/reference").glob("*.md"))
"""Their examples run where they are written, in test_docstrings.py."""
SMALL = ["--set=rounds=1", "--set=training.local_steps=1", "--workers=1"]
OFFLINE = ["--set=data.kind=mnist-5k", "--set=data.devices=5", "--set=seed=0"]
ASYNCHRONY = "Synchronous", "Deadline", "Buffered"
FEW_STEPS = ['--set=search={lowest="link.max_power", values=["-80 dBm", "-68 dBm", "-56 dBm"], target=0.01}']


def small(arguments):
    """Return a command of the docs, cut down to seconds and to the data that need no download."""
    arguments = [str(ROOT / word) if word.startswith("examples/") else word for word in arguments]
    if arguments[0] == "reproduce":
        if arguments[1] in ("ris-fl", "niid-bench"):
            return [*arguments, "--quick", "--set=rounds=1", "--workers=1"]
        return [*arguments, "--quick"] + SMALL * arguments[1].startswith("fair-fl")
    if arguments[0] == "link":
        return [*arguments, "--symbols=20"]
    if arguments[:2] == ["search", "ranking"]:
        return [*arguments, *SMALL, *FEW_STEPS, "--set=seed=0", "--set=data.devices=2"]
    if arguments[0] == "search" and arguments[1].endswith("asynchrony.toml"):
        axes = ['--set=sweep.link.processor.stragglers.delay=["1 s"]', "--set=sweep.link.subcarriers=[64]"]
        cases = [f"--set=cases.{case}.{key}" for case in ASYNCHRONY for key in ("rounds=1", "tune={}")]
        quick = ["--set=target=0.01", "--set=sweep.seed=[0]", "--set=model=linear", "--workers=1"]
        return [*arguments, *axes, *cases, *quick]
    if arguments[0] == "search" and "findings" in arguments[1]:
        return [*arguments, *SMALL, *FEW_STEPS, *OFFLINE, "--set=cases={}"]
    if arguments[1:2] == ["paper.toml"]:
        return [
            *arguments,
            *SMALL,
            "--set=sweep.seed=[0, 1]",
            "--set=search.step=40 dB",
            "--set=search.target=0.05",
        ]
    if arguments[1:2] == ["ahead.toml"]:
        quick = ["--set=rounds=3", "--set=target=0.3", "--set=sweep.seed=[0, 1]", "--workers=1"]
        return [*arguments, *quick, "--set=search.tuning_seeds=[100]"]
    if "results/trade-off" in arguments:
        return [*arguments, '--set=sweep.link.allocation.deadline=["0.6 s", "0.8 s"]']
    if arguments[0] != "run":
        return arguments
    if arguments[1] == "networks":
        return [*arguments, *SMALL, "--set=seed=0", "--set=cases.Buffered.rounds=1"]
    if arguments[1] == "cell":
        return [*arguments, *SMALL, "--set=sweep.seed=[0, 1]", "--set=model=linear", "--set=target=0.05"]
    if arguments[1].startswith("quickstart"):
        return [*arguments, *SMALL, "--set=sweep.seed=[0, 1]"]
    if arguments[1].endswith("shifted.toml"):
        return [*arguments, *SMALL, *OFFLINE, "--set=data.partition=iid"]
    if "findings" in " ".join(arguments):
        return [*arguments, *SMALL, *OFFLINE]
    return arguments + SMALL


@pytest.mark.usefixtures("quick_report")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_blocks_run(page, cli, monkeypatch):
    blocks = re.findall(r"```(\w*)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    # Drawing the report of each command would take most of the time.
    if page.name not in ("tutorial.md", "paper.md", "bundles.md"):
        monkeypatch.setattr(airfed.Results, "write_report", lambda *_, **__: Path("report.html"))
        monkeypatch.setattr(airfed.Search, "write_report", lambda *_: Path("report.html"))

    for language, code in blocks:
        assert language in ("python", "sh", "toml", "json", "text")
        if language == "python":
            named = re.match(r"# (\w+\.py)", code)
            Path(named[1] if named else "block.py").write_text(code, encoding="utf-8")
            runpy.run_path(named[1] if named else "block.py", run_name="__main__")
        elif named := re.match(r"# (\w+\.toml)", code):
            Path(named[1]).write_text(code, encoding="utf-8")
        elif language == "toml":
            experiment = {"data": "mnist-5k", "link": {"kind": "over-the-air", "max_power": "0 dBm"}}
            done = airfed.run(experiment | tomllib.loads(code), {"rounds": 1}, workers=1, progress=False)
            assert {run.status for run in done.runs} == {"completed"}
        elif language == "json":
            assert json.loads(code)
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            if program == "make":
                assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
            else:
                result = cli(*small(arguments))
                assert (program, result.exit_code) == ("airfed", 0), f"{line}\n{result.stderr}"
    if page.name == "tutorial.md":
        assert "Ours" in Path("minimum-power.tex").read_text() and Path("minimum-power.pdf").exists()
        assert 'href="figures/power.pdf"' in Path("results/paper/report.html").read_text()
    if page.name == "paper.md":
        assert "Time to 30" in Path("table.tex").read_text() and "bfseries" in Path("table.tex").read_text()
        assert 'href="figures/error.pdf"' in zipfile.Path("ahead.zip", "results/report.html").read_text()
        assert "## Data" not in zipfile.Path("ahead.zip", "README.md").read_text()
        assert result.stdout.splitlines()[-1].startswith("Equal bits: 8 of")


@pytest.mark.parametrize("page", PAGES + GENERATED, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_the_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8")):
        file, _, anchor = target.partition("#")
        path = page.parent / file if file else page
        assert path.exists(), target
        if anchor.startswith("airfed."):  # mkdocstrings makes these anchors from the public names.
            module, _, name = anchor.rpartition(".")
            assert f"::: {module}\n" in path.read_text(encoding="utf-8"), target
            assert name in importlib.import_module(module).__all__, target
        elif anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], (
                target
            )


@pytest.mark.parametrize("name", ["port_rule", "link"])
def test_the_radio_examples_run_and_keep_the_contract(name):
    path = ROOT / f"examples/{name}.toml"

    runs = airfed.run(path, {"rounds": 1}, progress=False).runs

    assert {run.status for run in runs} == {"completed"}
    testing.check_link(expand(read_toml(path), {}, name, path.parent)[-1].experiment.link)


def test_the_example_of_parts_runs():
    changes = {"rounds": 2, "seed": 0, "training.local_steps": 1, "data.devices": 4}

    runs = airfed.run(ROOT / "examples/parts/parts.toml", changes, workers=1, progress=False).runs

    assert [run.status for run in runs] == ["completed"] * 4


def test_the_resnet_with_batchnorm_learns_over_the_air():
    [run] = airfed.run(ROOT / "examples/model.toml", {"rounds": 12}, progress=False).runs

    assert run.final["test_accuracy"] > 0.7 and run.rows[0]["noise_variance"] > 0
    assert all((value > 0).all() for name, value in run.weights().items() if name.endswith("running_var"))


def test_the_notebook_runs():
    cells = json.loads((ROOT / "examples/notebook.ipynb").read_text())["cells"]
    names = {"__name__": "__main__"}

    for cell in cells:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)

    assert list(names["results"].summary()["status"]) == ["completed"] * 2


def test_the_cell_tunes_every_case_and_its_finding_is_drawn():
    finding = runpy.run_path(str(ROOT / "examples/findings/cell.py"))
    plan = SearchPlan(Sweep(finding["experiment"](), {}, "cell", Path()), None)
    quick = {
        "rounds": 1,
        "target": 0.01,
        "sweep.seed": [0],
        "training.local_steps": 1,
        "search.tuning_seeds": [9],
    }
    quick |= {f'cases."{case.name}".tune': {} for case in plan.sweep.cases}

    finding["main"](Path("out"), [2, 3], quick)

    assert all(len(entry.candidates) >= 6 for entry in plan.entries) and len(plan.seeds) >= 5
    assert Path("out/cell.png").exists() and len(list(Path("out").glob("*.csv"))) == 4


def test_the_finding_on_neighbours_is_drawn():
    finding = runpy.run_path(str(ROOT / "examples/findings/neighbours.py"))
    quick = {"rounds": 1, "model": "linear", "training.local_steps": 1, "data.devices": 8}

    finding["main"](Path("out"), [1000], quick | {"sweep.seed": [0, 1], "sweep.link.threshold": [0.1, 0.9]})

    assert Path("out/neighbours.png").exists() and ",0.9," not in Path("out/neighbours.csv").read_text()


def test_the_findings_on_privacy_and_attackers_are_drawn():
    finding = runpy.run_path(str(ROOT / "examples/findings/untrusted.py"))

    finding["privacy"](Path("out"), {"rounds": 1})
    finding["attackers"](Path("out"), {"rounds": 1, "data.devices": 10})

    assert Path("out/privacy.png").exists() and "spoiled_groups" in Path("out/attackers.csv").read_text()


def test_the_rivals_share_one_power_and_their_labels_differ():
    links = [point.experiment.link for point in bundled.points("rivals", {})]

    table = airfed.run("rivals", {"rounds": 1, "data.devices": 4}, progress=False).table()

    assert len({link.kind for link in links}) >= 8 and len({link.max_power for link in links}) == 1
    assert table["series"].nunique() == len(links)


@pytest.mark.parametrize("path", [bundled.experiments()["ranking"], ROOT / "examples/findings/schemes.toml"])
def test_the_rankings_give_every_radio_scheme_the_same_knowledge(path):
    """`ofdma` has no minimum power, since it sends for as long as it needs."""
    links = [point.experiment.link for point in expand(read_toml(path), {"seed": 0}, "", path.parent)]

    assert {link.kind for link in links} == LINKS.classes.keys() - {"ideal", "swarm", "ofdma"}
    assert {link.senders for link in links} == {"expected"}


@pytest.mark.parametrize("name", ["schemes", "ports"])
def test_the_searches_of_the_findings_are_sound_and_tune_every_threshold(name):
    path = ROOT / f"examples/findings/{name}.toml"

    plan = SearchPlan(Sweep(read_toml(path), {"data.kind": "mnist-5k"}, name, path.parent), None)

    untuned = [entry for entry in plan.entries if len(entry.candidates) == 1]
    # With one port and with ten: the two power controls and the non-coherent scheme, which have no threshold.
    assert len(plan.seeds) >= 5 and len(untuned) == (6 if name == "schemes" else 0)
