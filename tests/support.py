"""What several test files share."""

from pathlib import Path

import numpy as np

from airfed.core.streams import Streams
from airfed.links.base import Round

CASES = Path(__file__).parent / "cases"
ROOT = Path(__file__).parent.parent
RARE = 1e-6
"""Correct code fails a statistical test on one seed in a million."""


def make_round(devices, seed=0, threads=1):
    return Round(0, Streams(seed), np.arange(devices), threads=threads)


def numbers(run):
    """Return everything of a run that must repeat bit for bit."""
    rows = [{key: value for key, value in row.items() if key != "seconds"} for row in run.rows]
    return run.status, rows, {name: array.tobytes() for name, array in run.weights().items()}
