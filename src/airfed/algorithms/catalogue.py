"""The built-in algorithms, and the way in for the user's own."""

from typing import Any, Self

from airfed.algorithms.fedavg import FedAvg, RoundFacts
from airfed.algorithms.feddyn import FedDyn
from airfed.algorithms.fednova import FedNova
from airfed.algorithms.scaffold import Scaffold
from airfed.core.kinds import Kinds
from airfed.plugins.building import WithMethod
from airfed.plugins.plugin import Plugin, planned


class UserAlgorithm(Plugin):
    """What the user's object lacks is FedAvg's."""

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name not in ("needs_rows", "needs_fresh_messages", "message_size", "broadcast", "update"):
                raise
            return getattr(FedAvg(), name)

    def plan(self, facts: RoundFacts) -> Self:
        return planned(self, facts, "train", "an algorithm")


ALGORITHMS = Kinds(
    "algorithm", FedAvg, Scaffold, FedDyn, FedNova, plugin=WithMethod("train", 3, UserAlgorithm)
)
