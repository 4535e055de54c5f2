"""What the public functions take as an experiment."""

import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from airfed.core.errors import AirfedWarning, InputError, suggest
from airfed.experiments.experiment import Experiment
from airfed.experiments.reading import parse_toml, read_text
from airfed.experiments.sweep import Point, Sweep
from airfed.papers import bundled
from airfed.plugins import opened_files

ExperimentLike = str | os.PathLike[str] | Mapping[str, Any]
"""An experiment: a TOML file, the name of a bundled one, or a dictionary shaped like the file."""


def read_sweep(experiment: ExperimentLike, overrides: Mapping[str, Any] | None) -> Sweep:
    """Read an experiment from a dictionary, a file, or the bundled ones unless the user has a copy."""
    opened_files.forget()
    if isinstance(experiment, Mapping):
        return Sweep(experiment, overrides or {}, "experiment", Path.cwd())
    path, name = Path(experiment).expanduser(), os.fspath(experiment)
    if name in bundled.experiments() and not path.is_file():
        # The copy that `airfed init` writes is there to be edited.
        name = f"{name}.toml"
        if not Path(name).is_file():
            return bundled.sweep(path.name, overrides or {})
        path = Path(name)
    if not path.exists():
        names = [*bundled.experiments(), *(str(near) for near in path.parent.glob("*.toml"))]
        raise InputError(f"{name} is neither a file nor a bundled experiment. {suggest(name, names)}")
    text = read_text(path)
    return Sweep(parse_toml(text, path), overrides or {}, name, path.absolute().parent, text)


def suitable(points: list[Point], suits: Callable[[Experiment], object], lack: str) -> list[Point]:
    """Leave out the cases that a command cannot speak of, unless that is all of them."""
    fitting = {point.case for point in points if suits(point.experiment)}
    if not fitting:
        return points
    for case in dict.fromkeys(point.case for point in points if point.case not in fitting):
        warnings.warn(f'The case "{case}" {lack}, and is left out.', AirfedWarning, stacklevel=4)
    return [point for point in points if point.case in fitting]
