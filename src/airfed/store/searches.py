"""What a search tried and found."""

from typing import Any

from airfed.experiments.targets import TO_TARGET
from airfed.store.conclusions import Conclusion
from airfed.store.records import DataSummary, Record
from airfed.store.state import Status


class Attempt(Record):
    """One run of a search."""

    step: int
    """The place of its value on the grid."""
    run: str
    """The name of its folder."""
    status: Status
    final: float | None
    met: bool
    energy_j: float | None
    peak_power_w: float | None
    notes: list[str]
    measured: tuple[float, float, float] | None = None
    """Where a cost to the target is searched: its value, and the ends of what that stands for."""


class SeedSearch(Record):
    """The search on one seed."""

    seed: int
    attempts: list[Attempt]
    error: str | None = None
    """Of a run that failed, after which nothing is known."""

    @property
    def minimum(self) -> Attempt | None:
        met = [] if self.error else [attempt for attempt in self.attempts if attempt.met]
        return min(met, key=lambda attempt: attempt.step, default=None)


class Trial(Record):
    """One combination of the tuned settings, searched on the tuning seeds."""

    settings: dict[str, Any]
    walks: list[SeedSearch]


class CaseSearch(Record):
    """One case at one swept point."""

    case: str | None
    point: dict[str, Any]
    has_setting: bool
    """The error-free link, for one, has no power to lower."""
    starts_at_lowest: bool = False
    """Whether the setting is known to take no value below its first."""
    data: DataSummary = DataSummary()
    bottom: int
    top: int
    """With `bottom`, the steps at the ends of its range."""
    trials: list[Trial]
    tuned: dict[str, Any]
    walks: list[SeedSearch]
    settings: dict[str, Any]
    """Every setting of one of its runs."""


class SearchRecord(Conclusion):
    command = "search"
    suffix = ".search.json"

    key: str
    values: list[Any]
    """The grid, as it would be typed."""
    metric: str
    target: float
    baseline: str | None
    contenders: list[CaseSearch]
    budget: str | None = None
    """In words, if the target had to be met within one."""
    is_airtime: bool = False
    """Whether the time of all runs was that of their transmissions alone."""
    versions: list[dict[str, Any]]

    @property
    def is_measured(self) -> bool:
        """Whether it lowered a cost to the target. Its grid then has one empty value."""
        return self.key in TO_TARGET
