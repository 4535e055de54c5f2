"""The user's modules: found once, then imported from memory in any process.

So a worker runs the very source that named the run, without a shared disk and whatever is edited meanwhile.
A command imports its own copies, and leaves the modules that a notebook has imported as they were.
"""

import ast
import contextlib
import functools
import importlib.abc
import importlib.util
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True)
class SourceFile(importlib.abc.SourceLoader):
    module: str
    path: str
    text: bytes

    @classmethod
    def at(cls, folder: Path, relative_path: str, text: bytes) -> "SourceFile":
        """Return a source that runs as if it were stored in `folder`."""
        module = relative_path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        return cls(module, str(folder / relative_path), text)

    @property
    def relative_path(self) -> str:
        return self.module.replace(".", "/") + ("/__init__.py" if self.is_package(self.module) else ".py")

    def get_filename(self, fullname: str) -> str:
        return self.path

    def get_data(self, path: str) -> bytes:
        return self.text if path == self.path else Path(path).read_bytes()


SourceFiles = tuple[SourceFile, ...]


def file_of(module: str, folder: Path) -> Path | None:
    base = folder.joinpath(*module.split("."))
    for file in (base / "__init__.py", base.with_suffix(".py")):
        if file.is_file():
            return file
    return None


def gather(module: str, folder: Path, is_foreign: Callable[[str], bool]) -> SourceFiles:
    """Return a module of `folder`, and all others there that it imports, even inside functions."""
    found: dict[str, SourceFile] = {}
    wanted = [module]
    while wanted:
        name = wanted.pop()
        if not name or name in found or is_foreign(name):
            continue
        if file := file_of(name, folder):
            found[name] = SourceFile(name, str(file), file.read_bytes())
            wanted += imports(found[name])
        elif any(other.startswith(f"{name}.") for other in found):
            # A folder without an __init__.py is a package too.
            found[name] = SourceFile(name, str(folder.joinpath(*name.split("."), "__init__.py")), b"")
        parent, _, _ = name.rpartition(".")
        wanted.append(parent)
    return tuple(found[name] for name in sorted(found))


def imports(source: SourceFile) -> Iterator[str]:
    package = source.module if source.is_package(source.module) else source.module.rpartition(".")[0]
    for node in ast.walk(ast.parse(source.text, source.path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.sources: dict[str, SourceFile] = {}

    def find_spec(
        self, fullname: str, path: Any = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        source = self.sources.get(fullname)
        return importlib.util.spec_from_loader(fullname, source) if source else None


_FINDER = _Finder()
_displaced: dict[str, ModuleType] = {}
"""The user's own imports of the modules that the finder serves."""
_TURN = threading.RLock()
_IN_COMMAND = threading.Lock()


@contextlib.contextmanager
def _own_imports() -> Iterator[None]:
    """Each command runs the sources again, since the files that they read may have changed."""
    if not _IN_COMMAND.acquire(blocking=False):
        yield  # Inside another command.
        return
    _forget_all()
    try:
        yield
    finally:
        _forget_all()
        _IN_COMMAND.release()


def as_command(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Give the user's modules back after a call.

    Calls from several threads take turns, since they share `sys.modules` and PyTorch's generator and tracer.
    """

    @functools.wraps(function)
    def command(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with _TURN, _own_imports():
            return function(*arguments, **options)

    return command


def activate(sources: SourceFiles) -> None:
    """Make imports of these modules run exactly these sources."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    if any(_FINDER.sources.get(source.module, source) != source for source in sources):
        # All of them, since an unchanged module may hold on to a changed one.
        _forget_all()
    for source in sources:
        if source.module not in _FINDER.sources:
            if source.module in sys.modules:
                _displaced[source.module] = sys.modules.pop(source.module)
            _FINDER.sources[source.module] = source


def _forget_all() -> None:
    for module in _FINDER.sources:
        sys.modules.pop(module, None)
    _FINDER.sources.clear()
    sys.modules.update(_displaced)
    _displaced.clear()
