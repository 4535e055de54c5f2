"""Whole Flower apps, with and without a link, on a grid that calls the clients in this process."""

import copy
import os
import random
import runpy
import urllib.request
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT

import airfed
from airfed.papers import bundled

pytest.importorskip("flwr")
import flwr.simulation
from flwr.app import ArrayRecord, ConfigRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp import strategy as strategies
from flwr.supercore import telemetry
from flwr.supercore.task_identity import TaskIdentity

from airfed.flower import OverLink, run_local_simulation, stable_id

SIZES = [10, 200, 35, 4, 51]
TRUST = [0.4, 0.05, 0.3, 0.15, 0.1]
TARGETS = np.random.default_rng(0).normal(size=(5, 4))
NOISY = {"kind": "over-the-air", "max_power": "-10 dBm"}


@pytest.fixture(autouse=True)
def inside_a_run(monkeypatch):
    """Flower makes no message outside one."""
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)


class Grid:
    """Five clients that each move halfway to a target. `shuffle` picks their node ids and their order."""

    def __init__(self, shuffle=0, mods=(stable_id,), fails=lambda device, round_: False):
        rng = np.random.default_rng(shuffle)
        self.devices = dict(zip(rng.integers(2, 2**62, 5).tolist(), rng.permutation(5).tolist(), strict=True))
        self.trained, self.evaluated, self.errors = {}, {}, []
        self.fails = fails
        self.client = ClientApp(mods=list(mods))
        self.client.train()(self.train)
        self.client.evaluate()(self.evaluate)

    def train(self, message, context):
        device, round_ = context.node_config["partition-id"], message.content["config"]["server-round"]
        if self.fails(device, round_):
            raise MemoryError
        self.trained.setdefault(round_, set()).add(device)
        [model] = message.content["arrays"].to_numpy_ndarrays()
        metrics = MetricRecord({"num-examples": SIZES[device], "trust": TRUST[device], "norm_bit": 0})
        arrays = ArrayRecord([(model + TARGETS[device]) / 2])
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    def evaluate(self, message, context):
        device, round_ = context.node_config["partition-id"], message.content["config"]["server-round"]
        self.evaluated.setdefault(round_, set()).add(device)
        metrics = MetricRecord({"num-examples": SIZES[device], "trust": TRUST[device]})
        return Message(RecordDict({"metrics": metrics}), reply_to=message)

    def get_node_ids(self):
        return set(self.devices)

    def send_and_receive(self, messages, *, timeout=None):
        return [self.answer(message) for message in messages]

    def answer(self, message):
        node = message.metadata.dst_node_id
        context = Context(1, node, {"partition-id": self.devices[node]}, RecordDict(), {})
        try:
            return self.client(copy.deepcopy(message), context)
        except Exception as error:
            self.errors.append(error)
            return Message(Error(2, repr(error)), reply_to=message)


def start(strategy, grid=None, rounds=3, **options):
    return strategy.start(grid or Grid(), ArrayRecord([np.zeros(4)]), rounds, **options)


def model_of(result):
    return result.arrays.to_numpy_ndarrays()[0]


def link_metric(result, name):
    return {round_: metrics[f"link-{name}"] for round_, metrics in result.train_metrics_clientapp.items()}


def swarm(**settings):
    """One that loses some updates, and whose design takes no search."""
    overrides = {"allocation": "even-split"} | settings
    [point] = bundled.points("swarm", {f"link.{key}": value for key, value in overrides.items()})
    return point.experiment.link


def only_arrivals(result):
    """Return a grid on which Flower hears just those whom a swarm's leader heard."""
    arrived = link_metric(result, "arrived")
    assert any(0 < len(followers) < 5 for followers in arrived.values())
    return Grid(fails=lambda device, round_: device + 1 not in arrived.get(round_, ()))


class Holder(strategies.Strategy):
    """A user's wrapper."""

    def __init__(self, inner):
        self.inner = inner

    def configure_train(self, *arguments):
        return self.inner.configure_train(*arguments)

    def aggregate_train(self, *arguments):
        return self.inner.aggregate_train(*arguments)

    def configure_evaluate(self, *arguments):
        return self.inner.configure_evaluate(*arguments)

    def aggregate_evaluate(self, *arguments):
        return self.inner.aggregate_evaluate(*arguments)

    def summary(self):
        pass


WRAPPERS = {
    "fixed": lambda inner: strategies.DifferentialPrivacyClientSideFixedClipping(inner, 0, 100, 5),
    "adaptive": lambda inner: strategies.DifferentialPrivacyClientSideAdaptiveClipping(inner, 0, 5),
    "own": Holder,
    "two": lambda inner: Holder(WRAPPERS["fixed"](inner)),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_weights_behind_a_wrapper_are_flowers(wrapper):
    def strategy():
        return WRAPPERS[wrapper](strategies.FedAvg(weighted_by_key="trust"))

    ours = model_of(start(OverLink(strategy(), "ideal", needs_only_mean=True), rounds=1))

    np.testing.assert_allclose(ours, model_of(start(strategy(), rounds=1)))
    np.testing.assert_allclose(ours, TRUST @ TARGETS / 2)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_median_behind_a_wrapper_is_not_taken_for_a_mean(wrapper):
    def strategy():
        return WRAPPERS[wrapper](strategies.FedMedian())

    ours = model_of(start(OverLink(strategy(), "ideal", needs_only_mean=True)))

    np.testing.assert_allclose(ours, model_of(start(strategy())))
    with pytest.raises(airfed.InputError, match="only their sum"):
        OverLink(strategy(), NOISY, needs_only_mean=True)


@pytest.mark.parametrize("strategy", [strategies.FedAvg, strategies.FedMedian])
def test_a_swarm_gives_flowers_result_for_those_who_arrive(strategy):
    ours = start(OverLink(strategy(), swarm()))

    np.testing.assert_allclose(model_of(ours), model_of(start(strategy(), only_arrivals(ours))))


def test_an_unnormalised_swarm_shortens_flowers_step_by_the_share_that_is_lost():
    ours = start(OverLink(strategies.FedAvg(), swarm(aggregation="unnormalised")), rounds=1)

    share = sum(SIZES[follower - 1] for follower in link_metric(ours, "arrived")[1]) / sum(SIZES)
    flowers = start(strategies.FedAvg(), only_arrivals(ours), rounds=1)
    np.testing.assert_allclose(model_of(ours), share * model_of(flowers))


@pytest.mark.parametrize("aggregation", ["unnormalised", "unbiased"])
def test_an_aggregation_that_a_strategy_would_ignore_is_refused(aggregation):
    with pytest.raises(airfed.InputError, match=f'link.aggregation = "{aggregation}" cannot apply'):
        OverLink(strategies.FedMedian(), swarm(aggregation=aggregation))


def sampling():
    return strategies.FedAvg(fraction_train=0.6, fraction_evaluate=0.4)


@pytest.mark.parametrize("wrap", [lambda inner: inner, Holder], ids=["bare", "wrapped"])
def test_the_seed_alone_decides_who_is_sampled(wrap):
    def run(shuffle, seed):
        grid = Grid(shuffle)
        random.seed(shuffle)
        before = random.getstate()
        result = start(OverLink(wrap(sampling()), NOISY, seed=seed, needs_only_mean=True), grid, rounds=6)
        assert random.getstate() == before and not grid.errors
        return grid.trained, grid.evaluated, model_of(result).tolist()

    trained, evaluated, model = run(shuffle=0, seed=0)

    assert run(shuffle=1, seed=0) == (trained, evaluated, model)
    assert run(shuffle=0, seed=1)[0] != trained
    assert [len(devices) for devices in trained.values()] == [3] * 6
    assert len({frozenset(devices) for devices in trained.values()}) > 1


def test_a_sampled_run_gives_flowers_result_for_the_same_clients():
    grid = Grid()

    ours = start(OverLink(sampling(), "ideal"), grid)

    same_clients = Grid(fails=lambda device, round_: device not in grid.trained[round_])
    np.testing.assert_allclose(model_of(ours), model_of(start(strategies.FedAvg(), same_clients)))


def test_the_fraction_is_of_all_nodes_though_they_connect_late(monkeypatch):
    monkeypatch.setattr(strategies.strategy_utils, "sleep", lambda _: None)
    grid = Grid()
    listings = iter([set()])
    grid.get_node_ids = lambda: next(listings, set(grid.devices))

    start(OverLink(strategies.FedAvg(min_available_nodes=5), "ideal"), grid, rounds=1)

    assert grid.trained == {1: set(range(5))}


def test_sampling_without_stable_ids_warns_and_troubles_one_client_once():
    grid = Grid(mods=[])

    with pytest.warns(airfed.AirfedWarning, match="sampled among nodes.*stable_id"):
        start(OverLink(sampling(), "ideal"), grid)

    assert len(grid.errors) == 1 and len(grid.trained) == 3


@pytest.mark.parametrize(
    ("strategy", "fails"),
    [(sampling, lambda *_: False), (strategies.FedAvg, lambda device, round_: (device, round_) == (1, 1))],
    ids=["sampled", "error in round 1"],
)
def test_a_swarm_flies_though_round_1_misses_a_follower(strategy, fails):
    with pytest.warns(airfed.AirfedWarning, match="takes the mean"):
        ours = start(OverLink(strategy(), swarm()), Grid(fails=fails), rounds=4)

    flowers = start(strategies.FedAvg(), only_arrivals(ours), rounds=4)
    np.testing.assert_allclose(model_of(ours), model_of(flowers))


def test_a_swarm_takes_up_the_true_size_of_a_follower_that_replies_late():
    def energy(grid, **options):
        link = swarm(**{"processor.cycles_per_sample": 8e9, "processor.takes_time": False})
        return link_metric(start(OverLink(strategies.FedAvg(), link, **options), grid), "energy_j")

    def late():
        return Grid(fails=lambda device, round_: (device, round_) == (1, 1))

    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*takes the mean")
        told = energy(late(), samples=SIZES)

    assert energy(late()) == told
    assert told[2] == energy(Grid())[2] != energy(Grid(), samples=[10, 25, 35, 4, 51])[2]


@pytest.mark.parametrize(
    ("key", "samples", "message"),
    [
        ("trust", None, "not whole numbers. Pass samples"),
        ("num-examples", [1, 2], "samples lists 2 clients"),
        ("num-examples", [1] * 6, "5 followers, but the app has 6 clients"),
        ("num-examples", [1, 2, 0, 4, 5], "positive whole number"),
        ("num-examples", 600, "positive whole number"),
    ],
)
def test_sizes_that_fit_no_swarm_are_refused(key, samples, message):
    with pytest.raises(airfed.InputError, match=message):
        start(OverLink(strategies.FedAvg(weighted_by_key=key), swarm(), samples=samples))


class Shifted(strategies.FedAvg):
    def start(self, grid, initial_arrays, num_rounds=3, *, shift, **options):
        self.shift = shift
        shifted = ArrayRecord([array + shift for array in initial_arrays.to_numpy_ndarrays()])
        return super().start(grid, shifted, num_rounds, **options)


class OwnLoop(strategies.FedAvg):
    def start(self, grid, initial_arrays, num_rounds=3, *, shift):
        self.shift = shift
        arrays = ArrayRecord([array + shift for array in initial_arrays.to_numpy_ndarrays()])
        for number in range(1, num_rounds + 1):
            replies = grid.send_and_receive(self.configure_train(number, arrays, ConfigRecord(), grid))
            arrays, _ = self.aggregate_train(server_round=number, replies=replies)
        return strategies.Result(arrays=arrays)


@pytest.mark.parametrize("own", [Shifted, OwnLoop])
def test_a_strategys_own_start_runs_with_the_link_inside(own):
    strategy = own()

    ideal = model_of(start(OverLink(strategy, "ideal"), shift=7))
    noisy = model_of(start(OverLink(strategy, NOISY), shift=7))

    assert strategy.shift == 7
    # The same object, which must be free of the link again.
    np.testing.assert_allclose(ideal, model_of(start(strategy, shift=7)))
    by_hand = OverLink(strategies.FedAvg(), NOISY).start(Grid(), ArrayRecord([np.full(4, 7.0)]))
    np.testing.assert_array_equal(noisy, model_of(by_hand))
    assert not np.allclose(noisy, ideal)


def test_a_start_that_goes_past_the_link_is_refused():
    class Delegating(Holder):
        def start(self, *arguments):
            return self.inner.start(*arguments)

    with pytest.raises(airfed.InputError, match="no update crossed the link"):
        start(OverLink(Delegating(strategies.FedAvg()), NOISY, needs_only_mean=True))


@pytest.mark.parametrize(
    "config", [{}, {"partition-id": "left"}, {"partition-id": -1}, {"partition-id": 1.5}]
)
def test_stable_id_names_the_cure_for_a_bad_partition_id_before_any_training(config):
    message = Message(RecordDict(), 7, "train")

    with pytest.raises(airfed.InputError, match="--node-config 'partition-id=0'"):
        stable_id(message, Context(1, 7, config, RecordDict(), {}), lambda *_: pytest.fail("It trained."))


@pytest.fixture
def no_ray(monkeypatch):
    """Records how Ray and the simulation would start, in an app that has set no variable."""
    import ray

    seen = SimpleNamespace(init=None, simulation_home=None)

    def init(**options):
        seen.init = options
        seen.has_cluster_file = Path("~/ray_bootstrap_config.yaml").expanduser().exists()
        seen.variables = dict(os.environ)
        seen.address = ray._private.ray_constants.ENABLE_RAY_CLUSTER or ray.util.get_node_ip_address()

    def run_simulation(*_, **__):
        seen.simulation_home = Path.home()

    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(flwr.simulation, "run_simulation", run_simulation)
    monkeypatch.setattr(urllib.request, "urlopen", lambda *_, **__: pytest.fail("Telemetry was sent."))
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(telemetry, "FLWR_TELEMETRY_ENABLED", "1")
    monkeypatch.setenv("FLWR_HOME", str(Path.cwd()))
    for name in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "FLWR_TELEMETRY_ENABLED"):
        monkeypatch.setenv(name, "1")
    return seen


def test_the_example_starts_ray_behind_the_guard_and_keeps_the_home_folder(no_ray):
    runpy.run_path(str(ROOT / "examples/flower_app.py"))["simulate"]()

    assert no_ray.has_cluster_file and no_ray.address in ("127.0.0.1", "::1")
    assert no_ray.variables["RAY_USAGE_STATS_ENABLED"] == "0"
    assert no_ray.variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert (no_ray.init["address"], no_ray.init["num_cpus"]) == ("local", 2)
    assert no_ray.simulation_home == Path(no_ray.init["runtime_env"]["env_vars"]["HOME"]) == Path.home()
    assert telemetry.create_event(telemetry.EventType.PING, None) == "disabled"


def test_a_local_simulation_joins_no_other_ray(no_ray, monkeypatch):
    with pytest.raises(airfed.InputError, match="cannot join auto"):
        run_local_simulation(ServerApp(), ClientApp(), 2, backend_config={"init-args": {"address": "auto"}})
    monkeypatch.setattr("ray.is_initialized", lambda: True)
    with pytest.raises(airfed.InputError, match=r"ray\.shutdown"):
        run_local_simulation(ServerApp(), ClientApp(), 2)

    assert no_ray.init is None
