"""Devices, edge servers and a cloud: hierarchical federated learning (arXiv 2207.09232).

Here the cloud's mean goes by the samples whose updates have arrived since its last round.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from jaxtyping import Float
from pydantic import PrivateAttr

from airfed.core.component import Component, Count
from airfed.core.errors import SettingError
from airfed.kernels.devices import upload
from airfed.links.base import traits_of
from airfed.links.pooling import pool_metrics, record_error_of_mean
from airfed.links.round import Round
from airfed.links.scope import UPLINK
from airfed.networks.cells import EdgeCell, Edges, cells_of
from airfed.networks.facts import NetworkFacts, refuse_buffers, require_undesigned_link
from airfed.networks.parts import Parts
from airfed.networks.topology import Topology, topology_of
from airfed.networks.uploads import Band, Upload, require_interference_model
from airfed.schemes.catalogue import AnyLink
from airfed.schemes.ideal import Ideal

if TYPE_CHECKING:
    from torch import Tensor

_SPARE = (
    "After round {}, the cloud's model was still that of round {}. The rounds between are charged, but count "
    "only at the cloud's next round. Make `rounds` a multiple of network.every."
)


class Tiers(Component):
    """Devices send to their edge server in each round, and the edges send to a cloud every few rounds.

    Each edge runs the algorithm's receiver and `training.server` for its own cell. The cloud's model is the
    one that is evaluated. After arXiv 2207.09232.
    """

    kind: Literal["tiers"] = "tiers"
    edges: Edges
    """A count, among which the devices are split in consecutive blocks. Each device's path loss is then that
    to its own edge. Or the edges' positions [x, y] or [x, y, z] in metres, among the devices of
    `link.path_loss`. Each device then joins the edge to which its mean gain is highest."""
    every: Count = 1
    """The rounds from one mean of the cloud to the next."""
    backhaul: AnyLink = Ideal()
    """The link from the edges to the cloud, whose devices are the edges. The way back is free."""
    band: Band = "separate"
    """Whether each cell has its share of the time (of the band, under `ofdma`), or all send at once and
    interfere."""

    _cells: tuple[EdgeCell, ...] = PrivateAttr(())
    _rounds: int = PrivateAttr(0)
    _topology: Topology | None = PrivateAttr(None)

    @property
    def count(self) -> int:
        return self.edges if isinstance(self.edges, int) else len(self.edges)

    def advance(self, parts: Parts, cloud: Float[Tensor, " param"], round_: Round) -> Float[Tensor, " param"]:
        models = round_.state.setdefault("edges", cloud.expand(self.count, -1))
        samples = round_.state.setdefault("samples", np.zeros(self.count))

        # The edges broadcast in turns, and then all cells work side by side.
        starts = {}
        for edge in range(self.count):
            cell = self._scope(edge, round_)
            if len(devices := parts.participants(cell)):
                starts[edge] = devices, parts.broadcast(models[edge], devices, cell)
        cells = {edge: self._scope(edge, round_, start=round_.elapsed) for edge in starts}
        uploads = [
            Upload(parts.train(received, devices, cells[edge]), devices, cells[edge])
            for edge, (devices, received) in starts.items()
        ]
        deliveries = parts.upload_all(uploads, round_, self.band)
        sizes = [parts.samples[one.devices] for one in uploads]
        for edge, sent, delivery, own in zip(starts, uploads, deliveries, sizes, strict=True):
            models[edge] = parts.step(models[edge], delivery, sent.devices, sent.round_)
            samples[edge] += own[delivery.arrived].sum()
        pool_metrics(round_, list(cells.values()), keep=True)
        record_error_of_mean(deliveries, sizes, round_)

        number = round_.index + 1
        if spare := number % self.every:
            round_.note(_SPARE.format(number, number - spare), when=number == self._rounds)
            return cloud
        if len(senders := np.flatnonzero(samples)):
            changes = models[upload(senders, cloud.device)] - cloud
            shares = upload(samples[senders] / samples.sum(), cloud.device)
            delivery = round_.send("backhaul", self.backhaul, changes, shares, senders, receiver="cloud")
            cloud = cloud + delivery.update
        models[:], samples[:] = cloud, 0
        return cloud

    def _scope(self, edge: int, round_: Round, start: float | None = None) -> Round:
        members, position = self._cells[edge]
        if self.count == 1:
            # A single cell sees the channel and the noise of the star.
            return round_.scope(UPLINK, members, position=position, start=start)
        return round_.scope(f"cell-{edge}", members, receiver=f"edge-{edge}", position=position, start=start)

    def plan(self, facts: NetworkFacts) -> Self:
        link = require_undesigned_link(facts)
        if self.band == "shared":
            require_interference_model(link)
        if self.every > 1 or type(self.backhaul) is not Ideal or (self.band == "shared" and link.radio):
            refuse_buffers(facts)
        planned = self.model_copy()
        planned._cells = cells = cells_of(self.edges, facts, interfere=self.band == "shared")
        planned._rounds = facts.rounds
        self._check_backhaul()
        groups = np.empty(facts.devices, int)
        for edge, cell in enumerate(cells):
            groups[cell.members] = edge
        places = [cell.position[:2] for cell in cells if cell.position]
        planned._topology = topology_of(facts, groups, is_placed=bool(places), edges=places)
        return planned

    def _check_backhaul(self) -> None:
        backhaul = traits_of(self.backhaul)
        keys = backhaul.hardware.keys_in_use
        if backhaul.radio and backhaul.radio.settings.round_time:
            keys.append("round_time")
        if keys:
            raise SettingError(
                f"network.backhaul.{keys[0]}", "acts on the whole round. Give it to `link` instead."
            )
        if backhaul.radio:
            try:
                self.backhaul.check(self.count)
                if path_loss := backhaul.radio.settings.path_loss:
                    path_loss.check_server()
            except SettingError as error:
                key = error.key.replace("link.", "network.backhaul.", 1)
                raise SettingError(key, f"{error.reason} The backhaul's devices are the edges.") from error
