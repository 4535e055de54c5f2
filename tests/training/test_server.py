"""The server's step, and all state beside the link's through checkpoints and workers."""

import numpy as np
import pytest
import torch
from support import numbers, run_classes

import airfed


class Averaging:
    """A user's server: the mean of all updates so far."""

    def step(self, update, state):
        total = state.get("total", torch.zeros_like(update))
        total += update
        rounds = state.get("rounds", 0) + 1
        return total / rounds, {"total": total, "rounds": rounds}


def weights_after(rounds, server, **changes):
    [run] = run_classes({"link": "ideal", "rounds": rounds, "training.server": server} | changes).runs
    return np.concatenate([array.ravel() for _, array in sorted(run.weights().items())])


def test_momentum_adds_its_share_of_the_step_before():
    first, second = (weights_after(rounds, "sgd") for rounds in (1, 2))
    start = 2 * weights_after(1, "sgd", **{"training.server_learning_rate": 0.5}) - first

    found = weights_after(2, {"kind": "momentum", "momentum": 0.6})

    np.testing.assert_allclose(found, second + 0.6 * (first - start), atol=1e-6)


MOVING = {
    "link.channel": {"kind": "waves", "ports": 4, "doppler": "300 Hz"},
    "link.sounding": {"every": 2, "pilot_snr": "25 dB"},
    "link.port_rule": "sticky",
    "link.threshold": 0.4,
    "training.participation": 0.75,
}
STATEFUL = [
    MOVING | {"training.server": "adam", "link.scheduling": {"kind": "best", "count": 2, "by": "age"}},
    MOVING
    | {
        "training.server": "yogi",
        "link.kind": "error-feedback",
        "link.sparsify": {"kind": "random", "share": 0.5},
    },
    MOVING | {"training.server": Averaging, "link.round_time": "10 ms", "link.kind": "regularised-inversion"},
    {"training.server": "momentum", "link": "ideal", "link.sparsify": {"kind": "top-k", "share": 0.2}},
]


def test_doppler_a_rules_memory_and_a_servers_state_resume_to_the_same_bits_on_any_workers():
    def run(out, rounds, workers):
        cases = {str(number): changes for number, changes in enumerate(STATEFUL)}
        return run_classes({"cases": cases, "rounds": rounds}, out, workers=workers).runs

    whole = run("whole", 7, workers=1)
    run("parts", 2, workers=1)
    run("parts", 3, workers=1)

    resumed = run("parts", 7, workers=2)

    assert [one.status for one in whole] == ["completed"] * 4
    assert list(map(numbers, resumed)) == list(map(numbers, whole))
    assert not [note for one in resumed for note in one.notes]
    shorter = [one for one in airfed.load_results("parts").runs if one.rounds == 3]
    assert {one.rows[0]["seconds"] for one in shorter} == {one.rows[0]["seconds"] for one in resumed}


def test_the_link_never_meets_the_servers_state():
    def link(updates, weights, round_):
        assert not round_.memory
        return weights @ updates

    assert run_classes({"link": link, "training.server": "adam"}).runs[0].status == "completed"


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda update, state: update, "and its state as a dict"),
        (lambda update, state: (update.sum(), {}), "a tensor of the shape"),
        (lambda update, state: (update, {"words": "no"}), "real numbers or arrays under texts"),
    ],
)
def test_a_server_that_breaks_the_contract_fails_its_run_with_the_cause(step, cause):
    [run] = run_classes({"training.server": step}).runs

    assert run.status == "failed" and cause in run.error


def test_a_server_that_keeps_state_in_itself_gets_a_note():
    class Counting:
        rounds = 0

        def step(self, update, state):
            self.rounds += 1
            return update, {}

    [run] = run_classes({"training.server": Counting}, workers=1).runs

    assert "changed a value of its own" in " ".join(run.notes)
