"""What is known of a metric: which way is better, which values it can take, and on what grid they lie."""

import math
import re
from collections.abc import Iterable
from fractions import Fraction

from airfed.analysis.intervals import POSITIVE, Domain
from airfed.experiments.targets import TO_TARGET

CUMULATIVE = ("channel_uses", "time_s", "energy_j")
"""Costs of a round whose running totals, named `total_...`, can serve as the horizontal axis."""
TOTALS = tuple(f"total_{name}" for name in CUMULATIVE)
TEST_SHARES = ("test_accuracy", "test_error", "worst_own_accuracy")
"""Shares of the test samples."""
SHARES = (*TEST_SHARES, "macro_f1", "device_accuracy", "worst_10_percent", "mean_own_accuracy")
"""Shown in percent."""
LOSSES = ("train_loss", "test_loss", "loss", "loss_gap", "device_loss", "mean_own_loss", "worst_own_loss")
ERRORS = (
    "aggregation_error",
    "downlink/error",
    "relative_noise",
    "noise_variance",
    "interference_variance",
    "disagreement",
)
"""Squared distances, which span decades."""
STALENESS = ("staleness", "max_staleness")
PRIVACY = ("epsilon", "privacy_mu")

_COSTS = (*LOSSES, *TOTALS, *CUMULATIVE, "peak_power_w", *(TO_TARGET.keys() - {"rounds_to_target"}))
_LOGARITHMIC = (*_COSTS, *ERRORS, *PRIVACY, "seconds", "inversion_cost")
_OTHER_SHARES = (
    "outage",
    "truncated_share",
    "robust_share",
    "clipped_share",
    "clipped_updates",
    "free_share",
)
_MORE_IS_BETTER = ("accuracy", "f1", "auc", "precision", "recall", "r2")
_LESS_IS_BETTER = ("loss", "error", "mae", "mse", "rmse")
_QUALIFIERS = {"std", "sd", "stdev", "deviation", "var", "variance", "cv", "gini", "spread", "range", "gap"}
_QUALIFIERS |= {"drop", "gain", "neg", "negative", "minus", "attack", "backdoor"}
"""Beside one of these, the last word no longer tells which way is better, as in `std_accuracy`."""
COUNTS = ("arrivals", "control_misses", "port_switches", "pilot_uses", "max_staleness", "spoiled_groups")
_OF_A_PART = re.compile(r"((?:cell-\d+|backhaul)/)?(.*)", re.DOTALL)


def split_part(metric: str) -> tuple[str, str]:
    """Return the prefix of a cell or the backhaul, such as "cell-0/", or none, and then the plain name."""
    [(prefix, plain), *_] = _OF_A_PART.findall(metric)
    return prefix, plain


def direction(metric: str) -> int:
    """Return 1 if more is better, -1 if less is, and 0 if the name does not tell."""
    _, metric = split_part(metric)
    if metric in ("snr_db", "worst_10_percent"):
        return 1
    if metric in (*_COSTS, *TO_TARGET, *STALENESS, *PRIVACY, "disagreement"):
        return -1
    words = re.split("[_/]", metric.lower().removesuffix("_score"))
    if _QUALIFIERS.intersection(words):
        return 0
    if words[-1] in _MORE_IS_BETTER:
        return 1
    return -1 if words[-1] in _LESS_IS_BETTER else 0


def domain_of(metric: str) -> Domain:
    """A plug-in's metric in watts, joules or seconds is known by its ending."""
    _, metric = split_part(metric)
    if metric in _LOGARITHMIC:
        return POSITIVE
    if metric == "rounds_to_target":
        return Domain(1)
    if metric.endswith(("_w", "_j", "_s")):
        return Domain(is_logarithmic=True)
    if metric in (*SHARES, *_OTHER_SHARES):
        return Domain(0, 1)
    return Domain(0) if metric in (*COUNTS, *STALENESS) else Domain()


def grid_step(values: Iterable[float]) -> float:
    """Return the largest step of which all values are multiples. It vanishes if they lie on no grid."""
    distinct = sorted({value for value in values if math.isfinite(value)}, key=abs)[-50:]
    if len(distinct) < 2:
        return 0
    shares = (Fraction(value / distinct[-1]).limit_denominator(10**7) for value in distinct)
    return abs(distinct[-1]) * (1 / math.lcm(*(share.denominator for share in shares)))
