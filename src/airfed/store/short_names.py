"""Names for an experiment's files that hold no path of this machine."""

import os
from pathlib import Path

from airfed.core.files import locate, portable


class ShortNames:
    """Names each file as it would be typed if it were in the experiment's folder."""

    def __init__(self, folder: Path, code: str) -> None:
        """`code` is that of the plug-ins."""
        self._folder = folder.resolve()
        # Code may reach a file through a symbolic link, but only the link's target is recorded.
        links = (entry for entry in self._folder.glob("*") if entry.name in code and entry.is_symlink())
        self._places = {link.resolve(): link.name for link in links if link.exists()} if code else {}
        self.replaced: dict[str, str] = {}
        """The short name of each text that `rename` has changed."""

    def rename(self, text: str) -> str:
        """Return the short name of a text that is the path of something that exists. Any other stays."""
        if not (text and _exists(text, self._folder)):
            return text
        path = locate(text, self._folder)
        if not leads_outside(text):
            self._places.setdefault(path, Path(os.path.normpath(text)).as_posix())
        elif path.name:
            self.replaced[text] = self.of(path) or self._add(path)
        return self.replaced.get(text, text)

    def of(self, path: Path) -> str | None:
        """Return None for a file outside the folder that no setting or link leads to."""
        for place in (path, *path.parents):
            if name := "." if place == self._folder else self._places.get(place):
                return Path(name, path.relative_to(place)).as_posix()
        return None

    def by_stored_path(self) -> dict[str, str]:
        """Return the names of the places outside the folder, by their paths as a run stores them."""
        stored = {portable(place, self._folder): name for place, name in self._places.items()}
        return {path: name for path, name in stored.items() if leads_outside(path)}

    def _add(self, path: Path) -> str:
        # The name of the home folder is the user's.
        name = "data" if path == Path.home().resolve() else path.name
        is_taken = name in self._places.values() or (self._folder / name).exists()
        self._places[path] = f"{len(self._places) + 1}-{name}" if is_taken else name
        return self._places[path]


def _exists(text: str, folder: Path) -> bool:
    """Unlike pathlib's, these functions take any text."""
    return os.path.exists(folder / os.path.expanduser(text))  # noqa: PTH110, PTH111


def leads_outside(text: str) -> bool:
    path = Path(os.path.normpath(text))
    return bool(path.root) or path.parts[:1] in (("~",), ("..",))
