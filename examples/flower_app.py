"""A Flower app with a radio: `python examples/flower_app.py`. The marked lines are all that airfed adds."""

import numpy as np
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from sklearn.datasets import load_digits

from airfed.flower import OverLink, run_local_simulation, stable_id

CLIENTS, ROUNDS = 5, 8
DIGITS = load_digits()
INPUTS, LABELS = torch.tensor(DIGITS.data / 16, dtype=torch.float32), torch.tensor(DIGITS.target)
SHARES, TEST = np.split(np.arange(1500), [100, 300, 600, 1000]), np.arange(1500, len(LABELS))


def radio(ports):
    """Ports help most under flat fading, and at a power so low that one port barely learns."""
    return {"kind": "over-the-air", "max_power": "-30 dBm", "channel": {"ports": ports, "spectrum": "flat"}}


LINKS = {"no link": None, "ideal": "ideal", "1 port": radio(1), "10 ports": radio(10)}


def network(arrays):
    model = torch.nn.Linear(64, 10)
    model.load_state_dict(arrays.to_torch_state_dict())
    return model


client = ClientApp(mods=[stable_id])  # airfed: each client keeps its place in the channel


@client.train()
def train(message, context):
    model, own = network(message.content["arrays"]), SHARES[context.node_config["partition-id"]]
    for _ in range(10):
        model.zero_grad()
        torch.nn.functional.cross_entropy(model(INPUTS[own]), LABELS[own]).backward()
        for weight in model.parameters():
            weight.data -= 0.5 * weight.grad
    reply = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(own)})}
    return Message(RecordDict(reply), reply_to=message)


def simulate():
    """Return the trained model for each link."""
    server, models = ServerApp(), {}

    @server.main()
    def main(grid, context):
        for name, link in LINKS.items():
            strategy = FedAvg(fraction_evaluate=0, min_train_nodes=CLIENTS, min_available_nodes=CLIENTS)
            if link:
                strategy = OverLink(strategy, link)  # airfed: the updates cross the radio
            start = ArrayRecord({"weight": torch.zeros(10, 64), "bias": torch.zeros(10)})
            models[name] = network(strategy.start(grid, start, ROUNDS).arrays)

    resources = {"client_resources": {"num_cpus": 1}, "init_args": {"num_cpus": 2}}
    run_local_simulation(server, client, CLIENTS, backend_config=resources)  # airfed: Ray stays local
    return models


def accuracy(model):
    return (model(INPUTS[TEST]).argmax(dim=1) == LABELS[TEST]).float().mean().item()


if __name__ == "__main__":
    for name, model in simulate().items():
        print(f"{name}: {accuracy(model):.1%}")
