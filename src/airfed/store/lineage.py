"""Which runs are seeds of one series."""

import collections
from collections.abc import Sequence

from airfed.store.run import Run
from airfed.store.state import RESULTS


def by_series(runs: Sequence[Run]) -> list[list[Run]]:
    """Group runs that differ only in their seed."""
    contents = collections.defaultdict(set)
    for run in runs:
        for path, digest in run._opened.items():
            contents[run._series, path].add(digest)
    groups = collections.defaultdict(list)
    for run in runs:
        # Seeds may read different files, but not different contents of one file.
        edited = [pair for pair in sorted(run._opened.items()) if len(contents[run._series, pair[0]]) > 1]
        groups[run._series_key, *edited].append(run)
    return [_one_for_each_seed(group) for group in groups.values()]


def _one_for_each_seed(runs: Sequence[Run]) -> list[Run]:
    """A run that is there twice must not narrow an interval. The further copy counts."""
    ranked = sorted(runs, key=lambda run: (run.status in RESULTS, run.rounds))
    by_seed = {run.settings["seed"]: run for run in ranked}
    return [by_seed[seed] for seed in sorted(by_seed)]
