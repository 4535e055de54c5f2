"""The names of metrics and settings, and the forms of numbers, in tables and figures."""

import decimal
import math
from collections.abc import Sequence

from airfed.analysis.intervals import SampleMean
from airfed.analysis.labels import spoken
from airfed.analysis.metrics import SHARES, split_part
from airfed.analysis.series import Series
from airfed.core.text import as_number
from airfed.core.units import to_decibels

_METRICS = {
    "round": "Round",
    "cdf_over_rounds": "CDF over rounds and seeds",
    "cdf_over_seeds": "CDF over seeds",
    "time_s": "Time of a round (s)",
    "energy_j": "Energy of a round (J)",
    "total_channel_uses": "Channel uses",
    "total_time_s": "Time (s)",
    "total_energy_j": "Total energy (J)",
    "rounds_to_target": "Rounds to the target",
    "time_to_target_s": "Time to the target (s)",
    "energy_to_target_j": "Energy to the target (J)",
    "battery_to_target_wh": "Battery to the target (Wh)",
    "peak_power_w": "Peak power (W)",
    "test_accuracy": "Test accuracy (%)",
    "test_error": "Test error (%)",
    "macro_f1": "Macro F1 (%)",
    "device_accuracy": "Accuracy on own data (%)",
    "worst_10_percent": "Accuracy of the worst tenth (%)",
    "device_loss": "Loss on own data",
    "algorithm/control_drift": "Drift of the control",
    "test_loss": "Test loss",
    "train_loss": "Training loss",
    "loss": "Loss on all training data",
    "loss_gap": "Loss gap",
    "arrivals": "Updates that arrived",
    "aggregation_error": "Relative aggregation error",
    "downlink/error": "Relative error of the downlink",
    "snr_db": "SNR of the aggregate (dB)",
    "interference_variance": "Variance of the interference",
    "epsilon": "Privacy loss ε",
    "privacy_mu": "Privacy loss μ",
    "spoiled_groups": "Groups with an attacker",
    "staleness": "Staleness (versions)",
    "max_staleness": "Largest staleness (versions)",
    "disagreement": "Disagreement between devices",
    "mean_own_accuracy": "Mean own-model accuracy (%)",
    "worst_own_accuracy": "Worst own-model accuracy (%)",
    "mean_own_loss": "Mean own-model loss",
    "worst_own_loss": "Worst own-model loss",
}


def metric_title(metric: str, series: Sequence[Series] = (), target: str = "") -> str:
    """A time that is only the airtime of these `series` is called so. `target` is in words."""
    title = _METRICS.get(metric, metric)
    prefix, plain = split_part(metric)
    if prefix and plain in _METRICS:
        name, bracket, unit = _METRICS[plain].partition(" (")
        part = "on the backhaul" if prefix == "backhaul/" else f"in {prefix[:-1].replace('-', ' ')}"
        return f"{name} {part}{bracket}{unit}"
    if (
        metric in ("total_time_s", "time_to_target_s")
        and series
        and all(one.time_is_airtime for one in series)
    ):
        title = title.replace("Time", "Airtime")
    return title.replace("the target", target or _common_target(series))


def _common_target(series: Sequence[Series]) -> str:
    runs = [run for one in series for run in one.runs]
    targets = {run.settings.get("target") for run in runs}
    if len(targets) != 1 or None in targets:
        return "the target"
    return target_text(runs[0]._learning_metric, targets.pop())


def target_text(metric: str, target: float | None) -> str:
    if target is None:
        return "the target"
    return f"{100 * target:g}%" if metric == "test_accuracy" else f"{target:g}"


def metric_name(metric: str) -> str:
    """Return the name as it stands inside a sentence, without its unit."""
    return in_sentence(metric_title(metric).partition(" (")[0])


def metric_unit(metric: str) -> str:
    return metric_title(metric).partition(" (")[2].removesuffix(")")


def setting_title(key: str, unit: str = "") -> str:
    name = spoken(key)
    name = name[0].upper() + name[1:]
    return f"{name} ({unit})" if unit else name


def in_sentence(title: str) -> str:
    return title if title[:2].isupper() else title[0].lower() + title[1:]


def shown_scale(metric: str) -> int:
    return 100 if metric in SHARES else 1


def in_dbm(watts: float) -> float:
    return to_decibels(watts) + 30 if watts > 0 else math.nan


def number(value: float, form: str = ".3g") -> str:
    """Three digits of 57,320 are 57300. Only from a million on do they need a power of ten."""
    if form.endswith("g"):
        value, form = float(format(value, form)), "+g" if form.startswith("+") else "g"
    return as_number(value, form)


def _rounded(value: float, form: str, rounding: str) -> float:
    with decimal.localcontext(rounding=rounding):
        return float(format(decimal.Decimal(f"{value:.12g}"), form)) + 0.0


def upper_bound(value: float) -> str:
    """Round up, so that a printed bound still holds."""
    return number(_rounded(value, ".3g", decimal.ROUND_CEILING) if math.isfinite(value) else value)


def guarantee(series: Series) -> str:
    privacy = series.runs[0].settings.get("privacy")
    return f"{upper_bound(series.largest_epsilon)} at δ = {number(privacy['delta'])}" if privacy else "-"


def _ends(low: float, high: float, form: str) -> tuple[str, str]:
    """Round outwards, so that a printed interval is never narrower than the computed one."""
    low, high = _rounded(low, form, decimal.ROUND_FLOOR), _rounded(high, form, decimal.ROUND_CEILING)
    return number(low, form), number(high, form)


def interval(estimate: SampleMean, form: str, scale: float = 1) -> str:
    """Return a mean with its margin, or with both ends where they are not equally far from it."""
    mean, low, high = scale * estimate.mean, scale * estimate.low, scale * estimate.high
    text = number(mean, form)
    if math.isnan(low) or low == high:
        return text
    if not math.isclose(mean - low, high - mean):
        return "{} [{}, {}]".format(text, *_ends(low, high, form))
    margin = round(max(float(text) - low, high - float(text)), 12 - math.floor(math.log10(high - low)))
    return f"{text} ± {_ends(0, margin, form)[1]}"


def gap(estimate: SampleMean, form: str, scale: float = 1) -> str:
    """Return a difference with its sign, or a ratio, and the ends of its interval."""
    text = number(scale * estimate.mean, form if estimate.is_ratio else f"+{form}")
    if math.isnan(estimate.low):
        return text
    return "{} [{}, {}]".format(text, *_ends(scale * estimate.low, scale * estimate.high, form))


def reached_by(missed: int, seeds: int) -> str:
    return f"reached by only {seeds - missed} of {seeds}" if missed < seeds else "not reached"


def p_value(p: float) -> str:
    """Three places, so that rounding never moves a value across 0.05 unseen."""
    return "< 0.001" if p < 0.001 else as_number(p, ".3f")


def contrast(gap: SampleMean, other: str, form: str, unit: str, scale: float = 1) -> str:
    """Return the part of a sentence that sets a value against that of `other`, with its evidence."""
    mean, ends = scale * gap.mean, [scale * gap.low, scale * gap.high]
    # One seed has no test that could forbid a side.
    if not (gap.is_significant or (gap.seeds == 1 and gap.sign)):
        size = f"ratio is {number(mean, form)}"
        if not gap.is_ratio:
            size = f"difference is {number(mean, '+' + form)} {unit}".strip()
        claim = f"does not differ significantly from that of {other}: the {size}"
    elif gap.is_ratio:
        claim = f"is {number(mean, form)} times that of {other}"
    else:
        size = f"{number(abs(mean), form)} {unit}".strip()
        claim = f"is {size} {'above' if gap.sign > 0 else 'below'} that of {other}"
        ends = sorted(map(abs, ends))
    if gap.seeds == 1:
        return f"{claim} (one seed, so no test)"
    low, high = _ends(ends[0], ends[1], form)
    p = p_value(gap.p_adjusted)
    p = f"{'Holm-adjusted p' if gap.p_adjusted > gap.p else 'p'} {p if p.startswith('<') else f'= {p}'}"
    return f"{claim} (95% interval {low} to {high}; paired t-test over {gap.seeds} seeds, {p})"


def peak(watts: float, over_limit: float) -> str:
    text = as_number(in_dbm(watts), ".1f")
    return text if math.isnan(over_limit) else f"{text} ({over_limit:.1f} dB above the limit)"


def ranking(measure: str, point: str, places: dict[str, int | None]) -> str:
    """Return a sentence, or nothing where there is no order."""
    ranked = sorted(((rank, name) for name, rank in places.items() if rank), key=lambda pair: pair[0])
    order = "; ".join(f"{rank}.\N{NO-BREAK SPACE}{name}" for rank, name in ranked)
    return f"By {measure}{f' at {point}' if point else ''}: {order}." if order and len(places) > 1 else ""
