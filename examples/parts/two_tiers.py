"""A network: devices send to edge servers, and these to a cloud; after arXiv 2207.09232."""

import numpy as np

from airfed import extend


class TwoTiers(extend.Component):
    edges: int = 2
    every: int = 1
    """The edge rounds between two rounds of the cloud."""
    backhaul: extend.AnyLink = "ideal"

    def advance(self, parts, cloud, round_):
        cells = np.array_split(round_.devices, self.edges)
        models = round_.state.get("edges", cloud.repeat(self.edges, 1))

        # The cells take turns on the band. With `start=0` they would work at the same time.
        for edge, members in enumerate(cells):
            cell = round_.scope(f"cell-{edge}", members)
            devices = parts.participants(cell)
            if not len(devices):
                continue
            received = parts.broadcast(models[edge], devices, cell)
            messages = parts.train(received, devices, cell)
            delivery = parts.upload(messages, devices, cell)
            models[edge] = parts.step(models[edge], delivery, devices, cell)

        if (round_.index + 1) % self.every == 0:
            samples = cloud.new_tensor([parts.samples[members].sum() for members in cells])
            shares, senders = samples / samples.sum(), np.arange(self.edges)
            delivery = round_.send(
                "backhaul", self.backhaul, models - cloud, shares, senders, receiver="cloud"
            )
            cloud = cloud + delivery.update
            models = cloud.repeat(self.edges, 1)
        round_.state["edges"] = models
        return cloud
