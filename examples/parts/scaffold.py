"""An algorithm: SCAFFOLD (arXiv 1910.06378, option II), with a state for each device and for the server."""

import torch

from airfed import extend


class Scaffold(extend.FedAvg):
    """Each device corrects its gradients by c - c_m, and sends its change of c_m beside its update."""

    def message_size(self, parameters):
        return 2 * parameters

    def broadcast(self, model, round_):
        return torch.cat([model, round_.state.get("control", torch.zeros_like(model))])

    def train(self, received, cohort, round_):
        start, control = received.chunk(2, dim=1)
        own = cohort.table("controls").read(cohort.devices, default=torch.zeros_like(start[0]))
        updates = cohort.train(start, offset=control - own)
        changes = -updates / (cohort.steps[:, None] * cohort.learning_rate) - control
        cohort.table("proposed").write(cohort.devices, own + changes)
        return torch.cat([updates, changes * _scale(cohort)], dim=1)

    def update(self, delivery, cohort, round_):
        update, change = delivery.update.chunk(2)
        # Only the devices that arrived take their new c_m, so that c stays the mean of the receiver's.
        arrived = cohort.devices[delivery.arrived]
        proposed = cohort.table("proposed").read(arrived, default=torch.zeros_like(update))
        cohort.table("controls").write(arrived, proposed)
        share = cohort.share * cohort.weights[delivery.arrived].sum()
        round_.state["control"] = round_.state.get("control", 0) + share * change / _scale(cohort)
        return update


def _scale(cohort):
    """It gives both halves of a message one size, since they share a link's power and its quantiser."""
    return cohort.learning_rate * cohort.steps.mean()
