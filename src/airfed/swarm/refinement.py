"""From a start to the local optimum near it, by SLSQP with probabilities from quadrature."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize

from airfed.swarm.budgets import LEAST, Budgets
from airfed.swarm.channel import transmission_delay
from airfed.swarm.problem import Allocation
from airfed.swarm.quadrature import SEARCH, FollowerLinks
from airfed.swarm.search import StartingPoint
from airfed.swarm.tables import ChanceTable

_STEP = 1e-6
"""Of the finite differences."""
_LEAST_SLOT = 1e-3
"""Of the radio's time, unless the start lies near or below that."""
_PENALTY = 1_000
"""On missing the least chance to arrive. It is far above what the samples could gain by that."""
_SAFETY_FACTOR = 1.001
"""The factor on that chance which makes up for the coarser quadrature of the search."""


@dataclass(frozen=True)
class Refined:
    allocation: Allocation
    value: float
    """The share of the samples that the served followers bring, less the penalty."""


def refine(start: StartingPoint, budgets: Budgets, tables: Sequence[ChanceTable]) -> Refined:
    """Return the local optimum near `start`. It keeps the budgets, and is no worse than the start."""
    local = _LocalProblem(start, budgets, tables)
    start_value = local.value(start.allocation)
    count = len(local.served)
    # SLSQP starts from a unit Hessian, so the objective is scaled to about one for each follower.
    scale = count / max(local.weights @ local.chances(start.allocation), 1e-20)
    result = minimize(
        local.loss,
        local.origin,
        args=(scale,),
        method="SLSQP",
        jac=True,
        bounds=np.c_[local.lowest, local.highest],
        constraints=local.constraints(),
        options={"ftol": 1e-9 * count, "maxiter": 100},
    )
    # SLSQP may end worse than it began, or a rounding error outside a constraint.
    end = budgets.enforce(local.allocation(np.clip(result.x, local.lowest, local.highest)))
    end_value = local.value(end)
    return Refined(end, end_value) if end_value >= start_value else Refined(start.allocation, start_value)


class _LocalProblem:
    """A point x holds the served followers' powers, the leader's, β, and their bands if those are shared.

    Powers and bands are in units of the start's, since they may differ by decades.
    """

    def __init__(self, start: StartingPoint, budgets: Budgets, tables: Sequence[ChanceTable]) -> None:
        self.start = start.allocation
        self.budgets = budgets
        self.problem = budgets.problem
        self.tables = tables
        self.served = np.flatnonzero(start.served)
        self.links = [FollowerLinks(self.problem.channel, who, SEARCH) for who in self.served.tolist()]
        self.weights = self.problem.sample_shares[self.served]
        self._with_slopes = functools.lru_cache(maxsize=1)(self._with_slopes_anew)

        count = len(self.served)
        self.powers_at = slice(count + 1)
        self.leader_at = count
        self.share_at = count + 1
        self.bands_at = slice(count + 2, None)

        share = self.start.uplink_share
        powers = np.append(np.take(self.start.powers, self.served), self.start.leader_power)
        bands = np.take(self.start.bandwidths, self.served) if budgets.total_band else np.empty(0)
        share_unit = min(1, 100 * share, 100 * (1 - share))
        self.units = np.r_[powers, share_unit, bands]
        self.origin = np.r_[powers, share, bands] / self.units

        least_powers = LEAST * powers
        least_powers[self.leader_at] = max(least_powers[self.leader_at], budgets.leader_floor)
        least_share = max(min(_LEAST_SLOT, share / 10), budgets.least_share)
        most_share = 1 - min(_LEAST_SLOT, (1 - share) / 10)
        most_powers = np.full_like(powers, budgets.max_power)
        most_bands = np.full_like(bands, budgets.total_band or 0)
        self.lowest = np.r_[least_powers, least_share, 1e-3 * bands] / self.units
        self.highest = np.r_[most_powers, most_share, most_bands] / self.units

    def allocation(self, x: np.ndarray) -> Allocation:
        amounts = self.units * x
        # What SLSQP leaves within a rounding error of full power is full power.
        at_full_power = x[self.powers_at] > (1 - 1e-10) * self.highest[self.powers_at]
        *served_powers, leader_power = np.where(
            at_full_power, self.budgets.max_power, amounts[self.powers_at]
        )
        powers = np.array(self.start.powers)
        powers[self.served] = served_powers
        bands = np.array(self.start.bandwidths)
        if self.budgets.total_band:
            bands[self.served] = amounts[self.bands_at]
        return Allocation(
            powers=tuple(powers.tolist()),
            leader_power=float(leader_power),
            uplink_share=float(amounts[self.share_at]),
            speed=self.start.speed,
            bandwidths=tuple(bands.tolist()),
        )

    def chances(self, at: Allocation) -> np.ndarray:
        """Return each served follower's chance to arrive."""
        problem = self.problem
        chances = []
        for who, links in zip(self.served, self.links, strict=True):
            up = problem.uplink_in_time(links, at.uplink_share, at.powers[who], at.bandwidths[who])
            down = problem.downlink_in_time(links, at.uplink_share, at.leader_power)
            chances.append(links.mean(up * down))
        return np.array(chances) * problem.punctuality[self.served]

    def value(self, at: Allocation) -> float:
        chances = np.zeros(self.problem.count)
        chances[self.served] = self.chances(at)
        missing = np.maximum(self.budgets.least_chance - chances, 0).sum()
        return float(self.problem.sample_shares @ chances - _PENALTY * missing)

    def loss(self, x: np.ndarray, scale: float) -> tuple[float, np.ndarray]:
        """Return minus the share of the samples that arrive, and its gradient."""
        chances, slopes = self._with_slopes(x.tobytes())
        return -scale * self.weights @ chances, -scale * self.weights @ slopes

    def _with_slopes_anew(self, raw_x: bytes) -> tuple[np.ndarray, np.ndarray]:
        """Return the chances and their Jacobian. A follower's chance moves with four coordinates only."""
        x = np.frombuffer(raw_x)
        at = self.allocation(x)
        uplink = self.problem.uplink_in_time
        downlink = self.problem.downlink_in_time
        steps = _STEP * self.units
        share = at.uplink_share
        later = share + steps[self.share_at]
        louder = at.leader_power + steps[self.leader_at]
        chances = np.zeros(len(self.served))
        slopes = np.zeros((len(self.served), len(x)))
        for power_at, (who, links) in enumerate(zip(self.served, self.links, strict=True)):
            power = at.powers[who]
            band = at.bandwidths[who]
            up = uplink(links, share, power, band)
            down = downlink(links, share, at.leader_power)
            nudged = {
                power_at: uplink(links, share, power + steps[power_at], band) * down,
                self.leader_at: up * downlink(links, share, louder),
                self.share_at: uplink(links, later, power, band) * downlink(links, later, at.leader_power),
            }
            if self.budgets.total_band:
                band_at = self.bands_at.start + power_at
                nudged[band_at] = uplink(links, share, power, band + steps[band_at]) * down
            chances[power_at] = links.mean(up * down)
            for index, chance in nudged.items():
                slopes[power_at, index] = (links.mean(chance) - chances[power_at]) / _STEP
        punctuality = self.problem.punctuality[self.served]
        return chances * punctuality, slopes * punctuality[:, None]

    def constraints(self) -> list[dict[str, Any]]:
        constraints: list[dict[str, Any]] = [{"type": "ineq", "fun": slack} for slack in self._slacks()]
        if least := _SAFETY_FACTOR * self.budgets.least_chance:
            constraints.append(
                {
                    "type": "ineq",
                    "fun": lambda x: self._with_slopes(x.tobytes())[0] - least,
                    "jac": lambda x: self._with_slopes(x.tobytes())[1],
                }
            )
        return constraints

    def _slacks(self) -> list[Callable[[np.ndarray], float | np.ndarray]]:
        """Return the functions of x that must not be negative."""
        slacks: list[Callable[[np.ndarray], float | np.ndarray]] = []
        if math.isfinite(self.budgets.total_power):
            slacks.append(lambda x: self._left_of(self.budgets.total_power, x, self.powers_at))
        if total_band := self.budgets.total_band:
            slacks.append(lambda x: self._left_of(total_band, x, self.bands_at))
        if self.budgets.has_batteries:
            slacks.append(self._energy_slack)
        return slacks

    def _left_of(self, cap: float, x: np.ndarray, coordinates: slice) -> float:
        units = self.units[coordinates]
        return cap / units.max() - (x[coordinates] * (units / units.max())).sum()

    def _energy_slack(self, x: np.ndarray) -> np.ndarray:
        """Return the logarithm of each UAV's budget over its radio's energy."""
        at = self.allocation(x)
        bands = np.array(at.bandwidths)
        sure = np.array([table.sure_uplink(band) for table, band in zip(self.tables, bands, strict=True)])
        delays = transmission_delay(sure * at.powers, payload=self.problem.packet, bandwidth=bands)
        slack = np.log(self.budgets.radio_energy / self.problem.radio_energy(at, delays))
        return slack[np.append(0, 1 + self.served)]
