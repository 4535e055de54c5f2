"""What two cases must share to be compared."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from airfed.store.records import DataSummary

UNLIKE_LIMITS = "the kind of power limit (peak or average)"
_CLEARLY_MORE_POWER = 1.1
"""Well past the rounding of a peak that sits at its limit."""

Conditions = dict[str, Any]
"""By the words that name each in a message."""


def conditions_of(settings: Mapping[str, Any], summary: DataSummary, metric: str) -> Conditions:
    data = settings.get("data", {})
    whole = data.get("digest") or (data.get("kind"), data.get("path")), data.get("test_share")
    test_set_decides = bool(summary.test_digest) and metric not in ("train_loss", "loss_gap")
    return {
        "the evaluation data": (summary.test_digest, test_set_decides or whole),
        "the number of rounds": settings.get("rounds"),
    }


def differences(own: Conditions, other: Conditions) -> str:
    return " and ".join(name for name in own if own[name] != other[name])


class PowerLimit(NamedTuple):
    level: str
    """Equal for limits that are set alike."""
    kind: str
    """Whether it held as a "peak" limit, or only as an "average" one."""

    @classmethod
    def of(cls, limit: float, peak_power: float) -> "PowerLimit":
        """The measured peak tells the kind, for plug-ins too."""
        return cls(f"{limit:.6g}", "average" if peak_power > _CLEARLY_MORE_POWER * limit else "peak")


def mixes_limits(limits: Iterable[PowerLimit | None]) -> bool:
    """Tell whether one level stands for both kinds of limit, which would pass for equal power."""
    distinct = set(filter(None, limits))
    return len(distinct) > len({limit.level for limit in distinct})
