"""The progress bars, the callback and TensorBoard."""

import importlib.util
import io
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from rich.console import Console
from support import CLASSES, SMALL, numbers, run_classes

import airfed
from airfed.engine import driver, progress

SWEEP = {"cases": {"Air": {}, "Ideal": {"link": "ideal"}}, "sweep.seed": [0, 1], "evaluate_every": 2}


@pytest.fixture(autouse=True)
def a_checkpoint_after_each_round(monkeypatch):
    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)


@pytest.mark.parametrize("workers", [1, 2])
def test_the_callback_gets_each_round_of_each_run_once_and_in_order(workers):
    seen = []

    results = run_classes(SWEEP, on_round=seen.append, workers=workers)

    assert len(seen) == 4 * 6
    for run in results.runs:
        head = {"case": run.case, "seed": run.settings["seed"]}
        assert [row for row in seen if head.items() <= row.items()] == [head | row for row in run.rows]


def test_the_callback_is_called_while_the_run_trains_and_its_error_loses_nothing():
    def stop(row):
        if row["round"] == 2:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run_classes(on_round=stop)
    [stopped] = airfed.load_results("out").runs
    seen = []
    [resumed] = run_classes(on_round=seen.append).runs

    assert (stopped.status, stopped.rounds) == ("unfinished", 2)
    assert [row["round"] for row in seen] == [1, 2, 3, 4, 5, 6]
    assert numbers(resumed) == numbers(run_classes(out="whole").runs[0])


def test_a_continued_run_gives_no_evaluation_that_its_results_lack():
    seen = []
    run_classes({"rounds": 4, "evaluate_every": 3})

    run_classes({"rounds": 8, "evaluate_every": 3}, on_round=seen.append)

    assert [row["round"] for row in seen if "test_accuracy" in row] == [3, 6, 8]


def test_the_callback_cannot_change_a_run():
    def meddle(row):
        row.clear()
        torch.manual_seed(1)
        np.random.seed(1)

    assert numbers(run_classes(on_round=meddle).runs[0]) == numbers(run_classes(out="plain").runs[0])


def test_a_callback_that_is_no_function_is_refused_before_anything_is_stored():
    with pytest.raises(airfed.InputError, match="on_round = 'print' must be a function"):
        run_classes(on_round="print")

    assert not Path("out").exists()


def scalars(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
    return {tag: [(one.step, one.value) for one in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_tensorboard_reads_each_round_once_also_after_a_resumed_and_a_repeated_command():
    run_classes(SWEEP | {"rounds": 4})
    run_classes(SWEEP, tensorboard=True)

    results = run_classes(SWEEP, tensorboard=True)

    assert len(list(Path("out/tensorboard").iterdir())) == 4
    for run in results.runs:
        [folder] = Path("out/tensorboard").glob(f"{run.case},seed={run.settings['seed']}-*")
        found = scalars(folder)
        for metric in ("train_loss", "test_accuracy"):
            expected = [(row["round"], row[metric]) for row in run.rows if metric in row]
            np.testing.assert_allclose(found[metric], expected, rtol=1e-6)


def test_tensorboard_without_its_extra_is_refused_before_anything_is_stored(cli, tiny, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == "tensorboard" else find_spec(name)
    )

    result = cli("run", tiny, "--tensorboard")

    assert result.exit_code == 2 and ".[tensorboard]" in result.stderr
    assert not Path("results").exists()


def test_a_bar_shows_the_latest_accuracy_also_between_evaluations(monkeypatch):
    screen = io.StringIO()
    monkeypatch.setattr(
        progress,
        "Console",
        lambda **_: Console(file=screen, force_terminal=True, width=80, color_system=None),
    )
    advanced = progress.Bars.advanced

    def advance_and_draw(bars, job, rows):
        advanced(bars, job, rows)
        bars._bars.refresh()

    monkeypatch.setattr(progress.Bars, "advanced", advance_and_draw)
    [run] = airfed.run(CLASSES, {"evaluate_every": 2, "cases": {"A long name " * 8: {}}}, out="out").runs

    shown = dict(re.findall(r"(\d)/6 +(accuracy [\d.]+%)?", screen.getvalue()))
    second, fourth = (f"accuracy {100 * run.rows[index]['test_accuracy']:.1f}%" for index in (1, 3))
    assert [shown[number] for number in "12345"] == ["", second, second, fourth, fourth]


def test_a_log_file_gets_each_runs_result(capsys):
    first, _ = airfed.run(SMALL, {"sweep.training.learning_rate": [0.1, 1e9]}, workers=1).runs

    assert capsys.readouterr().err.splitlines() == [
        f"[1/2] training.learning_rate = 0.1: loss gap {first.final['loss_gap']:.3g}",
        "[2/2] training.learning_rate = 1000000000.0: diverged",
    ]
