"""A report neither overwrites another's files nor leaves its own behind."""

import re
from pathlib import Path

import pandas as pd
import pytest
from support import SMALL, TINY, run_small

import airfed

pytestmark = pytest.mark.usefixtures("quick_report")

CASES = {"Radio": {}, "Ideal": {"link": "ideal"}}


@pytest.fixture(autouse=True)
def empty_figures(quick_report, monkeypatch):
    from airfed.report import style

    save = style.save

    def touch(figure, folder, name):
        for suffix in (".pdf", ".png"):
            Path(folder, name + suffix).touch()
        return save(figure, folder, name)

    monkeypatch.setattr(style, "save", touch)


def linked(page):
    return set(re.findall(r'href="(figures/[^"]+)"', page.read_text()))


def figures(page):
    return {f"figures/{path.name}" for path in page.with_name("figures").iterdir()}


def test_a_report_of_picked_runs_leaves_the_folders_report_alone():
    results = run_small({"cases": CASES, "sweep.seed": [0, 1]})
    whole = results.write_report()
    before = {path: path.read_bytes() for path in [whole, whole.with_name("metrics.csv")]}

    pages = [results.where(case=case).write_report() for case in CASES]

    assert len({whole, *pages}) == 3
    assert {path: path.read_bytes() for path in before} == before
    assert set(pd.read_csv(pages[1].with_name("metrics.csv"))["case"]) == {"Ideal"}


def test_a_call_for_one_more_seed_reports_all_seeds():
    run_small({"cases": CASES, "sweep.seed": [0, 1]}).write_report()

    page = run_small({"cases": CASES, "sweep.seed": [2]}).write_report()

    assert set(pd.read_csv(page.with_name("metrics.csv"))["seed"]) == {0, 1, 2}
    assert not Path("out/reports").exists()


def test_a_figure_that_is_no_longer_drawn_goes_and_the_users_own_stays():
    first = run_small({"figure": [{"name": "old", "y": "snr_db"}]}).write_report()
    assert "figures/old.pdf" in figures(first)
    first.with_name("figures").joinpath("mine.pdf").write_text("mine")

    page = run_small({"figure": [{"name": "new", "y": "snr_db"}]}).write_report()

    assert figures(page) == linked(page) | {"figures/mine.pdf"}
    assert "figures/old.pdf" not in figures(page)


def test_two_experiments_in_one_folder_each_keep_their_report(cli):
    for name in ("first", "second"):
        Path(f"{name}.toml").write_text(TINY + f"[cases]\n{name}-case = {{}}\n")
        assert cli("run", f"{name}.toml", "--out", "out", "--set", "rounds=1").exit_code == 0

    [kept] = Path("out/reports").glob("first-*/report.html")

    assert "first-case" in kept.read_text() and "second-case" in Path("out/report.html").read_text()
    assert linked(kept) == figures(kept) and linked(kept)


def test_two_dictionaries_on_one_data_set_each_keep_their_report():
    first = run_small({"figure": [{"name": "mine", "y": "snr_db"}]}).write_report()
    before = first.read_bytes()

    run_small({"link": "ideal"}).write_report()

    [kept] = Path("out/reports").glob("*/report.html")
    assert kept.read_bytes() == before and "figures/mine.pdf" in figures(kept)
    assert "figures/mine.pdf" not in figures(first)


def test_the_report_of_an_earlier_release_is_kept():
    page = run_small().write_report()
    page.write_text(re.sub(r'<meta name="report".*', "", page.read_text()))
    before = page.read_bytes()

    run_small({"link": "ideal"}).write_report()

    assert Path("out/reports/earlier/report.html").read_bytes() == before


@pytest.mark.filterwarnings("ignore:.*the bottom of the range")
def test_a_search_and_a_run_in_one_folder_each_keep_their_page_and_figures():
    search = {"lowest": "link.max_power", "values": ["-60 dBm", "0 dBm"], "target": 1e6}
    found = airfed.search(SMALL | {"search": search}, out="out", progress=False)
    found.write_report()
    report = run_small().write_report()
    page = found.write_report()

    assert page.name == "search.html" and report.name == "report.html"
    assert linked(page) | linked(report) == figures(report) and not linked(page) & linked(report)


def test_dictionaries_with_different_data_get_folders_of_their_own():
    folders = [run_small(changes, None).folder for changes in ({}, {"rounds": 2}, {"data.features": ["x1"]})]

    assert folders[0] == folders[1] != folders[2]
