"""Who is told of each stored round of a sweep: the user's function, and TensorBoard.

They are told in the driver's process and outside the training loop, so they cannot change a run's numbers.
"""

import contextlib
import importlib.util
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from airfed.core.errors import InputError
from airfed.core.text import as_text, finite
from airfed.engine.jobs import Job
from airfed.store.conclusions import named
from airfed.store.state import Row

OnRound = Callable[[dict[str, Any]], object]
Listener = Callable[[Sequence[Row]], None]
"""Gets each round of one run once and in order, from its first on."""
Watcher = Callable[[Job], contextlib.AbstractContextManager[Listener]]
"""Its context lasts as long as the driver holds the run's lock."""


def calling(on_round: OnRound) -> Watcher:
    if not callable(on_round):
        raise InputError(f"on_round = {on_round!r} must be a function that takes a round's dictionary.")

    @contextlib.contextmanager
    def watcher(job: Job) -> Iterator[Listener]:
        head = {"case": job.point.case, **job.point.used, "seed": job.point.experiment.seed}

        def listen(rows: Sequence[Row]) -> None:
            for row in rows:
                on_round(head | finite(row))

        yield listen

    return watcher


def writing_events(folder: Path) -> Watcher:
    """Each run gets a folder, with a curve for each metric that is one number."""
    if importlib.util.find_spec("tensorboard") is None:
        raise InputError(
            "--tensorboard needs the extra of that name: pip install '.[tensorboard]' in a clone."
        )
    from torch.utils.tensorboard import SummaryWriter

    @contextlib.contextmanager
    def watcher(job: Job) -> Iterator[Listener]:
        own = folder / _name_of(job)
        # The stored rounds come again, and no step may be there twice.
        shutil.rmtree(own, ignore_errors=True)
        with SummaryWriter(str(own)) as writer:

            def listen(rows: Sequence[Row]) -> None:
                for row in rows:
                    for name, value in finite(row).items():
                        if name != "round" and isinstance(value, int | float):
                            writer.add_scalar(name, value, row["round"])
                writer.flush()

            yield listen

    return watcher


def _name_of(job: Job) -> str:
    """Runs of one label but of other settings keep curves of their own."""
    values = job.point.applied | {"seed": job.point.experiment.seed}
    parts = [job.point.case, *(f"{key.rpartition('.')[2]}={as_text(value)}" for key, value in values.items())]
    label = ",".join(filter(None, parts))
    return named(label, [label, job.identity.name, job.rounds], length=200)
