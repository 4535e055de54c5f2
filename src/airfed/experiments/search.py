"""The `[search]` table: which setting to lower, over which values, and what a run must reach."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, StrictStr, model_validator

from airfed.core.component import Component, Positive, Seed
from airfed.core.errors import InputError, SettingError
from airfed.core.faults import validated
from airfed.core.scales import Scale, is_number, is_same, quantities, scale_of
from airfed.core.text import as_toml
from airfed.experiments.axes import Axes, check_axes, read_axes
from airfed.experiments.targets import TO_TARGET, CostLimit

MAX_BISECTED = 10_000
MAX_LISTED = 1_000


@dataclass(frozen=True)
class SearchGrid:
    """The values that a search may try, rising."""

    values: list[Any]
    """As they would be typed."""
    is_bisected: bool
    """Or else they are tried from the first on."""

    @functools.cached_property
    def scale(self) -> Scale:
        return grid_scale(self.values)

    def steps_between(self, ends: Any) -> range | None:
        """Return the places from one of its values to a higher one, if `ends` are such a pair."""
        if not (isinstance(ends, list) and len(ends) == 2):
            return None
        places = [[place for place, value in enumerate(self.values) if is_same(value, end)] for end in ends]
        if not all(places) or places[0] >= places[1]:
            return None
        return range(places[0][0], places[1][0] + 1)


class SearchSettings(Component):
    """What `airfed search` looks for: the minimum of one setting with which training meets a target."""

    lowest: StrictStr
    """The dotted key of the setting to lower, such as "link.max_power". If [sweep] lists it too, the search
    ignores that list. It may also be a cost to the target, such as "time_to_target_s", which `tune` alone
    then lowers."""
    target: Positive | None = None
    """The accuracy that a run's last evaluation must reach, such as 0.9. In regression it is a loss gap, or
    else a loss, to get down to. Without it, that is the experiment's `target`."""
    within: StrictStr | None = None
    """A budget, such as "total_time_s=30 s". A run then meets the target if any evaluation within the budget
    does."""
    between: tuple[Any, ...] | None = None
    """The lowest and the highest value to try, such as ["-70 dBm", "10 dBm"]. Give these with `step`, or
    else give `values`."""
    step: Any = None
    """The spacing of the values between the two ends, such as "1 dB". The highest value is always among
    them."""
    values: Annotated[tuple[Any, ...], Field(max_length=MAX_LISTED)] | None = None
    """A rising list to try from its first value on, in place of `between` and `step`. [1, 2, 4, 8] would
    suit ports, devices or rounds."""
    tune: Any = None
    """A table of lists by dotted key, such as `{ "link.threshold" = [0.1, 0.3] }`. Each case gets the
    combination with the lowest minimum."""
    tuning_seeds: tuple[Seed, ...] = (1_000_000,)
    """The seeds on which `tune` chooses. None of them may be a seed whose result is reported."""
    baseline: StrictStr | None = None
    """The case to which the gaps are taken, or else the first. The option `--baseline` overrides it."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.lowest == "seed":
            raise SettingError(
                "lowest", '= "seed" cannot be searched. Name a setting such as "link.max_power".'
            )
        if not self.tuning_seeds or len(set(self.tuning_seeds)) < len(self.tuning_seeds):
            raise SettingError("tuning_seeds", "must list at least one seed, and none twice.")
        for key in ("between", "step", "values", "within"):
            if self.is_measured and getattr(self, key) is not None:
                raise SettingError(key, f'has no effect, since "{self.lowest}" is measured. Remove it.')
        self.grid()
        self.budget()
        return self

    @property
    def is_measured(self) -> bool:
        """Whether it lowers a result, and no setting."""
        return self.lowest in TO_TARGET

    def budget(self) -> CostLimit | None:
        try:
            return None if self.within is None else CostLimit.parse(self.within)
        except InputError as error:
            raise SettingError("within", f"= {as_toml(self.within)} {error}") from error

    @property
    def tuned_axes(self) -> Axes:
        return read_axes({} if self.tune is None else self.tune, "search.tune")

    def grid(self) -> SearchGrid:
        if self.is_measured:
            return SearchGrid([None], is_bisected=False)
        if self.values and (self.between or self.step is not None):
            raise SettingError("values", "cannot stand beside between and step. Remove one or the others.")
        if self.values:
            _require_rising("values", self.values)
            return SearchGrid(list(self.values), is_bisected=False)
        if not self.between:
            raise SettingError("between", "and step, or else values = [1, 2, 4], must say what to try.")
        if len(self.between) != 2:
            raise SettingError(
                "between", f'= {as_toml(self.between)} must be two ends, as in ["-70 dBm", "10 dBm"].'
            )
        if self.step is None:
            raise SettingError("step", 'is missing. Write how fine the answer should be, such as "1 dB".')
        return _stepped(self.between, self.step)


def read_search(table: Any) -> SearchSettings | None:
    if table is None:
        return None
    settings = validated(SearchSettings, table, "search")
    check_axes(settings.tuned_axes, "search.tune")
    return settings


def grid_scale(values: Sequence[Any]) -> Scale:
    """Return a grid as numbers. Powers are in decibels however they were typed, unless one is zero."""
    scale = scale_of(values)
    assert scale is not None
    typed = quantities(values)
    if scale.in_decibels or not (typed and all(typed) and typed[0].units.decibel):
        return scale
    unit = next(iter(typed[0].units.decibel))
    return Scale([one.number_in(unit) for one in typed], unit)


def _require_rising(key: str, values: Sequence[Any]) -> None:
    scale = scale_of(values)
    if scale is None or not all(map(math.isfinite, scale.numbers)):
        raise SettingError(
            key, f'= {as_toml(values)} must be numbers, or quantities of one kind, such as "-70 dBm".'
        )
    if sorted(set(scale.numbers)) != scale.numbers:
        raise SettingError(key, f"= {as_toml(values)} must rise from the first value to the last.")


def _stepped(between: Sequence[Any], step: Any) -> SearchGrid:
    _require_rising("between", between)
    (low, high, stride), unit = _in_one_unit(between, step)
    # Nothing says that more ports or devices are better, so whole numbers are never bisected.
    is_whole = all(isinstance(number, int) for number in (*between, step))
    limit = MAX_LISTED if is_whole else MAX_BISECTED
    steps = round((high - low) / stride, 9)
    if not 1 <= steps <= limit:
        cause = "is wider than the range" if steps < 1 else f"makes more values than the limit of {limit:,}"
        raise SettingError("step", f"= {as_toml(step)} {cause}.")
    numbers = [low + index * stride for index in range(math.ceil(steps))] + [high]
    if not is_whole:
        # Else 0.1 + 0.2 would name another run than 0.3 does, and a sum near zero would not be zero.
        digits = 9 - math.floor(math.log10(stride))
        numbers = [round(float(number), digits) + 0.0 for number in numbers]
    values = [f"{number:.12g} {unit}" if unit else number for number in numbers]
    return SearchGrid(values, is_bisected=not is_whole)


def _in_one_unit(between: Sequence[Any], step: Any) -> tuple[list[float], str]:
    """Return both ends and the step as numbers, with their unit."""
    ends = quantities(between)
    if ends is None:
        if not (is_number(step) and 0 < step < math.inf):
            raise SettingError(
                "step", f"= {as_toml(step)} must be a plain number above zero, as the ends are."
            )
        return [*between, step], ""
    decibel_units = [end.unit for end in ends if end.unit in end.units.decibel] + list(ends[0].units.decibel)
    ratio = scale_of([step])
    if ratio and ratio.unit == "dB" and ratio.numbers[0] > 0 and decibel_units and all(ends):
        unit = decibel_units[0]
        return [*(end.number_in(unit) for end in ends), ratio.numbers[0]], unit
    together = quantities([*between, step])
    if together and together[2] > 0 and all(one.unit in one.units.linear for one in together):
        unit = together[0].unit
        return [one.number_in(unit) for one in together], unit
    example = "dB" if ends[0].unit in decibel_units else ends[0].unit
    raise SettingError(
        "step", f'= {as_toml(step)} must be above zero and fit the range, as "1 {example}" does.'
    )
