"""Where a network's devices stand, and the record from which the report draws its map."""

from typing import Any

import numpy as np
from jaxtyping import Float

from airfed.core.component import Component
from airfed.links.base import traits_of
from airfed.networks.facts import NetworkFacts
from airfed.plugins.plugin import unwrap
from airfed.radio.path_loss import PathLoss

Xy = tuple[float, float]


class Topology(Component):
    """What the report's map shows of a network. It is stored with the run, and lengths are in metres."""

    groups: tuple[int, ...]
    """Each device's cell or, where there are `pairs`, its slot."""
    pairs: tuple[tuple[int, int], ...] = ()
    """The devices that are neighbours."""
    devices: tuple[Xy, ...] = ()
    """Their [x, y], if they have positions."""
    edges: tuple[Xy, ...] = ()
    """Those of the edge servers."""
    interferers: tuple[Xy, ...] = ()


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
