"""Error-free federated averaging in airfed, pfl, Flower and a plain script, on the same job."""

import os
import socket
from functools import partial
from pathlib import Path

import numpy as np
import plain_script
import torch
from job import THREADS, Job, Laps, alone, finish, in_turns, main, print_ratios, start

from airfed.engine.cluster import LOOPBACK_ONLY, no_cloud_lookup

os.environ.update(
    LOOPBACK_ONLY, FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", GLOO_SOCKET_IFNAME="lo"
)
STEPS, BATCH, RATE = 5, 64, 0.1


def with_airfed(data, rounds, model=None):
    job, laps = Job(data, {"link": "ideal"} | ({"model": model} if model else {})), Laps()
    laps()
    for step in job.steps(rounds):
        params = step.model
        laps()
    plain_script.load(network := job.network(), params)
    return laps.median(), job.accuracy(network)


def with_script(data, rounds, model=None):
    job, laps, rng = Job(data, {"model": model} if model else {}), Laps(), np.random.default_rng(0)
    network = job.network()
    params = plain_script.as_vector(network)
    laps()
    for _ in range(rounds):
        params += plain_script.local_updates(
            network, params, job.inputs, job.targets, job.setup.shares, rng
        ).mean(0)
        laps()
    plain_script.load(network, params)
    return laps.median(), job.accuracy(network)


def with_pfl(data, rounds):
    job = Job(data)
    seconds, network = train_in_pfl(job, rounds, "cpu")
    return seconds, job.accuracy(network)


def train_in_pfl(job, rounds, device):
    """Return the seconds of a round, and the trained network."""
    os.environ["PFL_PYTORCH_DEVICE"] = device
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data import FederatedDataset
    from pfl.data.dataset import Dataset
    from pfl.data.sampling import get_user_sampler
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel

    laps, rng = Laps(), np.random.default_rng(0)
    network, shares = job.network().to(device), job.setup.shares
    inputs, targets = job.inputs.to(device), job.targets.to(device)
    network.loss = lambda x, y: torch.nn.functional.cross_entropy(network(x), y)
    network.metrics = lambda x, y: {}

    def user(number):
        picked = rng.choice(shares[number], STEPS * BATCH, replace=False)
        return Dataset((inputs[picked], targets[picked]), user_id=number)

    class Timer(TrainingProcessCallback):
        def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
            # Reading a value waits for a GPU.
            next(network.parameters()).sum().item()
            laps()
            return False, Metrics()

    wrapped = PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), lr=1.0))
    users = FederatedDataset(user, get_user_sampler("minimize_reuse", list(range(len(shares)))))
    laps()
    FederatedAveraging().run(
        NNAlgorithmParams(
            rounds, evaluation_frequency=10 * rounds, train_cohort_size=len(shares), val_cohort_size=None
        ),
        SimulatedBackend(users, None),
        wrapped,
        NNTrainHyperParams(local_batch_size=BATCH, local_num_epochs=1, local_learning_rate=RATE),
        NNEvalHyperParams(local_batch_size=None),
        [Timer()],
        send_metrics_to_platform=False,
    )
    return laps.median(), network


def pfl_on_processes(data, rounds):
    """pfl's docs advise several processes for a small model. These are the variables that torchrun sets."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "OMP_NUM_THREADS": "1"}
    group |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(THREADS)) | {
        "TORCHELASTIC_RUN_ID": "benchmark"
    }
    processes = [
        start(with_pfl, data, rounds, RANK=str(n), LOCAL_RANK=str(n), **group) for n in range(THREADS)
    ]
    first, *_ = map(finish, processes)
    return first


def with_flower(data, rounds):
    from flower_client import app
    from flwr.app import ArrayRecord, ConfigRecord
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    job, laps, server = Job(data), Laps(), ServerApp()
    network, clients = job.network(), len(job.setup.shares)

    @server.main()
    def serve(grid, context):
        strategy = FedAvg(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients)
        options = {"train_config": ConfigRecord({"data": data}), "evaluate_fn": lambda *_: laps()}
        result = strategy.start(grid, ArrayRecord(network.state_dict()), rounds, **options)
        network.load_state_dict(result.arrays.to_torch_state_dict())

    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    resources = {
        "client_resources": {"num_cpus": 1},
        "init_args": {"address": "local", "num_cpus": THREADS, "include_dashboard": False},
    }
    with no_cloud_lookup():
        run_simulation(server, app, clients, backend_config=resources)
    return laps.median(), job.accuracy(network)


def report():
    for data, rounds in (("mnist", 30), ("cifar10", 15)):
        print(f"{data}, error-free, {rounds} rounds, {THREADS} cores")
        contestants = {
            "airfed": partial(alone, with_airfed, data, rounds),
            "pfl, a process for each core": partial(pfl_on_processes, data, rounds),
            "pfl, one process": partial(alone, with_pfl, data, rounds),
            "Flower, an actor for each core": partial(alone, with_flower, data, rounds),
            "Plain script": partial(alone, with_script, data, rounds),
        }
        print_ratios(in_turns(contestants))


if __name__ == "__main__":
    main(report)
