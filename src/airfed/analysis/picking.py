"""The runs that meet the conditions of `Results.where`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from airfed.analysis.series import setting_of
from airfed.core.errors import InputError, suggest
from airfed.core.scales import is_same
from airfed.core.text import as_data, as_text, as_toml, leaves
from airfed.store.run import Run


def pick(runs: Sequence[Run], conditions: Mapping[str, Any]) -> list[Run]:
    picked = list(runs)
    for key, wanted in conditions.items():
        if all(_value(run, key) is None for run in runs):
            known = {"status", *(name for run in runs for name, _ in leaves(run.settings))}
            advice = "They have no [cases]." if key == "case" else suggest(key, known)
            raise InputError(f'These runs have no "{key}". {advice}')
        wanted = wanted.tolist() if isinstance(wanted, np.ndarray | np.generic) else wanted
        allowed = [wanted, *wanted] if isinstance(wanted, list | tuple | set | range) else [wanted]
        present = dict.fromkeys(as_text(_value(run, key)) for run in picked)
        for one in allowed[1:] or allowed:
            # A misspelt entry of a list must not go unnoticed.
            if not any(_matches(_value(run, key), (one, wanted)) for run in picked):
                raise InputError(f"No run here has {key} = {as_toml(one)}. There are: {', '.join(present)}.")
        picked = [run for run in picked if _matches(_value(run, key), allowed)]
    return picked


def _value(run: Run, key: str) -> Any:
    return run.status if key == "status" else setting_of(run, key)


def _matches(value: Any, allowed: Sequence[Any]) -> bool:
    """A component also goes by its kind."""
    kind = value.get("kind") if isinstance(value, Mapping) else value
    return any(is_same(value, as_data(one)) or is_same(kind, as_data(one)) for one in allowed)
