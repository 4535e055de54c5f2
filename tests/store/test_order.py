"""No command changes what another stored, so a folder's report does not depend on their order."""

import tempfile

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import interrupted, numbers, run_small

import airfed
from airfed.schemes import swarm


def erratic(updates, weights, round_):
    """Seed 1 diverges in round 3, and seed 2 fails in round 1."""
    if round_.streams.seed == 2:
        raise KeyError("my mistake")
    return weights @ updates + 1e9 * ((round_.streams.seed, round_.index) == (1, 2))


ASKING = [
    {},
    {"link.max_power": "1 mW"},
    {"sweep.link.channel.ports": [1, 2]},
    {"sweep.link.max_power": ["0 dBm", "-58 dBm"], "evaluate_every": 2},
    {"link": erratic},
    {"training.schedule": "cosine"},
]
commands = st.builds(
    lambda asking, rounds, seeds: asking | {"sweep.rounds": rounds, "sweep.seed": seeds},
    st.sampled_from(ASKING),
    st.lists(st.integers(2, 6), min_size=1, max_size=2, unique=True),
    st.lists(st.integers(0, 2), min_size=1, max_size=2, unique=True),
)


def report_after(some_commands):
    """Return all that a report is made of, apart from the timings."""
    with tempfile.TemporaryDirectory() as out:
        for command in some_commands:
            run_small(command, out)
        results = airfed.load_results(out)
        table = results.table(1.0).drop(columns="seconds_per_round")
        metrics = results.metrics().drop(columns="seconds", errors="ignore")
        runs = [
            (run.folder.name, run.point, run.settings, run.notes, run.status, run.rounds and numbers(run))
            for run in results.runs
        ]
        return table.to_csv(), metrics.to_csv(), runs


@settings(max_examples=12)
@given(
    st.lists(commands, min_size=2, max_size=4).flatmap(
        lambda few: st.tuples(st.just(few), st.permutations(few))
    )
)
@example(
    (
        [{"rounds": 5, "link": erratic, "sweep.seed": [0, 1, 2]}, {"rounds": 4, "link": erratic, "seed": 1}],
        None,
    )
)
def test_a_report_does_not_depend_on_the_order_of_the_commands(orders):
    first, second = orders

    reversed_ = report_after(first[::-1])

    assert report_after(first) == reversed_
    assert second in (None, first, first[::-1]) or report_after(second) == reversed_


@pytest.mark.parametrize("rounds", [[2, 3, 4, 6], [6, 4, 3, 2], [3, 6, 2, 4]])
def test_each_length_of_a_run_that_diverges_equals_a_fresh_one(rounds):
    changes = {"link": erratic, "seed": 1, "evaluate_every": 2}

    for length in rounds:
        stored, fresh = (run_small(changes | {"rounds": length}, out).runs[0] for out in ("out", str(length)))
        assert numbers(stored) == numbers(fresh)

    assert len(airfed.load_results("out").table()) == 4


def test_a_sweep_over_the_rounds_trains_each_round_once_and_keeps_each_model():
    runs = run_small({"sweep.rounds": [6, 2, 4]}).runs

    longest, shortest, _ = runs
    assert longest.rows[:2] == shortest.rows
    assert [numbers(run) for run in runs] == [
        numbers(run_small({"rounds": run.rounds}, f"fresh-{run.rounds}").runs[0]) for run in runs
    ]
    assert sorted(run.folder for run in runs) == [run.folder for run in airfed.load_results("out").runs]


def test_a_run_in_hand_keeps_its_model_when_a_longer_one_begins():
    short = run_small({"rounds": 2}).runs[0]
    before = numbers(short)

    run_small({"rounds": 5})

    assert numbers(short) == before


def test_raising_one_seeds_rounds_leaves_it_in_its_series():
    run_small({"sweep.seed": [0, 1, 2]})

    run_small({"seed": 1, "rounds": 8})

    assert list(airfed.load_results("out").table()["outcome"]) == [
        "3 completed 4 rounds",
        "completed 8 rounds",
    ]


def test_an_interrupted_run_goes_on_to_another_end_and_leaves_no_trace():
    interrupted({"rounds": 1_000})
    [stopped] = airfed.load_results("out").runs

    run_small({"rounds": 3})

    [finished] = airfed.load_results("out").runs
    assert finished.rows[0] == stopped.rows[0]
    assert numbers(finished) == numbers(run_small({"rounds": 3}, "fresh").runs[0])


def test_a_refused_continuation_leaves_the_finished_swarm_run_as_it_was(monkeypatch):
    monkeypatch.setattr(swarm, "_CANNOT_FLY", tuple(swarm.Constraint))
    # Without a target gap, the battery must last for all the rounds.
    changes = {"training.target_gap": None, "link.limits.energy": "100 J"}
    finished = airfed.run("swarm", changes | {"rounds": 3}, out="out", progress=False).runs[0]

    refused = airfed.run("swarm", changes | {"rounds": 10_000}, out="out", progress=False).runs[0]

    assert refused.status == "failed" and not refused.design["feasible"]
    [stored] = [run for run in airfed.load_results("out").runs if run.status == "completed"]
    assert stored.design == finished.design and stored.design["feasible"]


def test_gains_count_by_content_wherever_their_file_lies():
    gains = np.random.default_rng(0).normal(size=(9, 2, 2)) @ [1, 1j]

    for path, seed, scale in (("a.npy", 0, 1), ("b.npy", 1, 1), ("a.npy", 2, 1j)):
        np.save(path, scale * gains)
        run_small(
            {"link.channel": {"kind": "file", "path": path, "axes": ["snapshot", "port"]}, "seed": seed}
        )

    assert sorted(airfed.load_results("out").table()["seeds"]) == [1, 2]
