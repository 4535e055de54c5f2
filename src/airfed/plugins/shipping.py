"""All code that another person needs to run an experiment's plug-ins."""

import contextlib
import functools
from collections.abc import Iterable
from importlib import metadata
from itertools import islice

from airfed.plugins import libraries, sources
from airfed.plugins.finding import home_on_search_path
from airfed.plugins.sources import SourceFile, SourceFiles

_distributions = functools.cache(metadata.packages_distributions)
"""Those that provide each package. Listing them takes a moment."""


def with_imports(files: Iterable[SourceFile]) -> list[SourceFile]:
    """Add the modules that these import from the user's other folders on the search path."""
    found = {file.module: file for file in files}
    wanted = [module for file in found.values() for module in sources.imports(file)]
    for module in wanted:
        # An import in a branch that is never taken may name anything, and must not stop the run.
        with contextlib.suppress(ImportError, SyntaxError, ValueError):
            new = [] if module in found else [file for file in _own(module) if file.module not in found]
            found |= {file.module: file for file in new}
            wanted += [one for file in new for one in sources.imports(file)]
    return list(found.values())


def _own(module: str) -> SourceFiles:
    """Return its sources, unless it belongs to a library. An editable install is one too."""
    package = libraries.package_of(module)
    if package == "__main__" or libraries.is_library(package) or not (home := home_on_search_path(package)):
        return ()
    is_installed = libraries.is_among_libraries(home / package) or package in _distributions()
    return () if is_installed else sources.gather(module, home, libraries.is_library)


def library_versions(named: Iterable[str], own: list[SourceFile]) -> dict[str, str]:
    """Return those of the packages that plug-ins are `named` from, or import. A run records airfed's own."""
    modules = {*named, *(module for file in own for module in sources.imports(file))}
    packages = {libraries.package_of(module) for module in modules if not libraries.is_foundation(module)}
    packages -= {libraries.package_of(file.module) for file in own}
    names = (name for package in sorted(packages) for name in _distributions().get(package, ()) if name)
    return {name: found.version for name in names for found in islice(metadata.distributions(name=name), 1)}
