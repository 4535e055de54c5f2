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
    return [_one_for_each_seed(group) for group in groups.values()]


def _one_for_each_seed(runs: Sequence[Run]) -> list[Run]:
    """A run that is there twice must not narrow an interval. The further copy counts, and then the newer."""
    ranked = sorted(runs, key=lambda run: (run.rounds, run._identity is not None))
    by_seed = {run.settings["seed"]: run for run in ranked}
    return [by_seed[seed] for seed in sorted(by_seed)]


class _Lineage:
    """Places each run among the others of its folder."""

    def __init__(self, runs: Sequence[Run]) -> None:
        identities = [run._identity for run in runs if run._identity]
        self._newest_plans: dict[tuple[str, int], int] = collections.defaultdict(int)
        """The highest revision of the plan, by series and seed."""
        for identity in identities:
            key = identity.series, identity.seed
            self._newest_plans[key] = max(self._newest_plans[key], identity.plan_revision)

        self._heirs: dict[str, list[Identity]] = collections.defaultdict(list)
        """For each name of format 1, the newer series in which some seed would have had it."""
        former_seeds = {run.settings["seed"] for run in runs if not run._identity}
        # The seeds of a series mostly give the same names, so one of them stands for all.
        unlike = {(one.series, one.former_name(0), one.former_is_sound): one for one in identities}
        for identity in unlike.values():
            for seed in former_seeds:
                self._heirs[identity.former_name(seed)].append(identity)

    def place(self, run: Run) -> tuple[str, bool]:
        """Return the name of a run's series, and whether the run is older."""
        identity = run._identity
        if identity is None:
            return self._place_without_identity(run)
        component_is_revised = identity.revisions != revisions_of(run.si_settings)
        plan_is_revised = identity.plan_revision < self._newest_plans[identity.series, identity.seed]
        return identity.series, run.older or component_is_revised or plan_is_revised

    def _place_without_identity(self, run: Run) -> tuple[str, bool]:
        """A run of format 1 joins the newer series that its folder's name fits, or else its own like."""
        name, _, _ = run.folder.name.partition("-")
        heirs = self._heirs[name]
        name_is_ambiguous = len({heir.series for heir in heirs}) > 1
        name_is_unsound = _has_live_object(run.si_settings) or not all(heir.former_is_sound for heir in heirs)
        is_revised = bool(revisions_of(run.si_settings))
        older = run.older or name_is_ambiguous or name_is_unsound or is_revised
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
