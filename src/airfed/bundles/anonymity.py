"""Keep the author's paths out of a bundle."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from airfed.core.digests import digest_of_json
from airfed.core.errors import InputError
from airfed.core.text import with_texts
from airfed.store.provenance import Provenance
from airfed.store.records import Record
from airfed.store.short_names import leads_outside

SomeRecord = TypeVar("SomeRecord", bound=Record)

_NO_ERROR = "Its error is left out of the bundle, since a traceback holds paths."
_PICTURES = (".png", ".pdf")
# The picture data in a page may hold anything, but always after another letter.
_ABSOLUTE = re.compile(r"(?<![\w+/.:~<-])(?:[A-Za-z]:)?(?:[/\\]+[\w.@-]+){2,}")
_OF_THE_SYSTEM = {"bin", "dev", "etc", "lib", "proc", "sys", "usr"}


@dataclass(frozen=True)
class Renamer:
    """Gives the runs' paths the short names that the experiment has for them."""

    typed: Mapping[str, str]
    stored: Mapping[str, str]
    """Both as in `Provenance`."""

    @classmethod
    def of(cls, origins: Sequence[Provenance]) -> Self:
        stored = {path: name for origin in origins for path, name in origin.stored_paths.items()}
        pairs = {pair for origin in origins for pair in origin.stored_paths.items()}
        if not len(pairs) == len(stored) == len(set(stored.values())):
            raise InputError(
                "The last `airfed run` and the last search read different files of one name. Bundle each "
                "by naming its file in `conclusions`."
            )
        return cls({key: name for origin in origins for key, name in origin.typed_paths.items()}, stored)

    def text(self, text: str) -> str:
        if not leads_outside(text):
            return text
        for place in (Path(text), *Path(text).parents):
            if name := self.stored.get(place.as_posix()):
                return Path(name, Path(text).relative_to(place)).as_posix()
        return self.typed.get(digest_of_json(text), text)

    def opened(self, digests: Mapping[str, str]) -> dict[str, str]:
        """A plug-in may also read what no setting leads to, such as a hub's cache. That has no name."""
        named = {self.text(path): digest for path, digest in digests.items()}
        return {name: digest for name, digest in named.items() if not leads_outside(name)}

    def record(self, record: SomeRecord) -> SomeRecord:
        fields = _without_errors(with_texts(record.model_dump(mode="json"), self.text))
        if "opened" in fields:
            fields["opened"] = self.opened(fields["opened"])
        return record.model_validate(fields)


def _without_errors(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_errors, value))
    if not isinstance(value, dict):
        return value
    cleaned = {key: _without_errors(entry) for key, entry in value.items()}
    return cleaned | ({"error": _NO_ERROR} if isinstance(value.get("error"), str) else {})


def require_no_paths(top: Path, files: Sequence[str]) -> None:
    """The user's code and comments are never rewritten, so a path of this machine in them is refused."""
    for name in (name for name in files if not name.endswith(_PICTURES)):
        text = (top / name).read_text("utf-8", "replace")
        own_paths = (found for found in _ABSOLUTE.finditer(text) if _is_of_this_machine(Path(found[0])))
        if found := next(own_paths, None):
            line = text.count("\n", 0, found.start()) + 1
            raise InputError(
                f"{name}, line {line}, holds the path {found[0]}, and so is not bundled. Name files relative "
                "to the experiment, and repeat the command that made these results."
            )


def _is_of_this_machine(path: Path) -> bool:
    """Its file may be gone, or not yet written, so only its first folders must exist."""
    if not path.root or path.parts[1] in _OF_THE_SYSTEM:
        return False
    return path.is_relative_to(Path.home()) or Path(*path.parts[:3]).exists()
