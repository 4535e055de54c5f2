"""What a network knows before the run, and what it tells of itself."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from airfed.algorithms.fedavg import FedAvg
from airfed.algorithms.settings import Training
from airfed.core.component import Component
from airfed.core.errors import SettingError
from airfed.links.base import Traits, traits_of
from airfed.plugins.plugin import unwrap
from airfed.radio.path_loss import PathLoss

Point = tuple[float, float]


class Topology(Component):
    """What the report's map shows of a network. It is stored with the run, and lengths are in metres."""

    groups: tuple[int, ...]
    """Each device's cell or, where there are `pairs`, its slot."""
    pairs: tuple[tuple[int, int], ...] = ()
    """The devices that are neighbours."""
    devices: tuple[Point, ...] = ()
    """Their [x, y], if they have positions."""
    edges: tuple[Point, ...] = ()
    """Those of the edge servers."""
    interferers: tuple[Point, ...] = ()


class NetworkFacts(NamedTuple):
    """What holds for all rounds of a run. A network's `plan` gets it.

    Example:
        >>> import airfed
        >>> class Pairs:
        ...     def plan(self, facts):
        ...         facts.refuse("link.battery", reason="pairs must stay whole")
        ...         if facts.devices % 2:
        ...             raise airfed.InputError("Pairs need an even number of devices.")
        ...         return self
        ...
        ...     def advance(self, parts, model, round_):
        ...         return model
        >>> airfed.run("quickstart", {"network": Pairs, "data.devices": 5})
        Traceback (most recent call last):
        airfed.core.errors.InputError: ...Pairs need an even number of devices.
    """

    devices: int
    """How many there are."""
    seed: int
    """The run's."""
    link: Any
    """The experiment's link, with its settings."""
    training: Training
    """The experiment's table `training`."""
    buffer_values: int
    """How many values the model has beside its parameters, such as BatchNorm's statistics."""

    def refuse(self, *keys: str, reason: str) -> None:
        """Refuse the experiment if it uses one of these settings.

        Args:
            keys: Such as "link.deadline" or "training.server".
            reason: It goes on from "since".
        """
        for key in keys:
            table, name = key.split(".")
            if self._is_set_on_link(name) if table == "link" else not self.training.is_default(name):
                raise SettingError(key, f"does not suit this network, since {reason}. Remove it.")

    def _is_set_on_link(self, name: str) -> bool:
        traits = traits_of(self.link)
        known = traits._asdict() | traits.hardware._asdict()
        if name in known:
            return known[name] is not None
        return traits.radio is not None and not traits.radio.settings.is_default(name)


def link_of_any_receiver(facts: NetworkFacts) -> Traits:
    if not hasattr(unwrap(facts.link), "aggregate"):
        raise SettingError("link", 'is designed for one server and its rounds. It needs network = "star".')
    return traits_of(facts.link)


def refuse_buffers(facts: NetworkFacts) -> None:
    if facts.buffer_values:
        raise SettingError(
            "model",
            "has buffers, such as BatchNorm's statistics, which are averaged over all devices in each round. "
            'No server of this network could do that. Use GroupNorm (a ResNet\'s norm = "group"), or list '
            "them in training.personal.",
        )


def own_methods(algorithm: Any, *names: str) -> list[str]:
    """Return those of FedAvg's methods that an algorithm has replaced."""
    cls = type(unwrap(algorithm))
    return [name for name in names if getattr(cls, name, None) not in (None, getattr(FedAvg, name))]


def placed_path_loss(facts: NetworkFacts) -> PathLoss | None:
    """Return the link's path loss, if it gives the devices positions."""
    radio = traits_of(facts.link).radio
    path_loss = radio.settings.path_loss if radio else None
    if not (path_loss and path_loss.has_positions):
        return None
    path_loss.check(facts.devices)
    return path_loss


def positions_in(facts: NetworkFacts) -> Float[np.ndarray, "device 3"] | None:
    path_loss = placed_path_loss(facts)
    return path_loss.positions_of(np.arange(facts.devices), facts.seed) if path_loss else None


def topology_of(facts: NetworkFacts, groups: np.ndarray, *, is_placed: bool, **others: Any) -> Topology:
    positions = positions_in(facts)
    if is_placed and positions is not None:
        others["devices"] = positions[:, :2].tolist()
        others["interferers"] = [interferer.position[:2] for interferer in facts.link.interferers]
    return Topology(groups=groups.tolist(), **others)


def topology_in(network: object) -> Topology | None:
    """A subclass of a built-in network has one too."""
    topology = getattr(unwrap(network), "_topology", None)
    return topology if isinstance(topology, Topology) else None
