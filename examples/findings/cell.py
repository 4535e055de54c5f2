"""The bundled experiment `cell` for several models and numbers of devices, tuned for time and for energy."""

import argparse
import tempfile
import tomllib
from pathlib import Path

from matplotlib.figure import Figure

import airfed

MODELS = {"linear": "Linear model", "lenet": "LeNet"}
COSTS = {"time_to_target_s": "Time to 88% (s)", "energy_to_target_j": "Energy to 88% (J)"}
DEVICES = [2, 6, 20, 60]


def strongest_four_fifths(contenders):
    """`cell` lets 16 of its 20 devices send under FAir-FL."""
    return contenders.best(contenders.gains, round(0.8 * len(contenders.devices)))


def experiment():
    """OFDMA is tuned for each cost here, so it needs no second case."""
    with tempfile.TemporaryDirectory() as folder:
        table = tomllib.loads(airfed.init("cell", folder).read_text(encoding="utf-8"))
    del table["cases"]["OFDMA, least energy"]
    return table


def search(model, cost, devices, out, changes):
    settings = {"model.kind": model, "search.lowest": cost, "sweep.data.devices": devices}
    for case in ("FAir-FL, 1 port", "FAir-FL, 10 ports"):
        settings[f'cases."{case}".link.scheduling'] = strongest_four_fifths
    return airfed.search(experiment(), settings | changes, out=out / model)


def main(out, devices=DEVICES, changes=None):
    figure = Figure(figsize=(8.4, 5.4), layout="constrained")
    axes = figure.subplots(len(COSTS), len(MODELS), sharex=True)
    for column, (model, name) in zip(axes.T, MODELS.items(), strict=True):
        for ax, (cost, title) in zip(column, COSTS.items(), strict=True):
            found = search(model, cost, devices, out, changes or {})
            print(f"{name}: {title}\n{found}\n", flush=True)
            found.table().to_csv(out / f"{model}-{cost}.csv", index=False)
            found.plot("least", ax=ax)
            ax.set(ylabel=title)
            legend = ax.get_legend()
            legend.remove()
        column[0].set(title=name, xlabel="")
    labels = [text.get_text() for text in legend.texts]
    figure.legend(legend.legend_handles, labels, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(out / "cell.png", dpi=170)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/findings-cell"))
    main(parser.parse_args().out)
