"""Simulate and design federated learning over radio links.

The names in `__all__` are the public API. They load on first use, so that importing is quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from airfed.core.errors import AirfedWarning, InputError, RunError

if TYPE_CHECKING:
    from airfed.api import (
        Design,
        Reproduction,
        Results,
        Run,
        Search,
        Trace,
        Verification,
        bundle,
        catalogue,
        design,
        init,
        load_results,
        load_search,
        measure_link,
        plot_designs,
        plot_link,
        plot_trade_off,
        reproduce,
        run,
        search,
        trace,
        verify,
    )

__version__ = "0.3.0"
__all__ = [
    "AirfedWarning",
    "Design",
    "InputError",
    "Reproduction",
    "Results",
    "Run",
    "RunError",
    "Search",
    "Trace",
    "Verification",
    "bundle",
    "catalogue",
    "design",
    "init",
    "load_results",
    "load_search",
    "measure_link",
    "plot_designs",
    "plot_link",
    "plot_trade_off",
    "reproduce",
    "run",
    "search",
    "trace",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"airfed has no attribute {name!r}. It offers: {', '.join(__all__)}")
    return getattr(importlib.import_module("airfed.api"), name)


def __dir__() -> list[str]:
    return __all__
