"""Stores of formats 1 and 2, read as today's. Their runs are never reused, pooled with new ones or rewritten.

Format 2 (release 0.2.0) kept a run's requests in its `settings.json` and its manifest, and the last command's
conclusions in hidden files. Format 1 (release 0.1.0) also had no identity, checksums or order of the weights.
"""

import contextlib
import functools
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.numpy

from airfed.core.digests import digest_of, digest_of_json
from airfed.data.dataset import Data, Dataset
from airfed.data.labels import draw_test_rows
from airfed.data.sources import Source
from airfed.data.tables import Table
from airfed.plugins.plugin import unwrap
from airfed.store import checkpoint_files
from airfed.store.conclusions import Conclusion
from airfed.store.folder import DamagedRun, RunFolder
from airfed.store.layout import Layout
from airfed.store.records import DataSummary, Description, Manifest, Request, unsealed
from airfed.store.searches import SearchRecord
from airfed.store.state import Checkpoint

HIDDEN: dict[type[Conclusion], str] = {Layout: ".layout.json", SearchRecord: ".search.json"}
"""In `runs`. They have today's fields."""
RELEASES = {1: "0.1.0", 2: "0.2.0"}
_WITHIN_A_LAYER = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
"""As PyTorch's usual layers list them."""


def open_run(path: Path) -> RunFolder:
    """Return the reader for a run's folder, whatever its format."""
    # Today's reader tells what is damaged.
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads((path / "manifest.json").read_bytes())["format"] in RELEASES:
            return _OldFolder(path)
    return RunFolder(path)


class _OldFolder(RunFolder):
    def _manifest_from(self, fields: dict[str, Any]) -> Manifest:
        if fields["format"] == 2 or fields.get("checksum"):
            fields = unsealed(fields)
        if identity := fields.get("identity"):
            series = _series_of_format_2(identity)
        else:
            series = digest_of_json(_deciding(self._json("settings.json")["si_settings"]) | {"seed": None})
        release = RELEASES[fields["format"]]
        return Manifest.model_validate(
            fields | {"name": "", "series": series, "numerics": 0, "release": release}
        )

    def description(self, manifest: Manifest) -> Description:
        """A diverged run counts as chance accuracy, so the width of its last layer must tell the classes."""
        description = super().description(manifest)
        if manifest.status == "diverged":
            with contextlib.suppress(DamagedRun, IndexError):
                layers = [array for array in self.checkpoint(manifest).model.values() if array.ndim > 1]
                return description.changed(data=DataSummary(classes=len(layers[-1])))
        return description

    def requests(self) -> list[Request]:
        stored = [self._json("settings.json"), *self._json("manifest.json").get("later_requests", ())]
        folder = _experiment_folder(self.path.with_name(HIDDEN[Layout]))
        return [Request.model_validate(fields | {"folder": folder}) for fields in stored]

    def rows(self, manifest: Manifest) -> list[dict[str, Any]]:
        rows = super().rows(manifest)
        with self._reading("metrics.jsonl"):
            # Format 1 has no checksum to tell of a doubled or a lost line.
            if [row["round"] for row in rows] != list(range(1, len(rows) + 1)):
                raise ValueError("its rounds are not in order")
        return rows

    def checkpoint(self, manifest: Manifest) -> Checkpoint:
        with self._reading(self.state_path(manifest.rounds).name):
            content = self._state(manifest)
            arrays = safetensors.numpy.load(content)
            if "order" in arrays:
                return checkpoint_files.from_bytes(content, manifest.rounds)
            checkpoint = checkpoint_files.from_arrays(arrays, manifest.rounds)
        return replace(checkpoint, model=dict(sorted(checkpoint.model.items(), key=_usual_place)))

    @staticmethod
    def load_data(data: Data) -> Dataset:
        """Those releases took all integers for classes, and kept the held-out rows as they were drawn.

        They gave every partition only the training rows, and named a table by its rows in the file's order.
        """
        source = unwrap(data)
        if not isinstance(source, Source):
            return data.load()
        rows = source.read()
        classify = source.task == "classification" if source.task else rows.samples.targets.dtype.kind != "f"
        default_share = 0.2 if classify else 0
        share = default_share if source.test_share is None else source.test_share
        held_out = None if rows.tested else draw_test_rows(rows, share)
        dataset = replace(source.assemble(rows, held_out, classify=classify), held_out=None)
        if not isinstance(source, Table):
            return dataset
        return replace(dataset, digest=digest_of(rows.samples.inputs, rows.samples.targets, rows.clients))

    def _lines(self, manifest: Manifest, rounds: int) -> list[bytes]:
        # A finished run of 0.1.0 may hold further rounds, of a continuation that was stopped.
        return super()._lines(manifest, self._json("manifest.json")["checkpoint_round"])[:rounds]

    def _json(self, name: str) -> dict[str, Any]:
        with self._reading(name) as file:
            return json.loads(file.read_bytes())


def _series_of_format_2(identity: Mapping[str, Any]) -> str:
    """Return the name by which the folder's cases know the run."""
    settings = {key: value for key, value in identity["settings"].items() if key not in ("seed", "rounds")}
    return digest_of_json(settings | ({"revisions": identity["revisions"]} if identity["revisions"] else {}))


def _deciding(table: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out where content came from, if its digest stands beside it."""
    origins = ("path", "source") if "digest" in table else ()
    kept = {key: value for key, value in table.items() if key not in origins}
    return {key: _deciding(value) if isinstance(value, Mapping) else value for key, value in kept.items()}


@functools.lru_cache(maxsize=1)
def _experiment_folder(layout: Path) -> str | None:
    with contextlib.suppress(OSError, ValueError, KeyError):
        return json.loads(layout.read_bytes())["experiment_folder"]
    return None


def _usual_place(item: tuple[str, object]) -> tuple[list[tuple[int, str]], int, str]:
    """Return a key that sorts as an `nn.Sequential` of the usual layers lists its state."""
    *modules, last = item[0].split(".")
    # Layer 2 comes before layer 10. Names all count as of length zero, and so go by the alphabet.
    path = [(len(module) if module.isdecimal() else 0, module) for module in modules]
    place = _WITHIN_A_LAYER.index(last) if last in _WITHIN_A_LAYER else len(_WITHIN_A_LAYER)
    return path, place, last
