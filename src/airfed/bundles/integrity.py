"""What can be found wrong with a bundle before any of its code runs."""

import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from airfed.analysis.series import metrics_frame
from airfed.bundles.contents import INDEX, RESULTS, Contents, sha256_of
from airfed.core.errors import InputError
from airfed.plugins.opened_files import digest_of_file
from airfed.store.run import Run


def changed_files(top: Path, contents: Contents, unpacked: Sequence[str]) -> Iterator[str]:
    """`unpacked` are the names in the archive. A folder may also hold the reader's own files."""
    for name, digest in contents.files.items():
        if not (top / name).is_file():
            yield f"{name} is missing."
        elif sha256_of(top / name) != digest:
            yield f"{name} has changed since the bundle was made."
    for name in unpacked:
        if name not in (INDEX, *contents.files):
            yield f"{name} was added after the bundle was made."


def changed_inputs(data: Path, contents: Contents) -> list[str]:
    """Data that are absent are no fault of the bundle, so they raise."""
    changed = [
        name for name, digest in contents.inputs.items() if digest not in (None, digest_of_file(data / name))
    ]
    needed = [name for name, digest in contents.inputs.items() if digest is None or name in changed]
    if missing := [name for name in needed if not (data / name).exists()]:
        raise InputError(
            f"The bundle holds no data, and {data} lacks {', '.join(missing)}. Get them from the authors, "
            "and put them there or name their folder with --data."
        )
    return [f"{name} differs from the file that the runs read." for name in changed]


def changed_table(top: Path, runs: Mapping[str, Run]) -> Iterator[str]:
    """Readers take their numbers from `metrics.csv`, while the training is compared with the runs' own."""
    path = top / RESULTS / "metrics.csv"
    if not path.exists():
        return
    table = pd.read_csv(io.BytesIO(path.read_bytes()), dtype={"run": str}, low_memory=False)
    for name, rows in table.dropna(subset="round").groupby("run"):
        stored = metrics_frame(runs[name]).select_dtypes("number") if name in runs else None
        if stored is None or not _holds(
            rows.drop_duplicates(stored.columns.intersection(rows.columns)), stored
        ):
            yield f"{RESULTS}/metrics.csv differs from the run {name}."


def _holds(rows: pd.DataFrame, stored: pd.DataFrame) -> bool:
    names = [f"{name}_metric" if f"{name}_metric" in rows else name for name in stored]
    written = rows.reindex(columns=names).apply(pd.to_numeric, errors="coerce")
    return written.shape == stored.shape and np.allclose(written, stored, rtol=1e-9, atol=0, equal_nan=True)
