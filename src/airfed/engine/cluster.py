"""Workers on a Ray cluster."""

import atexit
import contextlib
import os
import pickle
import shutil
import site
import socket
import tempfile
import time
import urllib.parse
import warnings
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import airfed
from airfed.core.errors import AirfedWarning, InputError, RunError
from airfed.core.threads import usable_cores
from airfed.data.dataset import Dataset
from airfed.engine.segments import LoopCache, Outcome, SegmentRequest, Work, settled
from airfed.store.state import Failure, Row

LOOPBACK_ONLY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Set before Ray is imported, these turn off its telemetry and keep it to this machine, on any system."""
PATIENCE_SECONDS = 600.0
"""How long a cluster may be without a node for a run. We assume that an autoscaler adds one sooner."""
_ALL_GPUS_IN_SIGHT = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
"""Ray would hide all but a task's own. CUDA looks only once, so a reused worker would keep its first GPU."""
_GOES_ON = "The same command then goes on from what is stored."


@contextlib.contextmanager
def no_cloud_lookup() -> Iterator[dict[str, str]]:
    """Start Ray in here. Yields the variables that give its workers their real home folder back.

    Even with telemetry off, Ray asks the clouds' metadata servers where it runs, unless the home folder
    holds a cluster file.
    """
    home, stand_in = str(Path.home()), tempfile.mkdtemp(prefix="airfed-ray-")
    # Ray reads the file some time after it has started.
    atexit.register(shutil.rmtree, stand_in, ignore_errors=True)
    Path(stand_in, "ray_bootstrap_config.yaml").write_text("{}")
    variables = {"HOME": stand_in, "USERPROFILE": stand_in, "PYTHONUSERBASE": site.getuserbase()}
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield {"HOME": home, "USERPROFILE": home}
    finally:
        os.environ.clear()
        os.environ.update(before)


def keep_ray_on_loopback() -> Callable[[], None]:
    """Keep Ray to this machine, also if it was imported earlier. Return a function that undoes this."""
    variables_before = {name: os.environ[name] for name in LOOPBACK_ONLY if name in os.environ}
    os.environ.update(LOOPBACK_ONLY)
    import ray

    # Ray's own processes read the variables. This one has read them once, when it imported Ray, and no public
    # function makes it read them again.
    constants = ray._private.ray_constants
    was_enabled = constants.ENABLE_RAY_CLUSTER
    constants.ENABLE_RAY_CLUSTER = False

    def undo() -> None:
        constants.ENABLE_RAY_CLUSTER = was_enabled
        for name in LOOPBACK_ONLY:
            del os.environ[name]
        os.environ.update(variables_before)

    return undo


class RayWorkers:
    """`address` is "local", "auto" or HOST:PORT. A connection that the user has opened is used as it is."""

    def __init__(self, address: str, *, workers: int | None, threads: int, device: str) -> None:
        try:
            import ray
        except ModuleNotFoundError as error:
            raise InputError(
                "--ray needs the extra of that name: pip install '.[ray]' in a clone."
            ) from error
        self._ray = ray
        self._address = address
        self._limit = workers
        self._needs = {"CPU": threads} | ({"GPU": 1} if device == "cuda" else {})
        self._stored: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._tasks: dict[Future[Outcome], Any] = {}
        self._without_room_since: float | None = None
        self._ours = not ray.is_initialized()
        if self._ours and address == "local":
            self._start(cores=(workers or max(1, usable_cores() // threads)) * threads)
        elif self._ours:
            self._connect()
        # The driver retries, so that it alone decides when a run has failed.
        options: dict[str, Any] = {
            "num_cpus": threads,
            "num_gpus": self._needs.get("GPU", 0),
            "max_retries": 0,
        }
        if device == "cuda":
            options["runtime_env"] = {"env_vars": _ALL_GPUS_IN_SIGHT}
        # Without max_calls, Ray would start a new process for each task on a GPU.
        self._task = ray.remote(**options, max_calls=0)(_serve)

    def _start(self, cores: int) -> None:
        with contextlib.ExitStack() as guards:
            # The user's later connections may be to other machines.
            guards.callback(keep_ray_on_loopback())
            restored = guards.enter_context(no_cloud_lookup())
            options = {"include_dashboard": False, "runtime_env": {"env_vars": restored}}
            self._ray.init("local", num_cpus=cores, logging_level="error", **options)
        # Any other cluster may grow, and only does so when tasks wait for it.
        if not self._room():
            self.close()
            raise InputError(self._no_room)

    def _connect(self) -> None:
        if self._address != "auto":
            _require_listener(self._address)
        try:
            self._ray.init(self._address, logging_level="error")
        except (OSError, ValueError, RuntimeError, self._ray.exceptions.RayError) as error:
            self.close()
            # Ray wraps the reason in a bare "Failed to connect".
            reason = str(error.__cause__ or error).strip()
            raise InputError(
                f"--ray {self._address}: no cluster could be joined. This machine must be one of its nodes "
                "(ray start --address HOST:PORT), with the same versions of Ray and Python. Or use "
                f'"local". Ray says:\n{reason}'
            ) from error

    @property
    def _no_room(self) -> str:
        needs = " and ".join(f"{count} {name}" for name, count in self._needs.items())
        return f"--ray {self._address}: no node has what one run needs, {needs}."

    def _room(self) -> int:
        with self._reaching_the_cluster():
            nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        return sum(
            int(min(node.get(name, 0) // need for name, need in self._needs.items())) for node in nodes
        )

    @contextlib.contextmanager
    def _reaching_the_cluster(self) -> Iterator[None]:
        try:
            yield
        except self._ray.exceptions.RayError as error:
            raise RunError(
                f"--ray {self._address}: the cluster failed. Restore it. {_GOES_ON}\n{error}"
            ) from error

    def size(self) -> int:
        return self._limit or max(1, self._room())

    def submit(self, work: Work, request: SegmentRequest, on_round: Callable[[Row], None]) -> Future[Outcome]:
        if isinstance(work.parcel, Failure):
            return settled(work.parcel)
        with self._reaching_the_cluster():
            for owner, content in ((work, work.parcel), (work.dataset, work.dataset)):
                if owner not in self._stored:
                    self._stored[owner] = self._ray.put(content)
            parcel, dataset = self._stored[work], self._stored[work.dataset]
            task = self._task.remote(airfed.__version__, work.token, parcel, dataset, request)
        future = task.future()
        self._tasks = self._unfinished_tasks() | {future: task}
        self._without_room_since = None
        return future

    def _unfinished_tasks(self) -> dict[Future[Outcome], Any]:
        return {future: task for future, task in self._tasks.items() if not future.done()}

    def is_death(self, error: BaseException) -> bool:
        errors = self._ray.exceptions
        deaths = (
            errors.WorkerCrashedError,
            errors.OutOfMemoryError,
            errors.NodeDiedError,
            errors.LocalRayletDiedError,
            errors.ObjectLostError,
        )
        return isinstance(error, deaths)

    def check(self) -> None:
        """Ray keeps a task that no node can take for ever."""
        minutes = f"{PATIENCE_SECONDS / 60:g} minutes"
        if self._room():
            self._without_room_since = None
        elif self._without_room_since is None:
            self._without_room_since = time.monotonic()
            message = f"{self._no_room} Waiting up to {minutes} for one to join."
            warnings.warn(message, AirfedWarning, stacklevel=1)
        elif time.monotonic() - self._without_room_since >= PATIENCE_SECONDS:
            raise RunError(
                f"{self._no_room} None has joined in {minutes}. Add one, or ask for less. {_GOES_ON}"
            )

    def close(self) -> None:
        if self._ours:
            self._ray.shutdown()
            return
        # The user's connection lives on, and a cluster would grow for tasks that nobody awaits.
        for task in self._unfinished_tasks().values():
            self._ray.cancel(task)


def _require_listener(address: str) -> None:
    """Ray would keep trying for many minutes."""
    try:
        where = urllib.parse.urlsplit(address if "//" in address else f"//{address}")
        if where.port is None:
            raise ValueError("it has no port")
        socket.create_connection((where.hostname, where.port), timeout=5).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f'--ray {address} is not a running cluster ({error}). Give its HOST:PORT, or "local".'
        ) from error


def _given_gpu() -> str:
    """Return the GPU that Ray has given to the present task."""
    import ray
    import torch

    if torch.cuda.device_count() < 2:
        return "cuda"
    [given] = map(str, ray.get_gpu_ids())
    # A scheduler may have left the node some of its GPUs. Ray knows them by the names in this list.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return f"cuda:{visible.split(',').index(given) if visible else given}"


_held: dict[tuple[str, int, int], Dataset] = {}
_loops = LoopCache()


def _serve(version: str, token: str, parcel: bytes, dataset: Dataset, request: SegmentRequest) -> Outcome:
    if version != airfed.__version__:
        # Its numbers would be stored as those of the other release.
        raise RuntimeError(f"This node has airfed {airfed.__version__}, and the command has {version}.")
    # Each task unpacks a new object, and what was derived from the last one, or sent to a GPU, would be lost.
    key = dataset.full_digest, dataset.classes, len(dataset.train)
    if key not in _held:
        _held.clear()
    if request.processor.device == "cuda":
        request = request.on(_given_gpu())
    return _loops.attempt(token, lambda: pickle.loads(parcel), _held.setdefault(key, dataset), request)
