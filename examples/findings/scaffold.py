"""Does SCAFFOLD's gain over FedAvg survive the channel, at equal airtime on the uplink?

Each case gets the best of five learning rates on three seeds, and is then trained on ten others.
"""

import numpy as np
from scipy import stats

import airfed

OUT = "results/findings/scaffold"
TUNING_SEEDS, SEEDS = [100, 101, 102], list(range(10))
RATES = {"linear": [0.003, 0.01, 0.03, 0.1, 0.3], "lenet": [0.007, 0.015, 0.03, 0.06, 0.12]}
DATA = {
    "kind": "mnist-5k",
    "devices": 10,
    "partition": {"kind": "dirichlet", "alpha": 0.1, "min_samples": 50},
}
LINKS = {
    "error-free": "ideal",
    "0 dBm": {"kind": "tight-scaling", "max_power": "0 dBm"},
    "-30 dBm": {"kind": "tight-scaling", "max_power": "-30 dBm"},
}
UNEQUAL_STEPS = [2, 6, 10, 14, 18, 22, 26, 30, 34, 38]


def accuracies(runs):
    """A run that diverged counts as chance."""
    return np.array([100 * run.final["test_accuracy"] if run.status == "completed" else 10 for run in runs])


def tuned(model, steps, link, algorithm, rounds):
    training = {"algorithm": algorithm, "local_steps": steps, "batch_size": 32}
    experiment = {"rounds": rounds, "evaluate_every": rounds, "model": model, "data": DATA}
    experiment |= {"training": training, "link": link}

    def train(rates, seeds):
        sweep = {"training.learning_rate": rates, "seed": seeds}
        return airfed.run(experiment, {"sweep": sweep}, out=OUT, progress=False).runs

    means = accuracies(train(RATES[model], TUNING_SEEDS)).reshape(len(RATES[model]), -1).mean(axis=1)
    rate = RATES[model][means.argmax()]
    return rate, train([rate], SEEDS)


def interval(values, form):
    return f"{values.mean():{form}} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.2f}"


def airtime(run):
    return sum(row.get("channel_uses", 0) for row in run.rows)


def compare(model, steps):
    # With unequal steps SCAFFOLD sends two vectors, so it gets half the rounds.
    rounds = 20 if steps == UNEQUAL_STEPS else 40
    for name, link in LINKS.items():
        rate, baseline = tuned(model, steps, link, "fedavg", 40)
        print(f"  {name}, FedAvg at {rate}: {interval(accuracies(baseline), '.2f')}%")
        for sends in ["change"] if link == "ideal" else ["control", "change"]:
            rate, runs = tuned(model, steps, link, {"kind": "scaffold", "sends": sends}, rounds)
            finished = [run for run in runs if run.status == "completed"]
            assert all(abs(airtime(run) - airtime(baseline[0])) <= 0.01 * airtime(run) for run in finished)
            drifts = [[row["algorithm/control_drift"] for row in run.rows] for run in finished]
            first, last = np.median(drifts, axis=0)[[0, -1]]
            print(
                f'  {name}, SCAFFOLD "{sends}" at {rate}: '
                f"{interval(accuracies(runs) - accuracies(baseline), '+.2f')} points, "
                f"{len(runs) - len(finished)} diverged, drift from {first:.2f} to {last:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    for model, steps in (("linear", 20), ("linear", UNEQUAL_STEPS), ("lenet", 20)):
        print(f"{model}, {steps} steps")
        compare(model, steps)
