"""Workers on a Ray cluster."""

import atexit
import contextlib
import os
import pickle
import shutil
import site
import socket
import tempfile
import urllib.parse
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from airfed.core.errors import InputError
from airfed.core.threads import usable_cores
from airfed.data.dataset import Dataset
from airfed.engine.stretches import Outcome, Stretch, Work, Workbench, settled
from airfed.store.state import Failure

LOOPBACK_ONLY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Set before Ray is imported, these turn off its telemetry and keep it to this machine, on any system."""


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


class RayWorkers:
    """`address` is "local", "auto" or HOST:PORT. A connection that the user has opened is used as it is."""

    def __init__(self, address: str, *, workers: int | None, threads: int, device: str) -> None:
        if address == "local":
            os.environ.update(LOOPBACK_ONLY)
        try:
            import ray
        except ModuleNotFoundError as error:
            raise InputError(
                "--ray needs the extra of that name: pip install '.[ray]' in a clone."
            ) from error
        self._ray, self._limit = ray, workers
        self._needs = {"CPU": threads} | ({"GPU": 1} if device == "cuda" else {})
        self._stored: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._ours = not ray.is_initialized()
        if self._ours:
            self._connect(address, (workers or max(1, usable_cores() // threads)) * threads)
        if not self._room():
            self.close()
            raise InputError(f"--ray {address}: no node has what one run needs, {self._needs}.")
        # The driver retries, so that it alone decides when a run has failed.
        options = {"num_cpus": threads, "num_gpus": self._needs.get("GPU", 0), "max_retries": 0}
        # Without max_calls, Ray would start a new process for each task on a GPU.
        self._task = ray.remote(**options, max_calls=0)(_serve)

    def _connect(self, address: str, cores: int) -> None:
        if address == "local":
            with no_cloud_lookup() as restored:
                options = {"include_dashboard": False, "runtime_env": {"env_vars": restored}}
                self._ray.init(address, num_cpus=cores, logging_level="error", **options)
            return
        try:
            if address != "auto":
                # Ray would keep trying for many minutes.
                where = urllib.parse.urlsplit(address if "//" in address else f"//{address}")
                if where.port is None:
                    raise ValueError("it has no port")
                socket.create_connection((where.hostname, where.port), timeout=5).close()
            self._ray.init(address, logging_level="error")
        except (OSError, ValueError) as error:
            raise InputError(
                f'--ray {address} is not a running cluster ({error}). Give its HOST:PORT, or "local".'
            ) from error

    def _room(self) -> int:
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        return sum(
            int(min(node.get(name, 0) // need for name, need in self._needs.items())) for node in nodes
        )

    def size(self) -> int:
        return self._limit or max(1, self._room())

    def submit(self, work: Work, stretch: Stretch, on_round: Callable[[int], None]) -> Future[Outcome]:
        if isinstance(work.parcel, Failure):
            return settled(work.parcel)
        for owner, content in ((work, work.parcel), (work.dataset, work.dataset)):
            if owner not in self._stored:
                self._stored[owner] = self._ray.put(content)
        return self._task.remote(work.token, self._stored[work], self._stored[work.dataset], stretch).future()

    def close(self) -> None:
        if self._ours:
            self._ray.shutdown()


_held: dict[tuple[str, int, int], Dataset] = {}
_bench = Workbench()


def _serve(token: str, parcel: bytes, dataset: Dataset, stretch: Stretch) -> Outcome:
    # Each task unpacks a new object, and what was derived from the last one, or sent to a GPU, would be lost.
    key = dataset.digest, dataset.classes, len(dataset.train)
    if key not in _held:
        _held.clear()
    return _bench.attempt(token, lambda: pickle.loads(parcel), _held.setdefault(key, dataset), stretch)
