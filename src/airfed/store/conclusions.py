"""What a command concluded: the cases of a `run`, or the result of a `search`.

Each is a file of its own in `conclusions`, named after its experiment and its content. So copying one folder
into another overwrites none. A command moves those of earlier commands to `conclusions/earlier`.
"""

import json
import re
from pathlib import Path
from typing import ClassVar, Literal, Self

from airfed.core.digests import digest_of_json
from airfed.core.errors import InputError
from airfed.core.files import move, replace_file
from airfed.store.locks import lock_for
from airfed.store.provenance import Provenance
from airfed.store.records import FORMAT, Record, require_known_format, sealed, unsealed

FOLDER = "conclusions"


def named(title: str, content: object, length: int = 60) -> str:
    """Return a readable name for a file, which differs wherever `content` does."""
    readable = re.sub(r"[^\w.=,-]+", "_", title)
    return readable.encode()[:length].decode(errors="ignore") + "-" + digest_of_json(content)[:8]


class Conclusion(Record):
    command: ClassVar[Literal["run", "search"]]
    suffix: ClassVar[str]

    format: int = FORMAT
    experiment: str = "experiment"
    """The name of the experiment's file."""
    provenance: Provenance | None = None
    """That of the last command with this conclusion. Formats 1 and 2 kept none."""

    @property
    def digest(self) -> str:
        return digest_of_json(self.model_dump(mode="json", exclude={"experiment", "provenance"}))

    @property
    def name(self) -> str:
        return named(self.experiment, self.digest)

    def write(self, out: Path) -> None:
        """Store it as the folder's only current one."""
        path = out / FOLDER / (self.name + self.suffix)
        earlier = path.with_name("earlier")
        path.parent.mkdir(exist_ok=True)
        with lock_for(out, FOLDER):
            replace_file(path, sealed(self.model_dump(mode="json"), indent=1))
            (earlier / path.name).unlink(missing_ok=True)
            for other in set(self.current_files(out)) - {path}:
                move(other, earlier / other.name)

    @classmethod
    def current_files(cls, out: Path) -> list[Path]:
        """There are several only where folders were merged."""
        return sorted(out.glob(f"{FOLDER}/[!.]*{cls.suffix}"))

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_bytes())
            require_known_format(fields, path)
            return cls.model_validate(unsealed(fields))
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is damaged. Repeat the command that wrote it, which trains nothing again."
            ) from error
