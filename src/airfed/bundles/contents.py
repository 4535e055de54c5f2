"""What `bundle.json` says of a bundle."""

import json
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field

from airfed.core.errors import InputError
from airfed.store.records import Record

INDEX = "bundle.json"
RESULTS = "results"
"""The folder that holds the runs and their report, as an output folder does."""
BUNDLE_FORMAT = 1


def stays_inside(name: str) -> bool:
    """Tell whether a name leads to a place within its folder, on any system."""
    path = PureWindowsPath(name)
    return not path.anchor and ".." not in path.parts and path.parts[:1] != ("~",)


def _inside(name: str) -> str:
    if not stays_inside(name):
        raise ValueError(f"{name} leads out of the bundle")
    return name


Inside = Annotated[str, AfterValidator(_inside)]


class BundledCommand(Record):
    name: Literal["run", "search"]
    experiment: Inside
    overrides: dict[str, Any]
    modules: list[Inside]
    """The files of the plug-ins, seen from the experiment's folder."""


class Contents(Record):
    format: int = BUNDLE_FORMAT
    versions: dict[str, list[str]]
    """Those with which the runs were trained."""
    commands: list[BundledCommand]
    inputs: dict[Inside, str | None]
    """The data that stay out, with each file's digest. It is None where a run's settings hold the digest of
    the values that were read, which does not depend on how the file was saved."""
    also_read: list[Inside]
    """Further files and folders that the plug-ins read while they were built, as a data function does."""
    files: dict[Inside, str] = Field(default_factory=dict)
    """The SHA-256 of each other file of the bundle."""

    @classmethod
    def read(cls, folder: Path, bundle: Path) -> Self:
        """`folder` holds the files of `bundle`."""
        if not (folder / INDEX).is_file():
            raise InputError(f"{bundle} has no {INDEX} at its top. Name a file that `airfed bundle` wrote.")
        try:
            fields = json.loads((folder / INDEX).read_bytes())
            if fields["format"] <= BUNDLE_FORMAT:
                return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{bundle} is damaged: its {INDEX} cannot be read. Get it again.") from error
        raise InputError(
            f"{bundle} has format {fields['format']}, but this airfed reads up to {BUNDLE_FORMAT}. "
            "Upgrade airfed."
        )
