"""The experiments that come with the package."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from airfed.core.errors import InputError, suggest
from airfed.experiments.reading import parse_toml, read_text, read_toml
from airfed.experiments.sweep import Point, Sweep

FOLDER = Path(__file__).parent / "experiments"


def experiments() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.toml"))}


def summary(path: Path) -> str:
    """Return a bundled experiment's first comment."""
    return path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def sweep(name: str, overrides: Mapping[str, Any]) -> Sweep:
    """Return a bundled experiment. A path that the user sets is relative to the working folder."""
    path = experiments()[name]
    text = read_text(path)
    table = parse_toml(text, path)
    if "path" in table["data"]:
        table["data"]["path"] = str(FOLDER / table["data"]["path"])
    return Sweep(table, overrides, name, Path.cwd(), text)


def points(name: str, overrides: Mapping[str, Any]) -> list[Point]:
    return sweep(name, overrides).points()


def copy(name: str, folder: Path) -> Path:
    """Copy a bundled experiment, and the data file that comes with it, into `folder`."""
    if name not in experiments():
        raise InputError(f'"{name}" is not a bundled experiment. {suggest(name, experiments())}')
    sources = [experiments()[name]]
    if data_file := read_toml(sources[0])["data"].get("path"):
        sources.append(FOLDER / data_file)
    for source in sources:
        if (folder / source.name).exists():
            raise InputError(f"{folder / source.name} exists already. Move it, or name another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for source in sources:
            shutil.copyfile(source, folder / source.name)
    except OSError as error:
        raise InputError(f"{folder} cannot be written to: {error.strerror}.") from error
    return folder / f"{name}.toml"
