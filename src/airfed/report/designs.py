"""A swarm's design as tables and sentences."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from airfed.core.errors import InputError
from airfed.core.text import as_number
from airfed.core.units import JOULES_IN_A_WH

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FIGURES = {
    "objective": "{:.1f} samples a round",
    "time_to_target_s": "{:.5g} s to the target",
    "energy_to_target_j": "{:.5g} J to the target",
    "error_floor": "error floor {:.4g}",
    "samples_per_second": "{:,.0f} samples a second",
    "samples_per_joule": "{:.5g} samples a joule",
}


class Design(Mapping[str, Any]):
    """A swarm's powers, schedule and speed, with what they achieve.

    `design` returns it. It reads like a dictionary, whose keys are those of `airfed design --json`.

    Example:
        >>> import airfed
        >>> [design] = airfed.design("swarm", sensitivity=True)
        >>> design["feasible"], design["round_time_s"]
        (True, 0.1)
        >>> design.followers()["follower"].tolist()
        [1, 2, 3, 4, 5]
        >>> list(design.sensitivity())[:3]
        ['change', 'arriving', 'rounds']
        >>> design.plot().savefig("swarm.pdf")
    """

    def __init__(self, entries: Mapping[str, Any]) -> None:
        self._entries = dict(entries)

    def __getitem__(self, key: str) -> Any:
        return self._entries[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {text}" for name, text in overview(self).items())

    def followers(self) -> pd.DataFrame:
        """Return one row a follower: its allocation, its chances of success, and its limits.

        A column's name ends in its unit. `uplink`, `downlink`, `joint` (both) and `control` are the chances
        that these succeed in one round. `energy_j` and `battery_wh` are the minimum battery capacity for the
        planned rounds.
        """
        allocation, success, control = self["allocation"], self["success"], self["control"]
        joules = self["energy"]["followers_j"]
        return pd.DataFrame(
            {
                "follower": range(1, len(self["samples"]) + 1),
                "samples": self["samples"],
                "power_w": allocation["powers_w"],
            }
            | {"bandwidth_mhz": [band / 1e6 for band in allocation["uplink_bandwidths_hz"]]}
            | {name: success[name] for name in ("uplink", "downlink", "joint", "control")}
            | {
                "energy_j": joules,
                "battery_wh": [None if one is None else one / JOULES_IN_A_WH for one in joules],
            }
            | {"delay_limit_s": control["delay_limit_s"]}
            | ({"exact_margin_s": control["exact_margin_s"]} if any(control["exact_margin_s"]) else {})
            | self._chosen_layout()
        )

    def _chosen_layout(self) -> dict[str, Any]:
        free = self["goal"]["free"] if self.get("goal") else ()
        columns = {}
        if "followers.position" in free:
            columns["x_m"], columns["y_m"] = zip(*self["layout"]["positions_m"][1:], strict=True)
        if "boresights" in free:
            columns["boresight_rad"] = self["layout"]["boresights_rad"][1:]
        return columns

    def sensitivity(self) -> pd.DataFrame:
        """Return how the design fares with other jitter, other interference, and without each follower.

        Returns:
            One row for each `change`, with the samples `arriving` in a round, the costs, and the kinds of
                limit that are then `broken`.

        Raises:
            InputError: `design` was called without `sensitivity=True`.
        """
        if "sensitivity" not in self:
            raise InputError("This design has no table of changes. Ask for it with sensitivity=True.")
        rows = [
            {"change": row["change"], "arriving": row["objective"], "rounds": row["rounds"]["exact"]}
            | {key: row[key] for key in _cost_keys(self)}
            | {"error_floor": row["error_floor"], "broken": ", ".join(row["broken"])}
            for row in self["sensitivity"]
        ]
        table = pd.DataFrame(rows)
        numbers = table.columns.drop(["change", "broken"])
        return table.astype(dict.fromkeys(numbers, float)).dropna(axis="columns", how="all")

    def plot(self) -> Figure:
        """Return a map of the swarm, with its beams and the reliability of each link.

        A design for a goal stands beside the paper's.
        """
        from airfed.report import swarm_map

        if not (goal := self.get("goal")):
            return swarm_map.plot([self])
        titles = [
            f"{name}, with rounds of {one['round_time_s']:.3g} s\n{_achieved(one, goal['figure'])}"
            for name, one in (("Before: the paper's design", goal["before"]), ("After", self))
        ]
        return swarm_map.plot([goal["before"], self], titles)


def _cost_keys(design: Mapping[str, Any]) -> tuple[str, str]:
    if all(row["time_to_target_s"] is None for row in design["sensitivity"]):
        return "samples_per_second", "samples_per_joule"
    return "time_to_target_s", "energy_to_target_j"


def _achieved(figures: Mapping[str, Any], key: str) -> str:
    if figures[key] is None:
        return "no error floor" if key == "error_floor" else "target not reached"
    text = _FIGURES[key].format(figures[key])
    if broken := figures.get("broken"):
        return f"{text}, but breaks: {', '.join(broken)}"
    return text if figures.get("feasible", True) else f"{text}, but not feasible"


def overview(design: Mapping[str, Any]) -> dict[str, str]:
    allocation = design["allocation"]
    energy = design["energy"]
    needed = [energy["leader_j"], *energy["followers_j"]]
    lines = _goal_lines(design) | {
        "Feasible": "yes" if design["feasible"] else "NO",
        "Samples arriving": f"{design['objective']:.1f} of {sum(design['samples'])}",
        "Uplink share": f"{allocation['uplink_share']:.4f}",
        "Leader's power": f"{allocation['leader_power_w']:.4g} W",
        "Speed": f"{allocation['speed_mps']:.4g} m/s ({design['flight_power_w']:.4g} W)",
        "Energy": f"{as_number(None if None in needed else max(needed), '.5g')} of "
        f"{energy['battery_j']:,.9g} J in {as_number(energy['planned_rounds'], '.6g')} rounds",
    }
    if None not in needed:
        leader, *followers = (as_number(joules / JOULES_IN_A_WH, ".3g") for joules in needed)
        most = max(followers, key=float)
        lines["Battery needed"] = f"leader {leader} Wh, followers up to {most} Wh"
    # A design of release 0.1.0 does not hold its round.
    if "round_time_s" in design:
        lines["Round"] = _round(design)
    if design["target_gap"]:
        lines["Rounds, Theorem 1"] = as_number(design["rounds"]["theorem"], "d")
        lines["Rounds, exact"] = as_number(design["rounds"]["exact"], "d")
    if design.get("time_to_target_s") is not None:
        lines["Time to target"] = f"{design['time_to_target_s']:.5g} s"
        lines["All UAVs spend"] = f"{design['energy_to_target_j']:.5g} J"
    if design["error_floor"] is not None:
        lines["Error floor"] = as_number(design["error_floor"])
    return lines


def _round(design: Mapping[str, Any]) -> str:
    length = f"{design['round_time_s']:.5g} s"
    computing = design.get("compute_time_s")
    return f"{length} ({computing:.3g} s of computing)" if computing else length


def _goal_lines(design: Mapping[str, Any]) -> dict[str, str]:
    goal = design.get("goal")
    if not goal:
        return {}
    figure = goal["figure"]
    lines = {
        "Goal": goal["name"],
        "This design": _achieved(design, figure),
        "Paper's design": _achieved(goal["before"], figure),
    }
    for name, worst in (
        ("Worst case", goal["worst_case"]),
        ("Paper's worst case", goal["before"]["worst_case"]),
    ):
        if worst:
            lines[name] = (
                f"{_achieved(worst, figure)}, at a jitter variance of {worst['jitter_variance']:.3g}"
            )
    if "leader.position" in goal["free"]:
        x, y = design["layout"]["positions_m"][0]
        lines["Leader's position"] = f"({x:.2f}, {y:.2f}) m"
    return lines


def compare(designs: Sequence[Mapping[str, Any]], labels: Sequence[str]) -> pd.DataFrame:
    has_goals = any(one.get("goal") for one in designs)
    describe = _in_brief if has_goals else overview
    rows = [{"Point": label} | describe(one) for one, label in zip(designs, labels, strict=True)]
    return pd.DataFrame(rows).dropna(axis="columns", how="all").fillna("-")


def _in_brief(design: Mapping[str, Any]) -> dict[str, str | None]:
    """With all of `overview`, a row would not fit a screen."""
    goal = design["goal"] or {}
    by_samples = design["time_to_target_s"] is None and design["error_floor"] is None
    figures = {
        "Round (s)": design["round_time_s"],
        "Arriving": design["objective"],
        "Rounds": design["rounds"]["exact"],
        "Time (s)": design["time_to_target_s"],
        "Energy (J)": design["energy_to_target_j"],
        "Error floor": design["error_floor"],
        "Samples/s": design["samples_per_second"] if by_samples else None,
        "Samples/J": design["samples_per_joule"] if by_samples else None,
        "Goal's worst case": goal["worst_case"][goal["figure"]] if goal.get("worst_case") else None,
    }
    texts = {name: None if value is None else as_number(value, ".5g") for name, value in figures.items()}
    return {"Goal": goal.get("name"), "Feasible": "yes" if design["feasible"] else "NO", **texts}
