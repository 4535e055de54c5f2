"""What a notebook asks of stored runs, and of the radio."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats
from support import CLASSES, RARE, SMALL, numbers, run_classes, run_small, stored_folders

import airfed
from airfed import extend
from airfed.schemes.catalogue import LINKS

NETWORK = """
from torch import nn

def make(width):
    return nn.Sequential(nn.Linear(2, width), nn.Linear(width, 1))
"""


def test_where_picks_by_case_and_by_any_setting_in_any_unit():
    cases = {"A": {}, "B": {"link.kind": "cotaf"}}
    results = run_classes(
        {"cases": cases, "sweep": {"link.max_power": ["0 dBm", "-9 dBm"], "seed": [0, 1, 2]}}
    )

    picked = results.where(case="B", seed=[0, 2], **{"link.max_power": "1 mW"})

    assert [(run.case, *run.point.values()) for run in picked.runs] == [("B", "0 dBm", 0), ("B", "0 dBm", 2)]
    assert len(results.where(link="cotaf", status="completed").runs) == 6
    for conditions in ({"case": "C"}, {"case": ["A", "C"]}, {"ports": 1}):
        with pytest.raises(airfed.InputError, match=r"There are: A, B|link\.channel\.ports"):
            results.where(**conditions)


def test_quantities_get_numeric_columns_and_components_hashable_ones():
    channels = ["reference-port", {"kind": "jakes", "ports": 2}, {"kind": "jakes", "ports": 3}]
    results = run_small({"sweep": {"link.max_power": ["10 dBm", "1 mW"], "link.channel": channels}})

    for frame in (results.summary(), results.metrics()):
        assert list(frame["link.max_power"].unique()) == ["10 dBm", "1 mW"]
        assert list(frame["link.max_power_dbm"].unique()) == [10, 0]
        assert list(frame["link.max_power_w"].unique()) == [0.01, 0.001]
        labels = list(frame.groupby("link.channel_label").size().index)
        assert labels == ["jakes, ports = 2", "jakes, ports = 3", "reference-port"]


def test_the_model_scores_on_its_data_what_the_run_recorded(tiny):
    [fresh] = airfed.run(tiny, {"data.partition": "shards"}, out="out", progress=False).runs
    [loaded] = airfed.load_results("out").runs

    for run in (fresh, loaded, pickle.loads(pickle.dumps(fresh))):
        data = run.dataset()
        scores = run.model()(torch.as_tensor(data.test.inputs))
        loss = torch.nn.functional.cross_entropy(scores, torch.as_tensor(data.test.targets))
        assert loss.item() == pytest.approx(run.final["test_loss"], rel=1e-5)
        assert sorted(np.concatenate(data.shares)) == list(range(4_000))
        assert all(len(set(data.train.targets[share])) < 7 for share in data.shares)
        # The next run must not meet this.
        data.test.inputs[:] = 0


@pytest.mark.parametrize("model", ["linear", {"kind": "network:make", "width": 3}])
def test_a_stored_run_finds_its_model_and_its_table_from_another_folder(model, monkeypatch):
    Path("network.py").write_text(NETWORK)
    run_small({"model": model, "link": "ideal", "training.learning_rate": 0.01})
    monkeypatch.chdir("out")

    [run] = airfed.load_results(".").runs

    train = run.dataset().train
    errors = run.model()(torch.as_tensor(train.inputs)).detach().numpy()[:, 0] - train.targets
    assert np.mean(errors**2) == pytest.approx(run.final["loss"], rel=1e-5)


def test_data_that_changed_or_were_never_stored_are_refused():
    Path("table.csv").write_text(Path(SMALL["data"]["path"]).read_text())
    run_small({"data.path": "table.csv"}, "table")
    Path("table.csv").write_text("".join(Path("table.csv").read_text().splitlines(keepends=True)[:-1]))
    [fresh] = run_classes().runs

    assert len(fresh.dataset().train) == 480
    with pytest.raises(airfed.InputError, match="have changed"):
        airfed.load_results("table").runs[0].dataset()
    with pytest.raises(airfed.InputError, match=r"Call airfed\.run again"):
        airfed.load_results("out").runs[0].model()


def test_force_trains_anew_once_and_keeps_the_old_runs(monkeypatch):
    twins = {"cases": {"A": {}, "B": {}}, "link": "ideal"}
    run_small(twins | {"rounds": 2})
    old = run_small(twins).runs[0].final
    aggregate = extend.Ideal.aggregate
    monkeypatch.setattr(
        extend.Ideal, "aggregate", lambda link, updates, *rest: aggregate(link, updates / 2, *rest)
    )
    assert run_small(twins).runs[0].final == old

    forced = run_small(twins, force=True).runs[0]

    assert numbers(forced) == numbers(run_small(twins, "fresh").runs[0]) and forced.final != old
    assert len(stored_folders()) == 1 and len(list(Path("out/replaced").iterdir())) == 2


def test_a_scheme_can_wrap_a_built_in_link():
    class Doubled(extend.Broadband):
        def aggregate(self, updates, weights, round_):
            return super().aggregate(2 * updates, weights, round_)

    [wrapped] = run_small({"link.kind": Doubled}).runs
    [plain] = run_small({"link.kind": "broadband", "training.server_learning_rate": 2}).runs

    assert wrapped.final == pytest.approx(plain.final, rel=1e-5)
    assert set(LINKS.classes.values()) <= {getattr(extend, name) for name in extend.__all__}


@pytest.mark.parametrize("coherence", ["symbol", "round"])
@pytest.mark.parametrize("rule", ["robust", "random"])
def test_the_trace_is_what_a_run_meets_in_that_round(coherence, rule):
    class Spy(extend.RadioLink):
        def aggregate(self, updates, weights, round_):
            ports = extend.select_ports(self, updates, round_)
            met = ports.power * ports.path_gain[:, None] * ports.mismatch.abs().square()
            metrics = {"met": met[:, :20], "devices": round_.devices}
            return extend.Delivery(weights @ updates, weights > 0, metrics)

    link = CLASSES["link"] | {"kind": Spy, "knowledge": 0.8, "coherence": coherence, "port_rule": rule}
    link["channel"] = {"kind": "jakes", "ports": 3, "rician_factor": 1}
    link["path_loss"] = {"gains": ["0 dB", "-3 dB", "-6 dB", "-9 dB"]}
    changes = {"link": link, "seed": 7, "training.participation": 0.5}
    row = run_classes(changes).runs[0].rows[2]

    trace = airfed.trace(CLASSES, changes, round=2, symbols=5)

    assert trace.gains.shape == (5, 2, 3, 4) and list(trace.devices) == row["devices"]
    chosen = np.take_along_axis(trace.gains, trace.ports[:, :, None, None], axis=2)[:, :, 0]
    assert abs(chosen.swapaxes(0, 1).reshape(2, 20)) ** 2 == pytest.approx(np.array(row["met"]), rel=1e-4)
    assert trace.times == pytest.approx(np.arange(5) / 15e3)


def test_the_traced_powers_are_exponential_with_the_path_loss():
    trace = airfed.trace(CLASSES, {"link.path_loss.gains": ["-10 dB"]}, symbols=500)

    assert stats.kstest(abs(trace.gains.ravel()) ** 2, stats.expon(scale=0.1).cdf).pvalue > RARE


@pytest.mark.parametrize(
    "options", [{"round": -1}, {"symbols": 0}, {"case": "A"}, {"overrides": {"link": "ideal"}}]
)
def test_a_bad_trace_is_refused(options):
    with pytest.raises(airfed.InputError):
        airfed.trace(CLASSES, **options)
