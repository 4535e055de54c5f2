"""Flower's simulation on a Ray that stays on this machine."""

import os
import sys
from typing import Any

from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from airfed.core.errors import InputError
from airfed.engine.cluster import keep_ray_on_loopback, no_cloud_lookup


def run_local_simulation(
    server_app: ServerApp,
    client_app: ClientApp,
    num_supernodes: int,
    *,
    backend_config: dict[str, dict[str, Any]] | None = None,
    **options: Any,
) -> None:
    """Run Flower's `run_simulation` on a Ray of its own, which contacts no other machine.

    Ray does not ask the clouds' metadata servers where it runs. For the rest of the process, Ray keeps to the
    loopback address, and its telemetry and Flower's are off.

    Args:
        server_app: The server.
        client_app: What each client runs.
        num_supernodes: The number of clients.
        backend_config: As in Flower: `client_resources` for each client, and `init_args` for `ray.init`.
        **options: Further arguments of `run_simulation`, such as `verbose_logging`.

    Example:
        >>> from flwr.clientapp import ClientApp
        >>> from flwr.serverapp import ServerApp
        >>> from airfed.flower import run_local_simulation, stable_id
        >>> server, client = ServerApp(), ClientApp(mods=[stable_id])
        >>> config = {"client_resources": {"num_cpus": 1}, "init_args": {"num_cpus": 2}}
        >>> run_local_simulation(server, client, 5, backend_config=config)  # doctest: +SKIP
    """
    init_args = _with_underscores(_with_underscores(backend_config or {}).get("init_args", {}))
    if init_args.get("address") not in (None, "local"):
        raise InputError(
            f"run_local_simulation starts a Ray of its own, so it cannot join {init_args['address']}. "
            "Remove the address, or call Flower's run_simulation."
        )
    _stop_flowers_telemetry()
    keep_ray_on_loopback()
    import ray
    from flwr.simulation import run_simulation

    if ray.is_initialized():
        raise InputError("run_local_simulation starts a Ray of its own. Call ray.shutdown() before it.")
    # Flower uses a Ray that is running. Had it to start one, the apps too would get the stand-in home folder.
    with no_cloud_lookup() as real_home:
        # As under Flower's own start, the clients can import what the script can.
        variables = real_home | {"PYTHONPATH": os.pathsep.join(sys.path)}
        defaults = {"include_dashboard": False, "logging_level": "warning"}
        ray.init(**defaults | init_args | {"address": "local"}, runtime_env={"env_vars": variables})
    try:
        run_simulation(server_app, client_app, num_supernodes, backend_config=backend_config, **options)
    finally:
        ray.shutdown()


def _with_underscores(table: dict[str, Any]) -> dict[str, Any]:
    """Flower also takes its keys with hyphens."""
    return {key.replace("-", "_"): value for key, value in table.items()}


def _stop_flowers_telemetry() -> None:
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
    from flwr.supercore import telemetry

    # Flower reads the variable when it is imported, which the app may have done long ago.
    telemetry.FLWR_TELEMETRY_ENABLED = "0"
