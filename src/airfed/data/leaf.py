"""Data in the JSON layout of the LEAF benchmark (arXiv 1812.01097), whose users are the devices."""

import json
from pathlib import Path
from typing import Any, Literal

from airfed.core.component import InputPath
from airfed.core.errors import InputError
from airfed.core.memory import require_memory
from airfed.data.dataset import Devices
from airfed.data.files import Files, files_in, require_one_set
from airfed.data.values import as_array

_BYTES_A_CHARACTER = 12
"""The text, and a Python number in a list for as few as three characters."""
_FEWER_USERS = "Sample fewer users, as with the option --sf of LEAF's preprocess.sh."


class Leaf(Files):
    """Your JSON files in the layout of the LEAF benchmark. Each of its users is one device."""

    kind: Literal["leaf"] = "leaf"
    path: InputPath
    """The folder that holds `train` and `test`. Or one JSON file, or a folder of them."""
    devices: Devices | None = None  # type: ignore[assignment]
    """The number of users, which is checked against the files."""

    def subfolders(self) -> dict[str, Path]:
        below = self.path / "data"
        if (below / "train").is_dir():
            return self.model_copy(update={"path": below}).subfolders()
        return super().subfolders()

    def read_set(self, path: Path, name: str) -> Any:
        files = files_in(path, ".json")
        require_one_set(files)
        users = {}
        for file in files:
            for user, samples in _read_user_data(file).items():
                if user in users:
                    raise InputError(
                        f'{file} holds the user "{user}", as does another file beside it. Remove the files '
                        "that are left from an earlier split."
                    )
                if not (isinstance(samples, dict) and {"x", "y"} <= samples.keys()):
                    raise InputError(f'{file}: the user "{user}" needs the lists "x" and "y".')
                users[user] = {key: as_array(samples[key], f'values of the user "{user}"') for key in "xy"}
        return {"clients": users}


def _read_user_data(file: Path) -> dict[str, Any]:
    require_memory(file.stat().st_size * _BYTES_A_CHARACTER, f"Reading {file}", _FEWER_USERS)
    try:
        document = json.loads(file.read_bytes(), object_pairs_hook=_without_duplicates)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{file} cannot be read as JSON: {error}.") from error
    if not (isinstance(document, dict) and isinstance(document.get("user_data"), dict)):
        raise InputError(f'{file} is not in the layout of LEAF: it has no table "user_data".')
    return document["user_data"]


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of two users with one name, JSON's reader would keep the last."""
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f'it holds the key "{key}" twice')
        table[key] = value
    return table
