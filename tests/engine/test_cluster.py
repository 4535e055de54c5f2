"""Our side of Ray's ways, against a stand-in that starts nothing. `test_workers.py` has real clusters."""

import os
import pickle
import socket
import sys
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import numbers, run_small

import airfed
from airfed import extend
from airfed.core.errors import RunError
from airfed.engine import cluster, driver
from airfed.engine.processors import Processor
from airfed.engine.segments import SegmentRequest

errors = pytest.importorskip("ray.exceptions")

NODE = {"Alive": True, "Resources": {"CPU": 1.0}}
HEAD_WITHOUT_CORES = {"Alive": True, "Resources": {"memory": 1e9}}


class StandIn:
    """The module `ray`, as far as we use it. A task runs in this process, once a node has a core for it."""

    exceptions = errors

    def __init__(self):
        self._private = SimpleNamespace(ray_constants=SimpleNamespace(ENABLE_RAY_CLUSTER=True))
        self.members = [NODE]
        self.connected = False
        self.refusal = None
        self.task_errors = []
        self.waiting = []
        self.on_task_done = self.on_look = lambda: None

    def is_initialized(self):
        return self.connected

    def init(self, address, **_):
        self.could_leave_loopback = self._private.ray_constants.ENABLE_RAY_CLUSTER
        self.variables = dict(os.environ)
        self.connected = True
        if self.refusal:
            raise self.refusal

    def shutdown(self):
        self.connected = False

    def nodes(self):
        self.on_look()
        self._work()
        return self.members

    def put(self, content):
        """As from Ray's object store, arrays come out read-only."""
        buffers = []
        pickled = pickle.dumps(content, protocol=5, buffer_callback=buffers.append)
        return pickle.loads(pickled, buffers=[bytes(buffer.raw()) for buffer in buffers])

    def remote(self, **_):
        return lambda function: SimpleNamespace(remote=lambda *given: self._submit(function, given))

    def cancel(self, task):
        self.waiting.remove(task)

    def _submit(self, function, arguments):
        future = Future()
        task = SimpleNamespace(future=lambda: future, call=lambda: function(*self.put(arguments)))
        self.waiting.append(task)
        self._work()
        return task

    def _work(self):
        while self.waiting and NODE in self.members:
            task = self.waiting.pop(0)
            try:
                if self.task_errors:
                    raise self.task_errors.pop()
                task.future().set_result(task.call())
            except Exception as error:
                task.future().set_exception(error)
            self.on_task_done()


@pytest.fixture
def ray(monkeypatch):
    stand_in = StandIn()
    monkeypatch.setitem(sys.modules, "ray", stand_in)
    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(driver, "_CHECK_SECONDS", 0)
    return stand_in


@pytest.fixture
def expected():
    return numbers(run_small(out="here").runs[0])


def failure_to_connect(cause):
    error = ConnectionError("Failed to connect to Ray cluster")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("refusal", "reason"),
    [
        (RuntimeError("Version mismatch: The cluster was started with"), "Version mismatch"),
        (failure_to_connect(RuntimeError("Version mismatch")), "Version mismatch"),
        (failure_to_connect(RuntimeError("No node info found")), "No node info found"),
    ],
)
def test_a_cluster_that_cannot_be_joined_is_refused_with_cause_and_fix(ray, refusal, reason):
    ray.refusal = refusal

    with socket.create_server(("127.0.0.1", 0)) as head, pytest.raises(airfed.InputError) as caught:
        run_small(ray=f"127.0.0.1:{head.getsockname()[1]}")

    assert reason in str(caught.value)
    assert "must be one of its nodes" in str(caught.value) and "same versions" in str(caught.value)
    assert not ray.connected


def test_a_cluster_without_workers_gets_a_task_to_grow_for(ray, expected):
    looks = []

    def grow_slowly_on_demand():
        looks.extend(ray.waiting)
        if len(looks) == 3:
            ray.members = [HEAD_WITHOUT_CORES, NODE]

    ray.members = [HEAD_WITHOUT_CORES]
    ray.on_look = grow_slowly_on_demand

    with pytest.warns(airfed.AirfedWarning, match="needs, 1 CPU. Waiting up to 10 minutes"):
        assert numbers(run_small(ray="auto").runs[0]) == expected


def test_a_local_cluster_cannot_grow_and_is_refused_at_once(ray):
    ray.members = [HEAD_WITHOUT_CORES]

    with pytest.raises(airfed.InputError, match="no node has what one run needs"):
        run_small(ray="local")

    assert not ray.connected


@pytest.mark.parametrize("is_the_users", [False, True])
def test_with_all_nodes_gone_the_command_stops_and_later_goes_on(ray, expected, is_the_users, monkeypatch):
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 0)
    ray.connected = is_the_users
    ray.on_task_done = lambda: setattr(ray, "members", [NODE | {"Alive": False}])

    with pytest.raises(RunError, match="None has joined"):
        run_small(ray="auto")

    stored = airfed.load_results("out").runs[0]
    assert (stored.status, stored.rounds) == ("unfinished", 1)
    assert ray.connected == is_the_users
    assert not (ray.connected and ray.waiting)
    assert numbers(run_small().runs[0]) == expected


def test_a_cluster_that_stops_answering_is_told_in_words(ray):
    def fail():
        raise errors.RpcError("the head is gone")

    ray.on_look = fail

    with pytest.raises(RunError, match=r"the cluster failed.*\nthe head is gone"):
        run_small(ray="auto")


def test_a_local_cluster_stays_on_loopback_though_ray_was_imported_earlier(ray, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "the user's")
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    before = dict(os.environ)

    run_small(ray="local")

    assert not ray.could_leave_loopback
    assert cluster.LOOPBACK_ONLY.items() <= ray.variables.items()
    assert Path(ray.variables["HOME"], "ray_bootstrap_config.yaml").exists()
    assert ray._private.ray_constants.ENABLE_RAY_CLUSTER
    assert all(os.environ.get(name) == before.get(name) for name in cluster.LOOPBACK_ONLY)


class Counting(extend.Ideal):
    def aggregate(self, updates, weights, round_):
        calls = round_.memory.get("calls", np.zeros(1))
        calls += 1
        delivery = super().aggregate(updates, weights, round_)
        return extend.Delivery(delivery.update, delivery.arrived, {"calls": calls.item()}, {"calls": calls})


@pytest.mark.usefixtures("ray")
def test_a_link_may_change_its_memory_in_place():
    run = run_small({"link": {"kind": Counting}}, ray="auto").runs[0]

    assert [row["calls"] for row in run.rows] == [1, 2, 3, 4], run.error


@pytest.mark.parametrize(
    "death", [errors.WorkerCrashedError(), errors.NodeDiedError("gone"), errors.OutOfMemoryError("full")]
)
def test_a_worker_that_is_lost_again_and_again_is_told_as_dead(ray, death):
    ray.task_errors = [death] * driver.ATTEMPTS

    assert "worker died 3 times" in run_small(ray="auto").runs[0].error


def test_an_error_of_the_task_is_told_as_itself(ray):
    cause = ModuleNotFoundError("No module named 'numba'")
    text = f"Traceback (most recent call last):\nModuleNotFoundError: {cause}"
    # Given no address, the error would look up this machine's.
    raised = errors.RayTaskError("_serve", text, cause, proctitle="ray::_serve", pid=1, ip="127.0.0.1")
    ray.task_errors = [raised.as_instanceof_cause()] * driver.ATTEMPTS

    error = run_small(ray="auto").runs[0].error

    assert "No module named 'numba'" in error and "same airfed and libraries" in error
    assert "died" not in error and "\x1b" not in error


def test_a_node_with_another_airfed_trains_nothing(ray, monkeypatch):
    put = ray.put
    monkeypatch.setattr(ray, "put", lambda sent: ("9.9", *sent[1:]) if type(sent) is tuple else put(sent))

    run = run_small(ray="auto").runs[0]

    assert (run.status, run.rounds) == ("failed", 0)
    assert f"node has airfed {airfed.__version__}, and the command has 9.9" in run.error


@pytest.mark.parametrize(("visible", "given", "expected"), [(None, 1, "cuda:1"), ("4,6", "6", "cuda:1")])
def test_a_reused_worker_takes_the_gpu_of_each_task(ray, monkeypatch, visible, given, expected):
    asked = []
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr(cluster._loops, "attempt", lambda *given: asked.append(given[3].processor.device))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    dataset = SimpleNamespace(full_digest="", classes=2, train=[])
    request = SegmentRequest(None, 1, Processor("cuda"), 1)

    for gpu in (visible[0] if visible else 0, given):
        ray.get_gpu_ids = lambda gpu=gpu: [gpu]
        cluster._serve(airfed.__version__, "", b"", dataset, request)

    assert asked == ["cuda:0", expected]
