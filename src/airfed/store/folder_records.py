"""Records that speak of a whole output folder. Each is one JSON file beside the runs."""

import json
import warnings
from pathlib import Path
from typing import ClassVar, Self

from airfed.core.errors import AirfedWarning, InputError
from airfed.core.files import replace_file
from airfed.store.records import FORMAT, Record, require_known_format, sealed, unsealed


class FolderRecord(Record):
    file_name: ClassVar[str]

    format: int = FORMAT

    def write(self, out: Path) -> None:
        replace_file(out / "runs" / self.file_name, sealed(self.model_dump(mode="json")))

    @classmethod
    def read(cls, out: Path) -> Self | None:
        path = out / "runs" / cls.file_name
        try:
            fields = json.loads(path.read_bytes())
            require_known_format(fields, path)
            return cls.model_validate(unsealed(fields))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            message = f"{path} is damaged, and is left out. Repeat the command that wrote it; no run is lost."
            warnings.warn(message, AirfedWarning, stacklevel=1)
            return None
