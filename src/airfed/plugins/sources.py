"""The user's modules beside an experiment: found once, then imported from memory in any process.

So a worker runs the very source that named the run, without a shared disk and whatever is edited meanwhile.
"""

import ast
import functools
import importlib.abc
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Source(importlib.abc.SourceLoader):
    module: str
    path: str
    text: bytes

    def get_filename(self, fullname: str) -> str:
        return self.path

    def get_data(self, path: str) -> bytes:
        return self.text if path == self.path else Path(path).read_bytes()


def is_library(module: str) -> bool:
    """Tell whether a name belongs to Python, to airfed or to an installed package that is imported."""
    top = module.partition(".")[0]
    if top == "__main__":
        return False
    if top == "airfed" or top in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(top), "__file__", None)
    return bool(file) and any(Path(str(file)).is_relative_to(folder) for folder in _library_folders())


@functools.cache
def _library_folders() -> list[str]:
    return [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]


def file_of(module: str, folder: Path) -> Path | None:
    base = folder.joinpath(*module.split("."))
    return next((file for file in (base / "__init__.py", base.with_suffix(".py")) if file.is_file()), None)


def gather(module: str, folder: Path) -> tuple[Source, ...]:
    """Return a module of `folder`, and all others there that it imports, even inside functions."""
    found: dict[str, Source] = {}
    wanted = [module]
    while wanted:
        name = wanted.pop()
        if not name or name in found or is_library(name):
            continue
        if file := file_of(name, folder):
            found[name] = Source(name, str(file), file.read_bytes())
            wanted += _imports(found[name])
        elif any(other.startswith(f"{name}.") for other in found):
            found[name] = Source(name, str(folder.joinpath(*name.split("."), "__init__.py")), b"")
        wanted.append(name.rpartition(".")[0])
    return tuple(found[name] for name in sorted(found))


def _imports(source: Source) -> Iterator[str]:
    package = source.module if source.is_package(source.module) else source.module.rpartition(".")[0]
    for node in ast.walk(ast.parse(source.text, source.path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        source = self.sources.get(fullname)
        return importlib.util.spec_from_loader(fullname, source) if source else None


_FINDER = _Finder()


def activate(sources: tuple[Source, ...]) -> None:
    """Make imports of these modules run exactly these sources."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    if any(_FINDER.sources.get(source.module, source) != source for source in sources):
        # All of them, since an unchanged module may hold on to a changed one.
        _forget_all()
    for source in sources:
        if source.module not in _FINDER.sources:
            sys.modules.pop(source.module, None)
            _FINDER.sources[source.module] = source


def forget(module: str) -> None:
    """Keep another experiment's module from standing in for one that is missing."""
    if module in _FINDER.sources:
        _forget_all()


def _forget_all() -> None:
    while _FINDER.sources:
        sys.modules.pop(_FINDER.sources.popitem()[0], None)


def reimport() -> None:
    """Let the next imports run the sources again, since the files that they read may have changed."""
    for module in _FINDER.sources:
        sys.modules.pop(module, None)
