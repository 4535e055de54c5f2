"""Federated averaging (arXiv 1602.05629), whose methods are those of every algorithm."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Self

from jaxtyping import Float

from airfed.algorithms.cohort import Cohort
from airfed.core.component import Component
from airfed.links.delivery import Delivery
from airfed.links.round import Round

if TYPE_CHECKING:
    from torch import Tensor


class RoundFacts(NamedTuple):
    """What holds for all rounds of a run. An algorithm's `plan` gets it.

    Example:
        >>> from airfed import extend
        >>> facts = extend.RoundFacts((2, 8), "sgd", all_take_part=True, has_rows=True, is_exact=True)
        >>> extend.Scaffold().plan(facts).message_size(1000)
        2000
    """

    steps: tuple[int, ...]
    """The local steps of each of all devices, by id."""
    optimiser: str
    """That of the devices: "sgd", "adam", "adamw", or "own" for any of yours."""
    all_take_part: bool
    """Whether every device trains and sends to its one server in every round. A message may still be lost."""
    has_rows: bool
    """Whether the receiver gets each message on its own, in `delivery.rows`."""
    is_exact: bool
    """Whether a message that arrives is known to be unchanged, as on `ideal` and in a swarm."""


class FedAvg(Component):
    """Each device takes its local steps and sends its change. The receiver adds their weighted mean.

    An algorithm of your own is a subclass that overrides some of these methods. The receiver keeps its values
    in `round_.state`, and the devices theirs in `cohort.table(name)`.

    Example:
        >>> import airfed
        >>> from airfed import extend
        >>> class Normalised(extend.FedAvg):
        ...     def plan(self, facts):
        ...         return self
        ...
        ...     def message_size(self, parameters):
        ...         return parameters
        ...
        ...     def broadcast(self, model, round_):
        ...         return model
        ...
        ...     def train(self, received, cohort, round_):
        ...         return cohort.train(received) / cohort.steps[:, None]
        ...
        ...     def update(self, delivery, cohort, round_):
        ...         return (cohort.weights @ cohort.steps) * delivery.update
        >>> changes = {"training.algorithm": Normalised, "cases": {}, "seed": 0, "rounds": 1}
        >>> airfed.run("quickstart", changes, progress=False).runs[0].status
        'completed'
    """

    needs_rows: ClassVar[bool] = False
    """Whether `update` reads `delivery.rows`. A link that has only a sum is then refused before the run."""
    needs_fresh_messages: ClassVar[bool] = False
    """Whether a message must be of the newest model, and not scaled. `buffered` is then refused."""
    supports_privacy: ClassVar[bool] = True
    """Whether a message depends only on its own device's data and on the broadcast, and the receiver learns
    only the delivery. Under `privacy`, a subclass must declare it again."""

    kind: Literal["fedavg"] = "fedavg"

    def plan(self, facts: RoundFacts) -> Self:
        """Return the algorithm for one run, or raise an error that says why it cannot work there.

        Args:
            facts: What is known before the run.
        """
        return self

    def message_size(self, parameters: int) -> int:
        """Return how many values each device sends in a round. The link is planned for so many.

        Args:
            parameters: The size of the model.
        """
        return parameters

    def broadcast(self, model: Float[Tensor, " param"], round_: Round) -> Float[Tensor, " value"]:
        """Return what the receiver sends to its devices.

        Args:
            model: [parameter], the receiver's.
            round_: The algorithm's scope.
        """
        return model

    def train(
        self, received: Float[Tensor, "device value"], cohort: Cohort, round_: Round
    ) -> Float[Tensor, "device message"]:
        """The devices' half: return what each sends, as [device, `message_size`].

        Args:
            received: [device, value], the broadcast as each device has it. Do not change it in place.
            cohort: The devices, and their local training.
            round_: The algorithm's scope.
        """
        return cohort.train(received)

    def update(self, delivery: Delivery, cohort: Cohort, round_: Round) -> Float[Tensor, " param"]:
        """The receiver's half: return the change of the model, which `training.server` then applies.

        Args:
            delivery: What the link made of the messages.
            cohort: The devices that were to send.
            round_: The algorithm's scope.
        """
        return delivery.update
