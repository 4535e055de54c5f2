import numpy as np
import pandas as pd
import pytest
import torch
from support import CASES, numbers

import airfed
from airfed.engine import driver
from airfed.engine.loop import federate
from airfed.engine.setup import set_up
from airfed.experiments.reading import read_toml
from airfed.kernels.devices import read
from airfed.models import choice
from airfed.papers import bundled

SWARM = CASES / "swarm.toml"
WEAK = {"kind": "fixed", "powers": ["0.2 W"], "leader_power": "0.5 W", "uplink_share": 0.5, "speed": "20 m/s"}


def run(out="out", **changes):
    return airfed.run(SWARM, changes, out=out, progress=False)


@pytest.fixture
def unlike(tmp_path):
    """The case's table, with a different true model on each follower."""
    table = pd.read_csv(CASES / "swarm.csv")
    table.assign(y=table["y"] + 0.3 * (table["follower"] - 3) * table["x1"]).to_csv(
        tmp_path / "unlike.csv", index=False
    )
    return tmp_path / "unlike.csv"


def test_training_follows_equations_7_and_9():
    [flown] = run(**{"link.allocation": WEAK}).runs
    table = pd.read_csv(CASES / "swarm.csv")
    x, y, w = table.filter(like="x").to_numpy(), table["y"].to_numpy(), np.zeros(5)
    step, least = 1 / np.linalg.eigvalsh(2 * x.T @ x / len(x))[-1], np.linalg.lstsq(x, y)[1][0]

    for row in flown.rows:
        own = [(table["follower"] == follower).to_numpy() for follower in row["arrived"]]
        local = [w - step / rows.sum() * 2 * x[rows].T @ (x[rows] @ w - y[rows]) for rows in own]
        w = np.average(local, axis=0, weights=[rows.sum() for rows in own]) if own else w
        assert row["loss_gap"] == pytest.approx(np.sum((x @ w - y) ** 2) - least, rel=1e-8)
    assert {row["arrivals"] for row in flown.rows} >= {0, 1, 2, 3}


@pytest.mark.parametrize("intercept", [True, False])
def test_the_gram_matrix_path_equals_autograd(intercept, monkeypatch):
    changes = {"model.intercept": intercept, "training.local_steps": 3, "training.learning_rate": 0.2}
    experiment = bundled.points("swarm", changes)[0].experiment
    setup = set_up(experiment, experiment.data.load())
    quick = federate(setup, experiment.data.load(), 1)
    monkeypatch.setattr(choice, "_MOST_GRAM_VALUES", 0)
    plain = federate(setup, quick.dataset, 1)
    params = torch.linspace(-1, 1, 5 + intercept, dtype=torch.float64)

    assert (quick.trainer.name, plain.trainer.name) == ("least-squares", "grouped")
    (updates, loss, *_), expected = (
        one.train(params.expand(5, -1), 0, np.arange(5)) for one in (quick, plain)
    )
    torch.testing.assert_close((updates, loss), (expected[0], expected[1].item()))
    torch.testing.assert_close(quick.state(params), plain.state(params))
    assert read(quick.scores(params)) == pytest.approx(read(plain.scores(params)))


@pytest.mark.parametrize("like", [True, False])
def test_the_mean_gap_meets_the_target_when_predicted_and_ends_at_the_floor(like, unlike):
    changes = {} if like else {"data.path": unlike, "training.target_gap": 40}

    results = run(**changes, **{"sweep.seed": range(50), "rounds": 128})

    predicted, gaps = (
        results.runs[0].design,
        results.metrics().query("round > 108").groupby("seed")["loss_gap"].mean(),
    )
    assert abs(results.table()["mean_reaches_target"][0] - predicted["rounds"]["exact"]) <= 1
    assert abs(gaps.mean() - predicted["error_floor"]) < 5 * gaps.sem() + 1e-3
    assert like or predicted["error_floor"] > 3


def test_a_target_below_the_floor_is_never_reached(unlike):
    [answer] = airfed.design(SWARM, {"data.path": unlike, "training.target_gap": 1})

    assert answer["rounds"]["exact"] is None and answer["rounds"]["theorem"] > 0
    assert "never reaches" in answer["notes"][0]


def test_if_nothing_arrives_the_user_is_told_first_and_the_model_stays(cli):
    settings = ("link.uplink_bandwidth=1 kHz", "link.allocation=even-split", "rounds=3")

    result = cli("run", SWARM, *(part for setting in settings for part in ("--set", setting)), "--out", "out")

    [flown] = airfed.load_results("out").runs
    assert result.stderr.index("no update arrives") < result.stderr.index("[1/1]")
    assert (flown.status, flown.rounds) == ("completed", 3)
    assert not flown.weights()["1.weight"].any()


def test_an_empty_battery_ends_the_run_also_when_it_is_continued(monkeypatch):
    changes = {"link.allocation": "even-split", "link.limits.energy": "33 J"}
    [direct] = run("direct", **changes).runs
    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)

    assert run(**changes, rounds=10).runs[0].status == "completed"
    [continued] = run(**changes).runs

    assert (direct.status, direct.rounds) == ("exhausted", 10)
    assert direct.rows[-1]["battery_j"] == pytest.approx(33 - 10 * (3.106183 + 0.04 + 0.025))
    assert numbers(continued) == numbers(direct)


def test_lenet_trains_over_the_swarm_with_its_own_size_as_the_packet():
    results = airfed.run("swarm-mnist", {"rounds": 20, "evaluate_every": 20}, progress=False)

    [flown] = results.runs
    assert flown.design["packet_bits"] == 32 * 44_426
    assert 0.8 < min(flown.design["success"]["joint"]) < max(flown.design["success"]["joint"]) < 0.98
    assert flown.final["test_accuracy"] > 0.8
    assert "swarm-map-1.pdf" in results.write_report().read_text()


def test_a_table_learns_over_the_air_and_images_with_the_linear_model(tiny):
    over_the_air = airfed.run(
        read_toml(SWARM) | {"link": {"kind": "over-the-air", "max_power": "20 dBm"}},
        {"data.path": CASES / "swarm.csv"},
        progress=False,
    )
    linear = airfed.run(tiny, {"model": "linear", "rounds": 20, "link": "ideal"}, progress=False)

    assert over_the_air.runs[0].final["loss_gap"] < 1
    assert linear.runs[0].final["test_accuracy"] > 0.6
