"""The commands that filled the stores of format 2. Run as a script by release 0.2.0, this writes them."""

import contextlib
import json
from pathlib import Path

import numpy as np

import airfed

HERE = Path(__file__).resolve().parent
PLUGINS = HERE / "release-0.1.0/plugins.toml"

_INPUTS = (np.arange(180).reshape(60, 3) ** 2 % 17 - 8) / 8
RADIO = {
    "rounds": 6,
    "data": {"kind": "arrays", "train": (_INPUTS, _INPUTS @ [1, -2, 0.5]), "devices": 5},
    "model": "linear",
    "training": {"local_steps": 2, "batch_size": 8},
    "link": {"kind": "error-feedback", "max_power": "0 dBm", "subcarriers": 2},
}
SWARM = {"kind": "swarm", "max_power": "0.5 W", "formation": {"shape": "line", "count": 5, "spacing": "20 m"}}
COMMANDS = {
    "shorter": (RADIO, {"rounds": 3}),
    "memory": (RADIO, {"sweep.seed": [0, 1]}),
    "asked again": (RADIO, {"sweep.link.max_power": ["1 mW"]}),
    "revised": (RADIO, {"link.port_rule": "random", "link.channel.ports": 2}),
    "swarm": (RADIO, {"link": SWARM}),
    "plug-ins": (PLUGINS, {}),
}
COMPARED = RADIO | {
    "rounds": 2,
    "cases": {"Feedback": {}, "Error-free": {"link": "ideal"}},
    "sweep": {"seed": [0, 1]},
    "search": {"lowest": "link.max_power", "values": ["-60 dBm", "0 dBm"], "target": 100.0},
    "figure": [{"name": "gap", "colours": {"Feedback": "red"}}],
}
"""Is run and searched in a store of its own."""


def opened(out):
    return {
        one.folder.name: {
            "point": one.point,
            "status": one.status,
            "trainer": one.trainer,
            "rows": one.rows,
            "weights": {name: array.ravel().tolist() for name, array in one.weights().items()},
        }
        for one in airfed.load_results(out).runs
    }


def concluded(out):
    tables = airfed.load_results(out).compare("Feedback"), airfed.load_search(out).table()
    return [json.loads(table.to_json(orient="records", double_precision=6)) for table in tables]


if __name__ == "__main__":
    with contextlib.chdir(HERE / "format-2"):
        for experiment, overrides in COMMANDS.values():
            airfed.run(experiment, overrides, out="store")
        Path("stored-runs.json").write_text(json.dumps(opened("store")) + "\n")
        airfed.run(COMPARED, out="cases")
        airfed.search(COMPARED, out="cases")
        Path("conclusions.json").write_text(json.dumps(concluded("cases")) + "\n")
