"""What names a run and, without the seed, its series."""

import functools
from dataclasses import dataclass
from typing import Any, Self

from airfed.core.digests import digest_of_json
from airfed.experiments.experiment import Experiment
from airfed.experiments.revisions import revisions_of
from airfed.links.base import Plan
from airfed.plugins.plugin import former_identity, plugins_in
from airfed.training.settings import Cosine

NUMERICS_VERSION = 1
"""Rises with each release that changes the numbers of any run. Stored runs of another one are not reused."""


@dataclass(frozen=True)
class Identity:
    """All that decides a run's numbers."""

    settings: dict[str, Any]
    """In SI units, without those at their default. Data and plug-ins count by their content."""
    revisions: dict[str, int]
    """Of the components whose numbers a correction has changed."""
    plan_revision: int
    """For a correction that touches only some seeds of a series."""
    former_settings: dict[str, Any]
    """`settings` as release 0.1.0 had them. They differ in the names of plug-ins."""
    former_is_sound: bool
    """Whether a run that 0.1.0 stored under that name has today's numbers."""

    @classmethod
    def of(cls, experiment: Experiment, data_digest: str, plan: Plan) -> Self:
        # Where the rounds only say when to stop, a longer run continues a shorter one.
        rounds_matter = plan.depends_on_rounds or isinstance(experiment.training.schedule, Cosine)

        def complete(settings: dict[str, Any]) -> dict[str, Any]:
            settings.pop("rounds", None)
            if rounds_matter:
                settings["rounds"] = experiment.rounds
            return with_data_digest(settings, data_digest)

        revisions = revisions_of(experiment.model_dump(mode="json", context="si"))
        is_corrected = bool(revisions or plan.revision)
        plugins = list(plugins_in(experiment))
        plugins_were_seen = all(plugin.former_name.is_sound for plugin in plugins)
        settings = complete(experiment.identity())
        return cls(
            settings=settings,
            revisions=revisions,
            plan_revision=plan.revision,
            former_settings=complete(former_identity(experiment)) if plugins else settings,
            former_is_sound=plugins_were_seen and not is_corrected,
        )

    @property
    def seed(self) -> int:
        return self.settings.get("seed", 0)

    @functools.cached_property
    def name(self) -> str:
        revisions = dict(self.revisions)
        if self.plan_revision:
            revisions["plan"] = self.plan_revision
        return _name(self.settings, revisions)

    @property
    def series(self) -> str:
        """The name that all seeds share. Runs of it form one series for each number of rounds."""
        return _name(_without(self.settings, "seed", "rounds"), self.revisions)

    def former_name(self, seed: int) -> str:
        """Return what release 0.1.0 called the run of this series with `seed`."""
        settings = _without(self.former_settings, "seed")
        if seed:
            settings["seed"] = seed
        return _name(settings, {})


def with_data_digest(settings: dict[str, Any], digest: str) -> dict[str, Any]:
    """Put the data's content in the place of their path."""
    return settings | {"data": _without(settings["data"], "path") | {"digest": digest}}


def _name(settings: dict[str, Any], revisions: dict[str, int]) -> str:
    if revisions:
        settings = settings | {"revisions": revisions}
    return digest_of_json(settings | {"numerics": NUMERICS_VERSION})


def _without(table: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in keys}
