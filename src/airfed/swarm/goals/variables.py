"""A draft as the vector that a local search moves, in units over which the goal changes alike."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy.special import expit, logit

from airfed.swarm.budgets import LEAST
from airfed.swarm.channel import Values
from airfed.swarm.goals.brief import Brief, Free
from airfed.swarm.goals.draft import SwarmDraft
from airfed.swarm.goals.room import Room


class Variables:
    """What is not free stays as it is in `start`.

    The leader's place is a bearing and a log distance from its nearest follower, the anchor. That suits both
    a leader among its followers and one that flies right beside one of them.
    """

    def __init__(self, brief: Brief, free: frozenset[Free], room: Room, start: SwarmDraft) -> None:
        swarm = brief.problem.swarm
        self._room = room
        self._start = start
        self._slices: dict[str, slice] = {}
        self._rows: list[np.ndarray] = []
        self._anchor = 1 + int(np.abs(start.places[1:] - start.places[0]).argmin())
        self._followers = room.movers[room.movers > 0]

        self._add("uplink_share", logit(start.uplink_share), logit(LEAST), logit(1 - LEAST))
        most_power = min(swarm.max_power, swarm.limits.total_power or np.inf)
        self._add(
            "powers", np.log(np.maximum(start.powers, 1e-40)), *np.log([LEAST * most_power, most_power])
        )
        if band := swarm.limits.total_uplink_bandwidth:
            self._add("bandwidths", np.log(start.bandwidths), *np.log([LEAST * band, band]))
        if "round_time" in free:
            self._add("radio_time", np.log(start.radio_time), *np.log(brief.radio_time_bounds))
        if len(self._followers):
            moves = (start.places - room.homes)[self._followers] / room.scale
            reach = room.radii[self._followers] / room.scale
            self._add("x", moves.real, -reach, reach)
            self._add("y", moves.imag, -reach, reach)
        if room.radii[0]:
            path = start.places[:1] - start.places[self._anchor]
            farthest = abs(room.homes[0] - room.homes[self._anchor]) + room.radii[[0, self._anchor]].sum()
            distances = [room.separation / 2, farthest + room.separation]
            self._add("distance", np.log(np.maximum(np.abs(path), 1e-9)), *np.log(distances))
            self._add("bearing", np.angle(path), -np.inf, np.inf)
        if "boresights" in free:
            self._add("turns", start.aims - self._bearings(start), -np.inf, np.inf)

        values, self.lower, self.upper = np.concatenate(self._rows, axis=1)
        self.start = np.clip(values, self.lower, self.upper)

    def _add(self, name: str, values: np.ndarray, lower: Values, upper: Values) -> None:
        first = sum(row.shape[1] for row in self._rows)
        self._slices[name] = slice(first, first + len(values))
        self._rows.append(np.array(np.broadcast_arrays(values, lower, upper)))

    def draft(self, point: Float[np.ndarray, "*draft variable"]) -> SwarmDraft:
        parts = {name: point[..., where] for name, where in self._slices.items()}
        changes = {
            name: np.exp(parts[name]) for name in parts.keys() & {"powers", "bandwidths", "radio_time"}
        }
        places = np.tile(self._start.places, (*point.shape[:-1], 1))
        if "x" in parts:
            moves = self._room.scale * (parts["x"] + 1j * parts["y"])
            places[..., self._followers] = self._room.homes[self._followers] + moves
        if "distance" in parts:
            places[..., :1] = places[..., [self._anchor]] + np.exp(parts["distance"] + 1j * parts["bearing"])
        draft = replace(self._start, uplink_share=expit(parts["uplink_share"]), places=places, **changes)
        if "turns" in parts:
            draft = replace(draft, boresights=self._bearings(draft) + parts["turns"])
        return draft

    def _bearings(self, draft: SwarmDraft) -> np.ndarray:
        """Return what each free boresight is counted from, so that it turns with its link."""
        bearings = draft.default_aims
        bearings[..., 0] = bearings[..., self._anchor] + np.pi
        return bearings
