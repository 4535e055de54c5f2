"""Which modules are the user's own, and which belong to a library."""

import functools
import hashlib
import importlib.metadata
import importlib.util
import os
import re
import site
import sys
import sysconfig
from pathlib import Path

_FOUNDATIONS = {"airfed", "numba", "numpy", "scipy", "torch"}
_FOUNDATIONS |= {"annotated_types", "jaxtyping", "pydantic", "pydantic_core", "typing_extensions"}


def package_of(module: str) -> str:
    return module.partition(".")[0]


def is_foundation(module: str) -> bool:
    """Tell whether airfed itself stands on a module. Its version is recorded with a run, and names none."""
    package = package_of(module)
    return package in _FOUNDATIONS or _is_pythons(package)


def _is_pythons(package: str) -> bool:
    """The user's own `profile.py` hides Python's."""
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_hidden = file.endswith(".py") and not is_among_libraries(Path(file))
    return package in sys.stdlib_module_names and package != "__main__" and not is_hidden


def is_library(module: str) -> bool:
    """Tell whether a name belongs to Python, to airfed or to an installed package that is imported."""
    package = package_of(module)
    if package == "__main__":
        return False
    if package == "airfed" or _is_pythons(package):
        return True
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is not None and is_among_libraries(Path(file))


def is_among_libraries(path: Path) -> bool:
    if any(path.is_relative_to(folder) for folder in _library_folders()):
        return True
    # `pip install --target` and a cluster's module system install into other folders of the search path.
    folders = (folder for folder in map(os.path.abspath, sys.path) if folder in map(str, path.parents))
    return any(path.relative_to(folder).parts[0] in _installed_in(folder) for folder in folders)


@functools.cache
def _installed_in(folder: str) -> set[str]:
    """Return the files and packages that an installer has recorded at the top of a folder."""
    records = (one.read_text("RECORD") or "" for one in importlib.metadata.distributions(path=[folder]))
    return {re.split("[/,]", line)[0] for record in records for line in record.splitlines()}


@functools.cache
def _library_folders() -> list[str]:
    # Where Python is reached through a link, its own files need not be where it says.
    pythons = [sysconfig.get_path("stdlib"), str(Path(functools.__file__).parent)]
    return [*pythons, *site.getsitepackages(), site.getusersitepackages()]


@functools.cache
def installed_digest(package: str) -> str | None:
    """Return a digest of an installed package's source files, or None if there is no such package.

    Unlike a version, it shows an edit too. It is cached, since a process imports a package once.
    """
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # A module that was made in memory, as a notebook's is.
        return None
    if spec is None:
        return None
    places = [Path(place) for place in spec.submodule_search_locations or [spec.origin or ""]]
    if not all(map(is_among_libraries, places)):
        return None
    digest = hashlib.sha256()
    for place in places:
        for file in sorted(place.rglob("*.py")) if place.is_dir() else [place]:
            digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()
