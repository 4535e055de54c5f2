"""The software and the device that trained a run."""

import functools
import platform
from collections.abc import Mapping
from importlib import metadata
from typing import Any


@functools.cache
def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("airfed", "torch", "numpy", "numba", "scipy")}
    return libraries | {"python": platform.python_version(), "machine": platform.machine()}


def optional_versions(si_settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the versions of the extras that a run with these settings computes with."""
    match si_settings:
        case {"link": {"channel": {"kind": "sionna"}}}:
            return _sionna()
    return {}


def _sionna() -> dict[str, str]:
    # The package is asked, since it is distributed under two names. This import loads none of its parts.
    import sionna

    return {"sionna": sionna.__version__}


def differences(stored: Mapping[str, str], hardware: Mapping[str, str]) -> str:
    """Name what a run was trained with that is not used now, or return "".

    Our own version does not count, since the identity tells when it changes any number.
    """
    now = versions() | dict(hardware)
    if "sionna" in stored:
        now |= _sionna()
    changed = [name for name in now if name != "airfed" and stored.get(name, now[name]) != now[name]]
    return ", ".join(f"{name} {stored[name]} (now {now[name]})" for name in changed)
