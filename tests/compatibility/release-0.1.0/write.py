"""Write this folder's store and lists. Run it here, with release 0.1.0 on the import path."""

import json
import sys
from pathlib import Path

import numpy as np
from airfed.runs import driver, store

import airfed

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from surface import WHOLE_RUNS, halving, public_surface, whole_run  # noqa: E402


def run(experiment, overrides):
    return airfed.run(HERE / experiment, overrides, out="store", workers=1, progress=False).runs


def interrupt(experiment, overrides, after_round):
    """Stop a run as Ctrl-C would."""
    save = store.RunFolder.save

    def save_and_stop(folder, segment, target_rounds):
        save(folder, segment, target_rounds)
        if segment.checkpoint.round == after_round:
            raise KeyboardInterrupt

    driver.CHECKPOINT_SECONDS = 0
    store.RunFolder.save = save_and_stop
    try:
        run(experiment, overrides)
    except KeyboardInterrupt:
        store.RunFolder.save = save


def write_json(name, document):
    Path(name).write_text(json.dumps(document, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


assert airfed.__version__ == "0.1.0"
np.save("gains.npy", np.array([[1, 0.5j], [-0.25, 1 + 1j], [0.75j, -1.5], [1, 0.125]]))
commands = json.loads(Path("commands.json").read_text())
folders = {name: [one.folder.name for one in run(*command)] for name, command in commands.items()}
folders["object"] = [run("radio.toml", {"link": halving})[0].folder.name]
interrupt("radio.toml", {"link.threshold": 0.1}, after_round=2)
run("radio.toml", {"link.threshold": 0.2})
interrupt("radio.toml", {"link.threshold": 0.2, "rounds": 12}, after_round=9)

# The store must not tell where it was written.
for settings in Path("store/runs").glob("*/settings.json"):
    settings.write_text(settings.read_text().replace(f"{HERE}/", "").replace(f"{HERE.parents[1]}/", "../../"))

write_json("folders.json", folders)
write_json(
    "stored-runs.json",
    {
        one.folder.name: {
            "point": one.point,
            "status": one.status,
            "rounds": one.rounds,
            "final": one.final,
            "weights": {name: array.ravel().tolist() for name, array in one.weights().items()},
        }
        for one in airfed.load_results("store").runs
    },
)
write_json("public-surface.json", public_surface())
write_json("whole-runs.json", {name: whole_run(name) for name in WHOLE_RUNS})
