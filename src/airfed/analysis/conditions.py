"""What two cases must share to be compared."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from airfed.analysis.metrics import LOSSES, PRIVACY
from airfed.core.scales import quantities
from airfed.experiments.targets import TO_TARGET
from airfed.schemes.catalogue import LINKS
from airfed.store.records import DataSummary, MetricSummary

MIXED_LIMITS = "the kind of power limit (peak or average)"
CLEARLY_MORE_POWER = 1.1
"""Well past the rounding of a peak that sits at its limit."""

Conditions = dict[str, Any]
"""By the words that name each in a message."""


def conditions_of(settings: Mapping[str, Any], summary: DataSummary, metric: str) -> Conditions:
    data = settings.get("data", {})
    whole = data.get("digest") or (data.get("kind"), data.get("path")), data.get("test_share")
    test_set_decides = bool(summary.test_digest) and metric not in ("train_loss", "loss_gap")
    own = summary.metrics.get(metric, MetricSummary())
    guarantee = _guarantee(settings) if metric in PRIVACY else None
    return {
        "the evaluation data": (summary.test_digest, test_set_decides or whole),
        "the number of rounds": None if metric in TO_TARGET else settings.get("rounds"),
        "the target": settings.get("target") if metric in TO_TARGET else None,
        "the loss": own_loss(settings) if metric in LOSSES else None,
        "the devices' test data": _device_tests(settings) if own.is_per_device else None,
        "the kind of guarantee (its δ, its neighbours, or none)": guarantee,
        f"the code of {metric}": own.source,
    }


def own_loss(settings: Mapping[str, Any]) -> str | None:
    return settings.get("training", {}).get("loss", {}).get("source")


def _guarantee(settings: Mapping[str, Any]) -> list[Any]:
    return [(settings.get("privacy") or {}).get(key) for key in ("delta", "neighbours")]


def _device_tests(settings: Mapping[str, Any]) -> list[Any]:
    return [settings["data"].get(key) for key in ("digest", "devices", "partition", "device_test_share")]


def differences(own: Conditions, other: Conditions) -> str:
    return " and ".join(name for name in own if own[name] != other[name])


class PowerLimit(NamedTuple):
    level: str
    """Equal for limits that are set alike."""
    is_average: bool
    """If not, it is a peak limit."""
    scheme: tuple[str, bool]
    """The link's kind, and whether its amplifier clips at the limit or below."""


def limit_of(link: Mapping[str, Any], peaks: Iterable[float]) -> PowerLimit | None:
    """It goes by the `Usage` that the stored kind declares. Where that is not at hand, the `peaks` tell."""
    watts, amplifier = _watts(link.get("max_power")), _watts(link.get("peak_limit"))
    if watts is None:
        return None
    clips = amplifier is not None and (amplifier < watts or math.isclose(amplifier, watts))
    if usage := getattr(LINKS.classes.get(link["kind"]), "usage", None):
        is_average = usage.limit == "average" and not clips
    else:
        is_average = any(peak > CLEARLY_MORE_POWER * watts for peak in peaks)
    return PowerLimit(f"{watts:.6g}", is_average, (link["kind"], clips))


def _watts(power: Any) -> float | None:
    [watts] = quantities([power]) or [power]
    return watts if isinstance(watts, float) else None


def one_kind_per_scheme(limits: Sequence[PowerLimit | None]) -> list[PowerLimit | None]:
    """A plug-in that passes its limit in one case keeps it in the others only by chance."""
    averaging = {limit.scheme for limit in limits if limit and limit.is_average}
    return [limit._replace(is_average=limit.scheme in averaging) if limit else None for limit in limits]


def mixes_limits(limits: Iterable[PowerLimit | None]) -> bool:
    """Tell whether one level stands for both kinds of limit, which would pass for equal power."""
    distinct = {(limit.level, limit.is_average) for limit in limits if limit}
    return len(distinct) > len({level for level, _ in distinct})
