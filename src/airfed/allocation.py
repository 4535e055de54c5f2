"""Bands, powers and clocks for digital uplinks: the shortest round, and the least energy."""

from airfed.radio.allocation import UplinkDemand, UplinkPlan, least_energy, shortest_round

__all__ = ["UplinkDemand", "UplinkPlan", "least_energy", "shortest_round"]
