"""What names a run and, without the seed, its series."""

import functools
from dataclasses import dataclass
from typing import Any, Self

from airfed.core.digests import digest_of_json
from airfed.experiments.experiment import Experiment
from airfed.links.base import Plan
from airfed.networks.catalogue import Network, UserNetwork

NUMERICS_VERSION = 1
"""Rises with each release that changes the numbers of any run. Stored runs of another one are not reused."""


@dataclass(frozen=True)
class Identity:
    """All that decides a run's numbers."""

    settings: dict[str, Any]
    """Every effective one, in SI units. Data and plug-ins count by their content."""

    @classmethod
    def of(cls, experiment: Experiment, data_digest: str, plan: Plan, *, varies_target: bool = False) -> Self:
        """A target changes no number. It counts only where the sweep or a case varies it."""
        settings = with_data_digest(experiment.identity(), data_digest)
        if not varies_target:
            settings = _without(settings, "target")
        # Where the rounds only say when to stop, a longer run continues a shorter one.
        rounds_matter = plan.depends_on_rounds or experiment.training.schedule.depends_on_rounds
        rounds_matter |= bool(experiment.privacy and experiment.privacy.epsilon)
        rounds_matter |= _may_read_rounds(experiment.network)
        return cls(settings if rounds_matter else _without(settings, "rounds"))

    @functools.cached_property
    def name(self) -> str:
        return digest_of_json([NUMERICS_VERSION, self.settings])

    @property
    def series(self) -> str:
        """The name that all seeds share. Runs of it form one series for each number of rounds."""
        return digest_of_json([NUMERICS_VERSION, _without(self.settings, "seed", "rounds")])


def with_data_digest(settings: dict[str, Any], digest: str) -> dict[str, Any]:
    """Put the data's content in the place of their paths."""
    return settings | {"data": _without(settings["data"], "path", "test_path") | {"digest": digest}}


def _may_read_rounds(network: Network) -> bool:
    """A user's `plan` is told the rounds, and may set a step size or a period by them."""
    return isinstance(network, UserNetwork) and hasattr(network.target, "plan")


def _without(table: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in keys}
