"""SCAFFOLD, FedDyn and FedNova, against values from their recursions and against plain loops."""

import numpy as np
import pytest
import torch
from support import CLASSES, numbers, regression, run_classes

import airfed
from airfed import extend, testing
from airfed.engine import driver
from airfed.schemes.catalogue import LINKS

FEDDYN, WEAK_FEDDYN = ({"kind": "feddyn", "alpha": alpha} for alpha in (1.0, 0.01))
CONTROL, CHANGE = ({"kind": "scaffold", "sends": what} for what in ("control", "change"))
DRIFT = "algorithm/control_drift"


def parabolas(first=2, second=2):
    """The losses x²/2 and 2(x - 1)², on so many samples. With equal ones, the mean is least at 0.8."""
    root = 2**0.5
    return regression(
        [
            (np.full((first, 1), 1 / root), np.zeros(first)),
            (np.full((second, 1), root), np.full(second, root)),
        ]
    )


def finished(experiment, changes, out="out", **options):
    [run] = airfed.run(experiment, changes, out=out, progress=False, **options).runs
    assert run.status == "completed", run.error
    return run


def model_after(rounds, algorithm, changes=None, experiment=None):
    changes = {"rounds": rounds, "training.algorithm": algorithm} | (changes or {})
    weights = finished(experiment or parabolas(), changes).weights()
    return np.concatenate([array.ravel() for array in weights.values()])


@pytest.mark.parametrize(
    ("algorithm", "steps", "expected"),
    [
        ("fedavg", 5, [0.46112, 0.6151917, 0.6666709, 0.6925023]),
        ("scaffold", 5, [0.46112, 0.6977091, 0.7853054, 0.8]),
        (CONTROL, 5, [0.46112, 0.6977091, 0.7853054, 0.8]),
        (FEDDYN, 5, [0.775, 0.9261947, 0.8741207, 0.8]),
        ("fedavg", [2, 8], [0.4916019, 0.6948292, 0.778843, 0.8380503]),
        ("fednova", [2, 8], [0.3072512, 0.4471269, 0.5108052, 0.5640212]),
    ],
)
def test_the_course_on_two_parabolas(algorithm, steps, expected):
    course = [
        model_after(rounds, algorithm, {"training.local_steps": steps}).item() for rounds in (1, 2, 3, 60)
    ]

    assert course == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("algorithm", ["scaffold", CONTROL, FEDDYN])
@pytest.mark.parametrize(
    "changes",
    [
        {"training.local_steps": [2, 8]},
        {"training.momentum": 0.5},
        {"training.proximal": 0.5},
        {"training.participation": 0.5},
        {"link": {"kind": "ideal", "scheduling": {"kind": "random", "count": 1}}},
        {"training.schedule": lambda index, rounds: float(index % 3 > 0)},
    ],
    ids=["unequal steps", "momentum", "proximal", "one drawn", "one scheduled", "pauses"],
)
def test_the_corrections_lead_to_the_optimum_of_unequal_shares(algorithm, changes):
    # A quarter of x²/2 and three quarters of 2(x - 1)².
    found = model_after(250, algorithm, changes | {"training.learning_rate": 0.04}, parabolas(1, 3))

    assert found.item() == pytest.approx(12 / 13, abs=1e-5)


def plain_scaffold(clients, steps, rounds, make_optimiser):
    """Option II with c_m as the mean gradient, and means by the samples."""
    sizes = torch.tensor([len(targets) for _, targets in clients], dtype=torch.float64)
    model = torch.zeros(3, dtype=torch.float64)
    own = torch.zeros(len(clients), 3, dtype=torch.float64)
    for _ in range(rounds):
        control = sizes @ own / sizes.sum()
        ends = []
        for device, (inputs, targets) in enumerate(clients):
            weights = model.clone().requires_grad_()
            optimiser, gradients = make_optimiser([weights]), []
            for _ in range(steps[device]):
                loss = (torch.tensor(inputs) @ weights - torch.tensor(targets)).square().mean()
                gradients += torch.autograd.grad(loss, weights)
                weights.grad = gradients[-1] + control - own[device]
                optimiser.step()
            own[device] = torch.stack(gradients).mean(0)
            ends.append(weights.detach())
        model = sizes @ torch.stack(ends) / sizes.sum()
    return model.numpy()


@pytest.mark.parametrize("algorithm", [CONTROL, CHANGE])
@pytest.mark.parametrize("steps", [[3, 3, 3], [1, 4, 2]])
@pytest.mark.parametrize("optimiser", ["sgd", "adam"])
def test_scaffold_equals_a_plain_loop(algorithm, steps, optimiser):
    rng = np.random.default_rng(0)
    clients = [(rng.normal(size=(size, 3)), rng.normal(size=size)) for size in (5, 9, 20)]
    experiment = regression(clients, local_steps=steps, optimiser=optimiser, learning_rate=0.05)
    cls = torch.optim.Adam if optimiser == "adam" else torch.optim.SGD

    expected = plain_scaffold(clients, steps, 4, lambda weights: cls(weights, 0.05))

    np.testing.assert_allclose(model_after(4, algorithm, {}, experiment), expected, rtol=1e-9)


def test_fednova_normalises_by_the_steps_that_momentum_makes():
    steps, beta = np.array([2, 8]), 0.5
    # FedNova's ‖a‖₁ for momentum, from its Section 5.
    norms = (steps - beta * (1 - beta**steps) / (1 - beta)) / (1 - beta)
    changes = {"training.local_steps": steps.tolist(), "training.momentum": beta}
    # The first device starts at its optimum, so FedAvg's first step is half of the second's change.
    second = 2 * model_after(1, "fedavg", changes).item()

    assert model_after(1, "fednova", changes).item() == pytest.approx(norms.mean() * second / norms[1] / 2)


def test_fednova_counts_only_the_steps_of_those_that_arrived():
    changes = {
        "training.local_steps": [2, 8],
        "link": {"kind": "ideal", "scheduling": {"kind": "random", "count": 1}},
    }

    np.testing.assert_allclose(model_after(6, "fednova", changes), model_after(6, "fedavg", changes))


@pytest.mark.parametrize(
    ("changes", "vectors"),
    [({}, 1), ({"training.local_steps": [1, 1, 1, 2]}, 2), ({"training.optimiser": "adam"}, 2)],
)
def test_scaffold_pays_for_a_second_vector_where_it_needs_one(changes, vectors):
    changes = changes | {"link.subcarriers": 1, "rounds": 1}
    plain, scaffold = (
        finished(CLASSES, changes | {"training.algorithm": one}) for one in ("fedavg", "scaffold")
    )

    assert scaffold.rows[0]["channel_uses"] == vectors * plain.rows[0]["channel_uses"] == vectors * 21
    assert scaffold.trainer == "fused"


def test_a_swarm_is_designed_for_scaffolds_broadcast():
    def packet(algorithm):
        changes = {"rounds": 2, "link.allocation": "even-split", "training.algorithm": algorithm}
        return airfed.run("swarm", changes, progress=False).runs[0].design["packet_bits"]

    assert packet("scaffold") == 2 * packet("fedavg") == 2 * packet(FEDDYN)


def with_noise(updates, weights, round_):
    return weights @ updates + 1e-3 * torch.tensor(round_.streams.generator().normal(size=updates.shape[1]))


def test_the_noise_adds_up_in_a_sum_of_changes_but_not_in_the_controls():
    size, rounds, reach = 2_000, 25, 0.5
    rng = np.random.default_rng(0)
    experiment = regression([(rng.normal(size=(3, size)) / size, rng.normal(size=3)) for _ in range(2)])

    def drift(algorithm):
        changes = {"rounds": rounds, "link": with_noise, "training.algorithm": algorithm}
        return finished(experiment, changes).rows[-1][DRIFT]

    # The norm of 2,000 normal values is within 8% of its root mean square, but once in a million.
    one_round = 1e-3 / reach * size**0.5
    assert drift(CONTROL) == pytest.approx(one_round, rel=0.08)
    assert drift(CHANGE) == pytest.approx(one_round * rounds**0.5, rel=0.08)


def test_over_the_air_scaffold_sends_its_controls_unless_devices_are_missing():
    def course(algorithm, changes):
        return numbers(
            finished(CLASSES, changes | {"training.algorithm": algorithm, "training.local_steps": 2})
        )

    fewer = {"training.participation": 0.5}

    assert course("scaffold", {}) == course(CONTROL, {}) != course(CHANGE, {})
    assert course("scaffold", fewer) == course(CHANGE, fewer)
    with pytest.raises(airfed.InputError, match="needs every device in every round"):
        course(CONTROL, fewer)


@pytest.mark.parametrize("steps", [3, [1, 2, 3, 4]])
@pytest.mark.parametrize("participation", [1, 0.5])
def test_both_forms_of_scaffold_agree_where_packets_are_lost_but_not_changed(steps, participation):
    link = {"kind": "digital", "bits": 32, "max_power": "-20 dBm", "airtime": 8, "coherence": "round"}
    changes = {"link": link, "training.local_steps": steps, "training.participation": participation}

    control, change = (model_after(12, one, changes, CLASSES) for one in (CONTROL, CHANGE))

    np.testing.assert_allclose(control, change, atol=1e-9)


@pytest.mark.parametrize("participation", [1, 0.5])
def test_by_default_the_errors_of_a_quantiser_do_not_add_up_in_the_control(participation):
    link = {"kind": "digital", "max_power": "30 dBm"}
    changes = {"link": link, "training.participation": participation, "rounds": 100}

    default, change = (
        np.mean([row[DRIFT] for row in finished(CLASSES, changes | {"training.algorithm": one}).rows[-20:]])
        for one in ("scaffold", CHANGE)
    )

    assert default < change / 3


def test_feddyn_needs_its_alpha_and_says_when_it_is_hardly_damped():
    def notes(changes):
        return " ".join(finished(parabolas(), {"training.algorithm": FEDDYN, "rounds": 4} | changes).notes)

    assert "momentum" not in notes({})
    assert "momentum" in notes({"training.algorithm": WEAK_FEDDYN})
    # With Kη = 0.5, the limit is at α = 0.02.
    assert "momentum" in notes({"training.algorithm": FEDDYN | {"alpha": 0.019}})
    assert "momentum" not in notes({"training.algorithm": FEDDYN | {"alpha": 0.021}})
    assert "momentum" in notes({"training.schedule": {"kind": "step", "factor": 0.1}})
    with pytest.raises(airfed.InputError, match="alpha is missing"):
        notes({"training.algorithm": "feddyn"})


@pytest.mark.parametrize("algorithm", ["scaffold", WEAK_FEDDYN])
def test_lost_packets_leave_the_control_exact(algorithm):
    link = {"kind": "digital", "bits": 32, "max_power": "-20 dBm", "airtime": 8, "coherence": "round"}

    rows = finished(CLASSES, {"link": link, "training.algorithm": algorithm, "rounds": 12}).rows

    assert any(0 < row["arrivals"] < 4 for row in rows)
    assert max(row.get(DRIFT, 0) for row in rows) < 1e-12


@pytest.mark.parametrize("algorithm", ["scaffold", WEAK_FEDDYN, "fednova"])
@pytest.mark.parametrize("kind", sorted(LINKS.classes.keys() - {"ideal", "swarm"}))
def test_each_algorithm_learns_over_each_scheme(algorithm, kind):
    link = {"kind": kind, "max_power": "20 dBm", "subcarriers": 4}
    changes = {"training.algorithm": algorithm, "training.local_steps": [1, 2, 2, 3]}

    run = finished(CLASSES | {"link": link}, changes)

    assert run.final["test_accuracy"] > 0.5


def test_runs_with_state_resume_to_the_same_bits_on_any_number_of_workers(monkeypatch):
    changes = {
        "model": lambda: torch.nn.Sequential(
            torch.nn.Linear(6, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 3)
        ),
        "training.participation": 0.5,
        "training.local_steps": 2,
        "cases": {
            "scaffold": {"training.algorithm": "scaffold", "training.optimiser": "adam"},
            "feddyn": {"training.algorithm": WEAK_FEDDYN},
            "personal": {"training.algorithm": "scaffold", "training.personal": ["1.*"]},
        },
    }
    straight = run_classes(changes, "straight", workers=1, threads=2)
    run_classes(changes | {"rounds": 2}, "pieces", workers=1, threads=1)
    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)

    in_pieces = run_classes(changes, "pieces", workers=2)

    assert [run.status for run in straight.runs] == ["completed"] * 3
    assert list(map(numbers, in_pieces.runs)) == list(map(numbers, straight.runs))


def test_the_servers_copies_of_the_controls_resume_to_the_same_bits():
    link = {"kind": "digital", "max_power": "30 dBm"}
    changes = {"link": link, "training.algorithm": "scaffold", "training.participation": 0.5}
    changes |= {"sweep": {"seed": [0, 1]}}
    straight = run_classes(changes, "straight", workers=1)
    run_classes(changes | {"rounds": 2}, "pieces", workers=1)

    in_pieces = run_classes(changes, "pieces", workers=2)

    assert [run.status for run in straight.runs] == ["completed"] * 2
    assert list(map(numbers, in_pieces.runs)) == list(map(numbers, straight.runs))


def test_only_devices_that_took_part_are_stored():
    def stored_bytes(devices):
        changes = {"data.devices": devices, "training.participation": 2 / devices, "rounds": 1}
        run = finished(CLASSES, changes | {"training.algorithm": "scaffold", "link": "ideal"})
        return next(run.folder.glob("state-*")).stat().st_size

    assert stored_bytes(400) == stored_bytes(4)


@pytest.mark.parametrize("algorithm", ["fedavg", "scaffold", CONTROL, WEAK_FEDDYN, "fednova"])
def test_the_check_passes_sound_algorithms(algorithm):
    testing.check_algorithm(algorithm)


def climbs(received, cohort, round_):
    return -cohort.train(received)


def draws_globally(received, cohort, round_):
    return cohort.train(received) * (1 + 0.1 * torch.rand(1))


def goes_by_rows(received, cohort, round_):
    updates = cohort.train(received)
    before = round_.state.get("last", 0)
    round_.state["last"] = updates
    return updates + 0.5 * before


class Smuggles(extend.FedAvg):
    def train(self, received, cohort, round_):
        updates = cohort.train(received)
        round_.state["sizes"] = updates.abs().mean(dim=0)
        return updates

    def update(self, delivery, cohort, round_):
        return delivery.update.sign() * round_.state["sizes"]


@pytest.mark.parametrize(
    ("algorithm", "promise"),
    [
        (climbs, "lower the loss"),
        (draws_globally, "same result again"),
        (goes_by_rows, "follow cohort.devices"),
        (Smuggles, "must send all"),
        (lambda received, cohort, round_: cohort.train(received)[:, 1:], "message_size"),
    ],
)
def test_the_check_names_a_broken_promise(algorithm, promise):
    with pytest.raises(AssertionError, match=promise):
        testing.check_algorithm(algorithm)


def test_a_list_of_steps_must_fit_the_devices():
    with pytest.raises(airfed.InputError, match="steps of 2 devices, but there are 4"):
        run_classes({"training.local_steps": [2, 8]})


def in_two_groups(parts, model, round_):
    devices = parts.participants(round_)
    groups = np.array_split(devices, 2)
    messages = torch.cat([parts.train(parts.broadcast(model, own, round_), own, round_) for own in groups])
    return parts.step(model, parts.upload(messages, devices, round_), devices, round_)


@pytest.mark.parametrize("algorithm", ["scaffold", FEDDYN, "fednova"])
def test_devices_may_train_in_groups_before_one_upload(algorithm):
    changes = {"training.local_steps": [2, 8]}

    in_groups = model_after(4, algorithm, changes | {"network": in_two_groups})

    np.testing.assert_allclose(in_groups, model_after(4, algorithm, changes))


@pytest.mark.parametrize("algorithm", ["scaffold", WEAK_FEDDYN])
def test_a_link_that_loses_messages_must_say_what_arrived(algorithm):
    def only_even_ids(updates, weights, round_):
        arrived = round_.devices % 2 == 0
        return extend.Delivery(weights[arrived] @ updates[arrived], arrived)

    [run] = run_classes({"link": only_even_ids, "training.algorithm": algorithm}).runs

    assert run.status == "failed" and "lost some and gives no `rows`" in run.error


def test_scaffold_fails_on_a_link_that_promises_rows_and_gives_a_sum():
    class SumOnly(extend.Ideal):
        def aggregate(self, updates, weights, round_):
            return weights @ updates

    changes = {"link": SumOnly(), "training.algorithm": "scaffold", "training.participation": 0.5}

    [run] = run_classes(changes).runs

    assert run.status == "failed" and "declares keeps_rows" in run.error


def test_fednova_does_not_guess_how_far_an_unknown_optimiser_moves():
    changes = {"training.optimiser": torch.optim.RMSprop, "training.local_steps": [2, 8]}

    with pytest.raises(airfed.InputError, match="must know how far"):
        model_after(1, "fednova", changes)
