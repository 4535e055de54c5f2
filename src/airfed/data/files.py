"""Sources on disk: a file or a folder, with a test set inside it or beside it."""

import re
from pathlib import Path
from typing import Any

from airfed.core.component import InputPath
from airfed.core.errors import InputError, SettingError
from airfed.data.sources import Source

_NAMES_HELD_OUT = re.compile(r"test|(?<![a-z])val(id|idation)?(?![a-z])")


class Files(Source):
    path: InputPath
    """The file or folder, relative to the experiment file."""
    test_path: InputPath | None = None
    """The test set, in the same form as `path`, if that holds none."""

    def read_set(self, path: Path, name: str) -> Any:
        """Return the samples of a file or folder. `name` is "train" or "test" where there are two."""
        raise NotImplementedError

    def given(self) -> Any:
        for key, path in {"data.path": self.path, "data.test_path": self.test_path}.items():
            if path and not path.exists():
                raise SettingError(key, f'= "{path}" does not exist.')
        sets = self.sets()
        if not sets:
            return self.read_set(self.path, "")
        if self.test_path and sets["train"] in self.test_path.parents:
            raise SettingError(
                "data.test_path", f"is inside the training set. Move it out of {sets['train']}."
            )
        return {name: self.read_set(path, name) for name, path in sets.items()}

    def sets(self) -> dict[str, Path]:
        """Return the paths of the training and the test set, or nothing if `path` is all there is."""
        inside = self.subfolders()
        if "train" not in inside:
            return {"train": self.path, "test": self.test_path} if self.test_path else {}
        train = inside.pop("train")
        if test := self.test_path or inside.get("test"):
            return {"train": train, "test": test}
        if inside:
            raise SettingError(
                "data.test_path",
                f"must name the test set, since {self.path} holds train and {', '.join(inside)}, but no "
                f"test. To hold one out instead, set data.path to {train}.",
            )
        return {"train": train}

    def subfolders(self) -> dict[str, Path]:
        """Return the folders that may be sets, by their names in lower case."""
        return {entry.name.lower(): entry for entry in visible(self.path) if entry.is_dir()}


def visible(folder: Path) -> list[Path]:
    """Return a folder's entries, without those that macOS, Jupyter and archivers leave behind."""
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]


def files_in(path: Path, suffix: str) -> list[Path]:
    files = [path] if path.is_file() else [file for file in visible(path) if file.suffix.lower() == suffix]
    if not files:
        raise SettingError(
            "data.path", f'leads to {path}, which holds no {suffix} file and no folder "train".'
        )
    return files


def require_one_set(files: list[Path]) -> None:
    if len({bool(_NAMES_HELD_OUT.search(file.stem.lower())) for file in files}) > 1:
        raise InputError(
            f'{files[0].parent} holds test or validation files among others. Put them in folders "train" '
            'and "test".'
        )
