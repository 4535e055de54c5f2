"""What two cases must share to be compared."""

from collections.abc import Mapping
from typing import Any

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


def exceeds(peak_power: float, limit: float) -> bool:
    """Tell whether a limit held only on average. The measured peak tells it for plug-ins too."""
    return peak_power > _CLEARLY_MORE_POWER * limit
