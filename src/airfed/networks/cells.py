"""Which devices each edge server serves."""

from typing import Annotated, NamedTuple

import numpy as np
from jaxtyping import Int
from pydantic import Field

from airfed.core.component import Count, one_message
from airfed.core.errors import SettingError
from airfed.links.base import traits_of
from airfed.networks.facts import NetworkFacts
from airfed.networks.topology import placed_path_loss
from airfed.radio.positions import Coordinate

MAX_EDGES = 1_000

_Place = Annotated[tuple[Coordinate, ...], Field(min_length=2, max_length=3)]
Edges = Annotated[
    Annotated[Count, Field(le=MAX_EDGES)]
    | Annotated[tuple[_Place, ...], Field(min_length=1, max_length=MAX_EDGES)],
    one_message(
        f"must be a count from 1 to the limit of {MAX_EDGES:,}, or positions in metres such as "
        "[[-100, 0], [100, 0]]."
    ),
]


class EdgeCell(NamedTuple):
    members: Int[np.ndarray, " device"]
    position: tuple[float, ...] | None = None


def cells_of(
    edges: int | tuple[tuple[float, ...], ...], facts: NetworkFacts, *, interfere: bool
) -> tuple[EdgeCell, ...]:
    """`interfere` tells whether the gains between the cells matter."""
    if isinstance(edges, int):
        return _in_blocks(edges, facts, interfere)
    path_loss = placed_path_loss(facts)
    if path_loss is None:
        raise SettingError(
            "network.edges",
            "has positions, but the devices have none. Give link.path_loss positions, areas or a disc. For a "
            f"link without a radio, write network.edges = {len(edges)}.",
        )
    facts.refuse("link.surface", reason="a surface serves one receiver")
    path_loss.check_receivers("network.edges", edges)
    devices = np.arange(facts.devices)
    strongest = np.argmax([path_loss.seen_from(edge).of(devices, facts.seed) for edge in edges], axis=0)
    cells = tuple(EdgeCell(devices[strongest == number], edge) for number, edge in enumerate(edges))
    for number, cell in enumerate(cells):
        if not len(cell.members):
            is_drawn = path_loss.has_drawn_positions or path_loss.shadowing > 1
            raise SettingError(
                "network.edges",
                f"leaves cell {number} empty{f' at seed {facts.seed}' * is_drawn}: every device has a higher "
                f"gain to another edge than to {list(edges[number])}. Move or remove it, or add devices.",
            )
    return cells


def _in_blocks(edges: int, facts: NetworkFacts, interfere: bool) -> tuple[EdgeCell, ...]:
    if edges > facts.devices:
        raise SettingError(
            "network.edges",
            f"= {edges:,} leaves a cell empty, since there are {facts.devices:,} devices. Lower it.",
        )
    radio = traits_of(facts.link).radio
    if edges > 1 and radio and radio.settings.path_loss and (interfere or radio.settings.interferers):
        raise SettingError(
            "network.edges",
            "must be positions, such as [[-100, 0], [100, 0]], since a count does not tell how strongly an "
            "edge hears other cells or interferers. The devices need positions in link.path_loss too.",
        )
    return tuple(map(EdgeCell, np.array_split(np.arange(facts.devices), edges)))
