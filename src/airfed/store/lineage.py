"""Which stored runs are seeds of one series, and which are older than a correction."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from airfed.core.digests import digest_of_json
from airfed.experiments.identity import Identity
from airfed.experiments.revisions import ROLES, revisions_of, tables_in
from airfed.store.run import Run


def by_series(runs: Sequence[Run]) -> list[list[Run]]:
    """Group runs that differ only in their seed, and mark the older ones."""
    lineage = _Lineage(runs)
    groups = collections.defaultdict(list)
    for run in runs:
        series, older = lineage.place(run)
        groups[series, older, run.settings["rounds"]].append(replace(run, older=older))
    return list(groups.values())


class _Lineage:
    """A run of format 1 holds no identity. It joins the series of newer runs that its folder's name fits."""

    def __init__(self, runs: Sequence[Run]) -> None:
        identities = [run._identity for run in runs if run._identity]
        self._newest_plans: dict[tuple[str, int], int] = collections.defaultdict(int)
        for identity in identities:
            key = identity.series, identity.seed
            self._newest_plans[key] = max(self._newest_plans[key], identity.plan_revision)

        seeds = {run.settings["seed"] for run in runs if not run._identity}
        kinds = {(one.series, one.former_name(0), one.former_is_sound): one for one in identities}
        self._heirs: dict[str, list[Identity]] = collections.defaultdict(list)
        for identity in kinds.values():
            for seed in seeds:
                self._heirs[identity.former_name(seed)].append(identity)

    def place(self, run: Run) -> tuple[str, bool]:
        """Return the name of a run's series, and whether the run is older."""
        revisions = revisions_of(run.si_settings)
        if identity := run._identity:
            newest_plan = self._newest_plans[identity.series, identity.seed]
            is_corrected = identity.revisions != revisions or identity.plan_revision < newest_plan
            return identity.series, run.older or is_corrected
        heirs = self._heirs[run.folder.name.partition("-")[0]]
        # Two heirs mean that the old name did not tell two computations apart.
        is_unsound = len({heir.series for heir in heirs}) > 1 or not all(
            heir.former_is_sound for heir in heirs
        )
        older = run.older or is_unsound or bool(revisions) or _has_live_object(run.si_settings)
        if heirs and not older:
            return heirs[0].series, False
        return digest_of_json(_deciding(run.si_settings) | {"seed": None}), older


def _has_live_object(si_settings: Mapping[str, Any]) -> bool:
    """Tell whether a plug-in was given as an object. Data were named soundly, by their samples."""
    for key, table in tables_in(si_settings):
        is_plugin = key != "data" and key.rpartition(".")[2] in ROLES and "source" in table
        if is_plugin and ":" not in table["kind"]:
            return True
    return False


def _deciding(table: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out where content came from, if its digest stands beside it."""
    origins = ("path", "source") if "digest" in table else ()
    kept = {key: value for key, value in table.items() if key not in origins}
    return {key: _deciding(value) if isinstance(value, Mapping) else value for key, value in kept.items()}
