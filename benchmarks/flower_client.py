"""Flower's client in the benchmark. As a module of its own, it loads its data once in each actor."""

import functools

import numpy as np
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from job import Job

app = ClientApp()


@functools.cache
def held(data):
    torch.set_num_threads(1)
    job = Job(data)
    return job, job.network()


@app.train()
def train(message, context):
    config, number = message.content["config"], context.node_config["partition-id"]
    job, network = held(config["data"])
    network.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimiser, share = torch.optim.SGD(network.parameters(), lr=0.1), job.setup.shares[number]
    for picked in np.random.default_rng([config["server-round"], number]).choice(
        share, (5, 64), replace=False
    ):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(job.inputs[picked]), job.targets[picked]).backward()
        optimiser.step()
    reply = {
        "arrays": ArrayRecord(network.state_dict()),
        "metrics": MetricRecord({"num-examples": len(share)}),
    }
    return Message(RecordDict(reply), reply_to=message)
