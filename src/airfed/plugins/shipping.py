"""All code that another person needs to run an experiment's plug-ins."""

from collections.abc import Iterable
from importlib import metadata

from airfed.plugins import libraries, sources
from airfed.plugins.finding import home_on_search_path
from airfed.plugins.sources import SourceFile


def with_imports(files: Iterable[SourceFile]) -> list[SourceFile]:
    """Add the modules that these import from the user's other folders on the search path."""
    found = {file.module: file for file in files}
    wanted = [module for file in found.values() for module in sources.imports(file)]
    for module in wanted:
        package = libraries.package_of(module)
        home = None if module in found or libraries.is_library(package) else home_on_search_path(package)
        if home and not libraries.is_among_libraries(home / package):
            new = [
                file
                for file in sources.gather(module, home, libraries.is_library)
                if file.module not in found
            ]
            found |= {file.module: file for file in new}
            wanted += [one for file in new for one in sources.imports(file)]
    return list(found.values())


def library_versions(named: Iterable[str], own: list[SourceFile]) -> dict[str, str]:
    """Return those of the packages that plug-ins are `named` from, or import. A run records airfed's own."""
    modules = {*named, *(module for file in own for module in sources.imports(file))}
    packages = {libraries.package_of(module) for module in modules if not libraries.is_foundation(module)}
    packages -= {libraries.package_of(file.module) for file in own}
    distributions = metadata.packages_distributions() if packages else {}
    names = (name for package in sorted(packages) for name in distributions.get(package, ()) if name)
    return {name: metadata.version(name) for name in names}
