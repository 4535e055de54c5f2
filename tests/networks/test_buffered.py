"""Asynchronous rounds, against the synchronous run, closed forms and a plain loop."""

import heapq

import numpy as np
import pytest
from support import CLASSES, models_of, regression, resumes_to_the_same_bits, run_classes, unstored

from airfed import InputError, extend
from airfed.algorithms.cohort import LocalRound
from airfed.links.accounts import ENERGY_PARTS, TIME_PARTS

UNEQUAL = CLASSES | {"data": CLASSES["data"] | {"partition": {"kind": "dirichlet", "alpha": 1.0}}}
STRAGGLING = {"clock": {"from": "1 kHz", "to": "4 kHz"}, "stragglers": {"delay": "0.5 s"}}
DIGITAL = {"kind": "digital", "max_power": "0 dBm", "subcarriers": 4, "airtime": "needed"}
DOWNLINK = {"kind": "analog", "max_power": "0 dBm"}


def buffered(size, **settings):
    return {"network": {"kind": "buffered", "size": size, **settings}}


def scalars(targets, samples=None):
    """A step takes each device a fifth of the way to its target."""
    samples = samples or [1] * len(targets)
    pairs = zip(targets, samples, strict=True)
    return regression(
        [(np.ones((count, 1)), np.full(count, target)) for target, count in pairs], local_steps=1
    )


def timed(seconds, samples=1):
    clocks = [f"{clock} Hz" for clock in np.divide(samples, seconds)]
    return {"link": {"kind": "ideal", "processor": {"clock": clocks, "cycles_per_sample": 1}}}


@pytest.mark.parametrize(
    "changes",
    [
        {"link": {"kind": "ideal"}, "training.server": "adam"},
        {"training.participation": 0.5, "network.size": 2},
        {"link.downlink": DOWNLINK, "link.sparsify": {"kind": "random", "share": 0.5}},
        {"link": DIGITAL, "training.algorithm": "fednova", "training.local_steps": [1, 2, 3, 1]},
    ],
)
def test_a_buffer_of_all_devices_gives_the_synchronous_run_in_its_time_and_energy(changes):
    changes = changes | {"link.processor": STRAGGLING}

    size = changes.pop("network.size", 4)

    own, star = unstored(UNEQUAL, changes | buffered(size)), unstored(UNEQUAL, changes)

    assert (models_of(own) == models_of(star)).all()
    for one, other in zip(own, star, strict=True):
        assert one.metrics["staleness"] == 0
        for name in other.metrics.keys() & {"time_s", "energy_j", *TIME_PARTS, *ENERGY_PARTS}:
            assert one.metrics[name] == pytest.approx(other.metrics[name], rel=1e-9, abs=0)


def test_exponential_jobs_give_the_mean_staleness_and_the_time_of_a_version():
    processor = {"takes_time": False, "stragglers": {"delay": "1 s"}}
    changes = {"link": {"kind": "ideal", "processor": processor}, "rounds": 400}

    rows, waiting = (
        [done.metrics for done in unstored(scalars([0.0] * 20), changes | buffered(size))] for size in (5, 20)
    )

    # Each is normal, within five standard errors. A version's time is a sum of five exponentials.
    assert np.mean([row["time_s"] for row in rows]) == pytest.approx(0.25, abs=5 * 5**0.5 / 20 / 20)
    assert np.mean([row["time_s"] for row in waiting]) == pytest.approx(3.597740, abs=5 * 1.263 / 20)
    # The ages of all jobs sum to a constant, but for those that are still open at the end.
    assert np.mean([row["staleness"] for row in rows]) == pytest.approx(3.8, abs=0.1)


def plain_fedbuff(targets, samples, seconds, size, waits, rounds):
    model, now, models, times = 0.0, 0.0, [], []
    jobs = [(seconds[device], device, 0, model) for device in range(len(targets))]
    heapq.heapify(jobs)
    for version in range(rounds):
        total, weight, idle = 0.0, 0, []
        for arrival in range(size):
            now, device, fetched, start = heapq.heappop(jobs)
            total += samples[device] * (1 + version - fetched) ** -0.7 * 0.2 * (targets[device] - start)
            weight += samples[device]
            if waits or arrival == size - 1:
                idle.append(device)
            else:
                heapq.heappush(jobs, (now + seconds[device], device, version, model))
        model += total / weight
        for device in idle:
            heapq.heappush(jobs, (now + seconds[device], device, version + 1, model))
        models.append(model)
        times.append(now)
    return models, times


@pytest.mark.parametrize("waits", [False, True])
def test_it_equals_a_plain_loop_over_arrivals_and_pays_for_all_work_so_far(waits):
    targets, samples = [1.0, -2.0, 5.0, 3.0, 0.5], [1, 2, 3, 4, 5]
    seconds = np.sqrt([0.11, 2, 3, 5, 7])
    changes = timed(seconds, samples) | buffered(3, staleness=0.7, waits=waits) | {"rounds": 12}

    rounds = unstored(scalars(targets, samples), changes)

    models, times = plain_fedbuff(targets, samples, seconds, 3, waits, 12)
    np.testing.assert_allclose(models_of(rounds)[:, 0], models, rtol=1e-9)
    np.testing.assert_allclose(np.cumsum([done.metrics["time_s"] for done in rounds]), times, rtol=1e-9)
    if not waits:
        # No processor ever rests, and each draws κf³.
        watts = 1e-28 * ((samples / seconds) ** 3).sum()
        joules = np.cumsum([done.metrics["energy_j"] for done in rounds])
        np.testing.assert_allclose(joules, watts * np.array(times), rtol=1e-9)


def test_uploads_take_turns_on_the_band_and_an_analog_buffer_takes_one_slot():
    [analog], [star] = (unstored(CLASSES, one | {"rounds": 1}) for one in (buffered(3), {}))
    [digital] = unstored(CLASSES, buffered(3) | {"rounds": 1, "link": DIGITAL | {"airtime": 8}})

    assert analog.metrics["time_s"] == star.metrics["time_s"] and analog.metrics["channel_uses"] == 21
    assert digital.metrics["time_s"] == pytest.approx(3 * 8 * star.metrics["time_s"])
    assert digital.metrics["arrivals"] == 3 and not any("/" in name for name in digital.metrics)


@pytest.mark.parametrize("link", [{"kind": "ideal"}, CLASSES["link"]])
def test_it_trains_only_the_updates_that_it_uses(link, monkeypatch):
    trained, train = [], LocalRound.train
    monkeypatch.setattr(
        LocalRound, "train", lambda self, ids, *rest: trained.extend(ids) or train(self, ids, *rest)
    )

    unstored(CLASSES, buffered(2) | {"link": link | {"processor": STRAGGLING}})

    assert len(trained) == 2 * CLASSES["rounds"]


def test_without_a_processor_the_devices_take_turns_and_participation_bounds_those_at_work():
    everyone = unstored(scalars([0.0] * 6), buffered(1) | {"rounds": 12})
    half = unstored(scalars([0.0] * 6), buffered(1) | {"rounds": 12, "training.participation": 0.5})

    assert [done.metrics["staleness"] for done in everyone] == [0, 1, 2, 3, 4] + [5] * 7
    assert half[-1].metrics["staleness"] == 2 and "time_s" not in half[-1].metrics


def test_the_error_is_that_of_the_buffers_mean():
    link = DIGITAL | {"airtime": 8, "bits": 32, "path_loss": {"gains": ["0 dB", "-120 dB", "0 dB"]}}
    experiment, changes = scalars([1.0, 9.0, 5.0], [1, 2, 3]), {"link": link, "rounds": 1}

    [own], [star] = unstored(experiment, changes | buffered(3, waits=False)), unstored(experiment, changes)

    assert own.metrics["aggregation_error"] == pytest.approx(star.metrics["aggregation_error"])
    assert own.metrics["aggregation_error"] == pytest.approx((1 - 4 / (34 / 6)) ** 2)


def test_a_lost_packet_fills_the_buffer_but_has_no_weight():
    link = DIGITAL | {"airtime": 8, "bits": 32, "path_loss": {"gains": ["0 dB", "-120 dB", "0 dB"]}}

    [done] = unstored(scalars([1.0, 9.0, 5.0]), buffered(2) | {"link": link, "rounds": 1})

    assert done.model.item() == pytest.approx(0.2) and done.metrics["arrivals"] == 1


@pytest.mark.parametrize(
    "link",
    [
        CLASSES["link"] | {"kind": "error-feedback", "downlink": DOWNLINK},
        DIGITAL
        | {"sparsify": {"kind": "top-k", "share": 0.3}, "channel": {"kind": "waves", "doppler": "5 Hz"}},
    ],
)
def test_it_resumes_to_the_same_bits(link, monkeypatch):
    changes = buffered(2) | {"link": link | {"processor": STRAGGLING}, "training.participation": 0.75}

    assert resumes_to_the_same_bits(changes | {"training.server": "momentum"}, monkeypatch)


class OwnUpdate(extend.FedAvg):
    def update(self, delivery, cohort, round_):
        return -delivery.update


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (buffered(5), "network.size = 5 is more than the 4 devices"),
        (buffered(3) | {"training.participation": 0.5}, "more than the 2 devices that take part"),
        (buffered(2, waits=False), "add up only if they are sent together"),
        (buffered(2, waits=False) | {"link": "ideal", "training.algorithm": OwnUpdate}, "takes one upload"),
        ({"link.kind": "one-bit"}, "network.staleness must be 0"),
        (
            {"link": {"kind": "ofdma", "max_power": "0 dBm", "allocation": "least-energy", "processor": {}}},
            "would choose clocks",
        ),
        ({"training.algorithm": "scaffold"}, "stale and scaled messages"),
        ({"training.algorithm": {"kind": "feddyn", "alpha": 0.1}}, "stale and scaled messages"),
        ({"link.processor": {}, "link.deadline": "1 s"}, "link.deadline does not suit"),
        ({"link.round_time": "1 s"}, "link.round_time does not suit"),
        ({"link.battery": "1 J"}, "link.battery does not suit"),
        ({"link.scheduling": {"kind": "random", "count": 2}}, "link.scheduling does not suit"),
    ],
)
def test_what_makes_no_sense_is_refused_before_the_run(changes, cause):
    with pytest.raises(InputError, match=cause):
        run_classes(buffered(2) | changes)


def test_an_algorithm_that_trains_twice_fails_since_its_job_was_timed_for_once():
    def twice(received, cohort, round_):
        return cohort.train(received + cohort.train(received))

    with pytest.raises(ValueError, match="timed for one local training"):
        unstored(CLASSES, buffered(2) | {"training.algorithm": twice, "link.processor": {}})
