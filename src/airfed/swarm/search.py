"""The global search: whom to serve, and roughly with what.

A follower's chance is an S-shaped function of its power and its band, so an even split of too little serves
nobody, and a local method cannot leave it. Once the split β and the leader's power are given, the followers
interact only in the total caps. So the search scans those two, and solves a knapsack problem for the rest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import expit, logit

from airfed.swarm.budgets import LEAST, Budgets
from airfed.swarm.channel import Values
from airfed.swarm.problem import Allocation
from airfed.swarm.tables import ChanceTable

_FINE_SHARES = expit(np.linspace(-14, 14, 4_001))
"""Splits β from a millionth of the radio's time to all but a millionth."""
_SHARES = (0.005, 0.03, *np.linspace(0.1, 0.9, 9), 0.95, 0.98, 0.998)
_EDGE_CHANCES = np.array([0.99, 0.9, 0.6, 0.2])
_MOST_EDGES = 20
_LEADER_POWERS = (1, 0.98, 0.93, 0.85, 0.7, 0.55, 0.42, 0.3, 0.2, 0.12, 0.06, 0.02, 0.004, 1e-4)
"""Of the most that one UAV may have."""

_PORTIONS = 48
_POWER_PARTS = np.array([0.01, 0.04, 0.09, 0.16, 0.25, 0.36, 0.5, 0.7, 0.9])
"""How much of its portion a follower may spend on power, if it also has to pay for its band."""
_FIRST_POWER_PRICE = 0.25
_PRICE_STEPS = 4

_STARTS = 5
_CLOSE_ENOUGH = 0.93
"""A point with less of the best one's value is not expected to overtake it when refined."""
_BONUS = 2
"""For a follower that has its least chance to arrive. It outweighs the samples' shares together."""


@dataclass(frozen=True, eq=False)
class StartingPoint:
    """Where a refinement begins."""

    allocation: Allocation
    served: Bool[np.ndarray, " follower"]
    """The others have next to nothing, and keep it."""


@dataclass(frozen=True)
class _Cell:
    """A point of the scan."""

    share: float
    leader_power: float


@dataclass(frozen=True, eq=False)
class _Candidate:
    cell: _Cell
    powers: Float[np.ndarray, " follower"]
    """Zero for who is not served."""
    bands: Float[np.ndarray, " follower"]
    chances: Float[np.ndarray, " follower"]
    """To arrive."""
    value: float


def find_starts(budgets: Budgets, tables: Sequence[ChanceTable]) -> list[StartingPoint]:
    """Return the best points of the scan, no two of which lie in one basin."""
    search = _Search(budgets, tables)
    candidates = []
    best = 0.0
    for cell in search.cells():
        for candidate in search.share_out(cell, _CLOSE_ENOUGH * best):
            candidates.append(candidate)
            best = max(best, candidate.value)

    basins: dict[bytes, _Candidate] = {}
    for candidate in sorted(candidates, key=lambda one: -round(one.value / best, 9)):
        if candidate.value >= _CLOSE_ENOUGH * best:
            basins.setdefault(search.basin(candidate), candidate)
    return [search.start(candidate) for candidate in list(basins.values())[:_STARTS]]


class _Search:
    def __init__(self, budgets: Budgets, tables: Sequence[ChanceTable]) -> None:
        self.budgets = budgets
        self.problem = budgets.problem
        self.tables = tables
        # The knapsack counts in whole units, of which an even share should have several.
        self.capacity = int(np.clip(12 * self.problem.count, 120, 1_200))
        self.costs = np.unique(np.geomspace(1, self.capacity, _PORTIONS).round().astype(int))

    def cells(self) -> list[_Cell]:
        """Return the scan from the middle outwards, so that a flat objective leaves the even split."""
        budgets = self.budgets
        fractions = _LEADER_POWERS if budgets.power_is_scarce else _LEADER_POWERS[:1]
        offers = dict.fromkeys(max(part * budgets.max_power, budgets.leader_floor) for part in fractions)
        cells: list[_Cell] = []
        for offer in offers:
            shares = np.maximum([*_SHARES, *self._downlink_edges(offer)], budgets.least_share)
            powers = np.minimum(offer, budgets.leader_ceiling(shares))
            cells += map(_Cell, shares.tolist(), powers.tolist())
        return sorted(dict.fromkeys(cells), key=lambda cell: abs(cell.share - 0.5))

    def _downlink_edges(self, offer: float) -> np.ndarray:
        """Return the splits at which some downlink begins to fail.

        The uplinks gain from a later split, so with little fading the best one lies just at such an edge.
        """
        powers = np.minimum(offer, self.budgets.leader_ceiling(_FINE_SHARES))
        needed = self.problem.downlink_level(_FINE_SHARES, powers)
        reached = np.concatenate([table.downlink_levels(_EDGE_CHANCES) for table in self.tables])
        edges = np.sort(np.interp(reached, needed, _FINE_SHARES))
        # Of edges that nearly coincide, the earliest serves all.
        _, firsts = np.unique(np.floor(logit(edges) / 0.05), return_index=True)
        stride = int(np.ceil(len(firsts) / _MOST_EDGES))
        return edges[firsts[::stride]]

    def share_out(self, cell: _Cell, to_beat: float) -> Iterator[_Candidate]:
        """Yield good ways to share the caps in a cell, unless it cannot reach the value `to_beat`."""
        count = self.problem.count
        all_power = min(self.budgets.max_power, self._spare_power(cell))
        all_band = self.budgets.total_band or self.problem.even_bandwidths[0]
        unshared = self._candidate(cell, np.full(count, all_power), np.full(count, all_band))
        if unshared.value < to_beat:
            return
        if not self.budgets.is_shared:
            yield unshared
        elif not self.budgets.total_band:
            yield self._fill(self._pack(cell, power_price=1))
        elif not self.budgets.power_is_scarce:
            yield self._fill(self._pack(cell, power_price=0))
        else:
            yield from self._share_both(cell, to_beat)

    def _share_both(self, cell: _Cell, to_beat: float) -> Iterator[_Candidate]:
        """Merge the two caps into one by a price, and move the price until both are used alike."""
        price = _FIRST_POWER_PRICE
        for _ in range(_PRICE_STEPS):
            packed = self._pack(cell, price)
            yield self._fill(packed)
            # Whatever keeps both caps keeps the merged one, so no price would do better than this.
            if packed.value < to_beat:
                return
            on_power = price * packed.powers.sum() / self._spare_power(cell)
            on_band = (1 - price) * packed.bands.sum() / self.budgets.total_band
            price = float(np.clip(on_power / (on_power + on_band), 0.01, 0.95))

    def _pack(self, cell: _Cell, power_price: float) -> _Candidate:
        """Return the best use of one budget, in which all power costs `power_price` and all band the rest."""
        offered_powers, bands = self._offers(cell, power_price)
        portions = np.arange(len(self.costs))
        # [follower, option]. The first option is not to serve.
        shape = (self.problem.count, 1 + len(portions))
        option_powers = np.zeros(shape)
        option_bands = np.zeros(shape)
        option_chances = np.zeros(shape)
        for who in range(self.problem.count):
            powers = self._affordable(who, cell, offered_powers, bands)
            chances = self._chances(who, cell, powers, bands)
            best_part = chances.argmax(axis=1)
            option_powers[who, 1:] = powers[portions, best_part]
            option_bands[who, 1:] = bands[portions, best_part]
            option_chances[who, 1:] = chances[portions, best_part]
        option_values = self._values(option_chances.T).T
        options = pack(option_values, np.append(0, self.costs), self.capacity)
        chosen = (np.arange(self.problem.count), options)
        value = float(option_values[chosen].sum())
        return _Candidate(cell, option_powers[chosen], option_bands[chosen], option_chances[chosen], value)

    def _offers(self, cell: _Cell, power_price: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the power and the band that each portion of the budget buys [portion, way to spend it]."""
        budgets = self.budgets
        portions = self.costs[:, None] / self.capacity
        spare = self._spare_power(cell)
        if not budgets.total_band:
            return portions * spare, np.full(portions.shape, self.problem.even_bandwidths[0])
        if not budgets.power_is_scarce:
            return np.full(portions.shape, budgets.max_power), portions * budgets.total_band
        powers = np.minimum(portions * _POWER_PARTS / power_price * spare, min(spare, budgets.max_power))
        left = portions - power_price * powers / spare
        return powers, np.minimum(left / (1 - power_price), 1) * budgets.total_band

    def _fill(self, packed: _Candidate) -> _Candidate:
        """Scale what the served followers have, so that it just fills each cap."""
        powers = packed.powers
        bands = np.array(self.problem.even_bandwidths)
        if self.budgets.power_is_scarce:
            powers = powers * self._spare_power(packed.cell) / powers.sum()
        if self.budgets.total_band:
            bands = np.maximum(packed.bands * self.budgets.total_band / packed.bands.sum(), LEAST * bands)
        return self._candidate(packed.cell, powers, bands)

    def _candidate(self, cell: _Cell, offered_powers: np.ndarray, bands: np.ndarray) -> _Candidate:
        powers = np.zeros(self.problem.count)
        chances = np.zeros(self.problem.count)
        for who in np.flatnonzero(offered_powers).tolist():
            power = self._affordable(who, cell, offered_powers[[who]], bands[who])
            powers[who] = power.item()
            chances[who] = self._chances(who, cell, power, bands[who]).item()
        return _Candidate(cell, powers, bands, chances, float(self._values(chances).sum()))

    def _spare_power(self, cell: _Cell) -> float:
        return self.budgets.total_power - cell.leader_power

    def _affordable(self, who: int, cell: _Cell, powers: np.ndarray, bands: Values) -> np.ndarray:
        """Cut the powers down to what the follower's radio and battery allow."""
        ceiling: Values = self.budgets.slot_ceiling(who, cell.share)
        if ceiling < self.budgets.max_power:
            early = self.budgets.early_ceiling(who, bands, self.tables[who].sure_uplink(bands))
            ceiling = np.maximum(ceiling, early)
        return np.minimum(powers, ceiling)

    def _chances(self, who: int, cell: _Cell, powers: np.ndarray, bands: Values) -> np.ndarray:
        uplink = self.problem.uplink_level(cell.share, powers, bands)
        downlink = self.problem.downlink_level(cell.share, cell.leader_power)
        return self.tables[who].chance(uplink, bands, downlink)

    def _values(self, chances: Float[np.ndarray, "*option follower"]) -> np.ndarray:
        """Return each follower's part of the share of samples that arrive, with its bonus."""
        values = self.problem.sample_shares * chances
        if least := self.budgets.least_chance:
            values += _BONUS * np.minimum(chances / least, 1)
        return values

    def basin(self, candidate: _Candidate) -> bytes:
        """Points at which different followers arrive lie in different basins."""
        return (candidate.chances > 0.1 * candidate.chances.max()).tobytes()

    def start(self, candidate: _Candidate) -> StartingPoint:
        served = candidate.powers > 0
        next_to_nothing = LEAST * candidate.powers[served].min()
        allocation = Allocation(
            powers=tuple(np.where(served, candidate.powers, next_to_nothing).tolist()),
            leader_power=candidate.cell.leader_power,
            uplink_share=candidate.cell.share,
            speed=self.budgets.speed,
            bandwidths=tuple(candidate.bands.tolist()),
        )
        return StartingPoint(self.budgets.enforce(allocation), served)


def pack(
    values: Float[np.ndarray, "item option"], costs: Int[np.ndarray, " option"], capacity: int
) -> Int[np.ndarray, " item"]:
    """Return the option of each item that gives the most value within `capacity`.

    This is the multiple-choice knapsack problem, solved by dynamic programming. The first option must cost
    nothing. Of options that are equally good, the earlier one is taken.

    Example:
        >>> import numpy as np
        >>> from airfed.swarm.search import pack
        >>> pack(np.array([[0, 1, 5], [0, 3, 4]]), np.array([0, 1, 2]), 3).tolist()
        [2, 1]
    """
    rooms = np.arange(capacity + 1)
    # Where an option does not fit, this points past the rooms, at minus infinity.
    room_left = np.where(rooms[:, None] >= costs, rooms[:, None] - costs, capacity + 1)
    best = np.append(np.zeros(len(rooms)), -np.inf)
    best_options = []
    for item_values in values:
        totals = best[room_left] + item_values
        options = totals.argmax(axis=1)
        best[:-1] = totals[rooms, options]
        best_options.append(options)

    chosen = np.zeros(len(values), int)
    room = capacity
    for item in reversed(range(len(values))):
        chosen[item] = best_options[item][room]
        room -= costs[chosen[item]]
    return chosen
