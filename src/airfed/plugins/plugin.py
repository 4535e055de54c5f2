"""The user's own components, given as `module:attribute` or as Python objects."""

import ast
import contextlib
import functools
import importlib
import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

from airfed.core.component import Component, as_toml, name_of
from airfed.core.errors import InputError, RunError, SettingError, suggest
from airfed.core.streams import seeded
from airfed.plugins import sources
from airfed.plugins.former_fingerprint import Fingerprint

_REFERENCE = re.compile(r"(\w+(?:\.\w+)*):(\w+(?:\.\w+)*)")


@dataclass(frozen=True, eq=False)
class Plugin:
    """Stands in for the user's object, and adds what the store and the workers need to know of it."""

    kind: str
    settings: dict[str, Any]
    target: Any
    source: str
    """A digest of the code, and of the values that it uses."""
    folder: Path
    files: tuple[sources.Source, ...] = ()
    live_modules: tuple[str, ...] = ()
    """The user's modules behind an object from Python. What it needs of them travels with it."""

    @classmethod
    def find(cls, kind: Any, settings: Mapping[str, Any], folder: Path) -> Self:
        """Return the plug-in with the object that `kind` names as its target."""
        if not isinstance(kind, str):
            mark = Fingerprint(kind, settings)
            return cls(name_of(kind), dict(settings), kind, mark.digest, folder, (), tuple(mark.modules))
        target, files = _import(kind, folder)
        mark = Fingerprint([(file.module, file.text) for file in files], target, settings)
        return cls(kind, dict(settings), target, mark.digest, folder, files)

    def call(self) -> Any:
        """Call the target with the table's other keys, in the experiment's folder if this machine has it."""
        with blaming(self.kind), contextlib.chdir(self.folder if self.folder.is_dir() else "."):
            return self.target(**self.settings)

    def check_settings(self, *arguments: object) -> None:
        """Refuse keys that the target does not take, and missing ones."""
        signature = inspect.signature(self.target)
        parameters = list(signature.parameters.values())[len(arguments) :]
        names = [parameter.name for parameter in parameters]
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
            for key in self.settings.keys() - names:
                raise SettingError(key, f'is not a setting of "{self.kind}". {suggest(key, names)}')
        try:
            signature.bind(*arguments, **self.settings)
        except TypeError as error:
            raise SettingError(
                "kind", f'= "{self.kind}" cannot be called with the other keys of its table: {error}.'
            ) from error

    def identity(self) -> dict[str, Any]:
        return self._described(self.target.identity() if isinstance(self.target, Component) else {})

    def model_dump(self, **options: Any) -> dict[str, Any]:
        return self._described(
            self.target.model_dump(**options) if isinstance(self.target, Component) else {}
        )

    def _described(self, validated: dict[str, Any]) -> dict[str, Any]:
        fields = type(self.target).model_fields if isinstance(self.target, Component) else {}
        typed = {key: value for key, value in self.settings.items() if key not in fields}
        # A subclass of a built-in component inherits a kind that is not its own.
        return as_data({"kind": None} | typed | validated | {"kind": self.kind, "source": self.source})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.target, name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plugin) and self.identity() == other.identity()

    def __hash__(self) -> int:
        return hash((self.kind, self.source))

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        with contextlib.ExitStack() as stack:
            # A plug-in may lie inside another, which has registered the same module.
            new = set(self.live_modules) - cloudpickle.list_registry_pickle_by_value()
            for module in filter(None, map(sys.modules.get, new)):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            return _restore, (type(self), self.files, cloudpickle.dumps(vars(self)))


def _restore(cls: type[Plugin], files: tuple[sources.Source, ...], fields: bytes) -> Plugin:
    import cloudpickle

    sources.activate(files)
    return cls(**cloudpickle.loads(fields))


def unwrap(component: Any) -> Any:
    return component.target if isinstance(component, Plugin) else component


def as_data(value: Any) -> Any:
    """Return what JSON can hold, with other objects by their names."""
    if isinstance(value, Mapping):
        return {str(key): as_data(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [as_data(entry) for entry in value]
    return value if value is None or isinstance(value, str | int | float) else name_of(value)


def with_method(method: str, arguments: int | None) -> Callable[[Any, Mapping[str, Any], Any], Plugin]:
    """Return a maker of plug-ins that have `method`. A function of so many `arguments` may stand for it."""

    def make(kind: Any, settings: Mapping[str, Any], context: Any) -> Plugin:
        plugin = Plugin.find(kind, settings, folder_of(context))
        target = plugin.target
        if isinstance(target, type) and issubclass(target, Component):
            target = target.model_validate(settings, context=context)
        elif hasattr(target, method) and not isinstance(target, type):
            for key in settings:
                raise SettingError(key, f'has no effect, since "{plugin.kind}" is an object and not a class.')
        elif arguments and callable(target) and _required(target, settings) == arguments:
            plugin.check_settings(*range(arguments))
            target = SimpleNamespace(**{method: functools.partial(target, **settings)})
        elif callable(target):
            plugin.check_settings()
            # What a constructor draws must be the same each time, or its runs would never be resumed.
            with seeded(0):
                target = plugin.call()
        if not hasattr(target, method):
            raise SettingError("kind", f'= "{plugin.kind}" must give an object with a method `{method}`.')
        # A constructor may have read files. A component's settings are counted apart.
        state = target.__pydantic_private__ if isinstance(target, Component) else target
        return replace(plugin, target=target, source=Fingerprint(plugin.source, state).digest)

    return make


def folder_of(context: Any) -> Path:
    return (context or {}).get("folder", Path.cwd())


def _required(function: Callable[..., Any], settings: Mapping[str, Any]) -> int:
    """Count the positional arguments that the settings leave open. A class is never a method."""
    return (not isinstance(function, type)) * sum(
        one.default is one.empty and one.name not in settings and one.kind <= one.POSITIONAL_OR_KEYWORD
        for one in inspect.signature(function).parameters.values()
    )


@contextlib.contextmanager
def blaming(kind: str) -> Iterator[None]:
    """Show an error in the user's code with their part of the traceback."""
    try:
        yield
    except (InputError, RunError):
        raise
    except (Exception, SystemExit) as error:
        shown = traceback.TracebackException.from_exception(error)
        ours = (
            str(Path(__file__).parents[1]),
            "<frozen ",
            ast.__file__,
            importlib.__file__,
            contextlib.__file__,
        )
        shown.stack[:] = [frame for frame in shown.stack if not frame.filename.startswith(ours)]
        raise RunError(f'"{kind}" raised an error:\n{"".join(shown.format()).rstrip()}') from error


def _import(kind: str, folder: Path) -> tuple[Any, tuple[sources.Source, ...]]:
    def refusal(reason: str) -> SettingError:
        return SettingError("kind", f"= {as_toml(kind)} {reason}")

    match = _REFERENCE.fullmatch(kind)
    if not match or match[1].endswith(".py"):
        raise refusal('must read "module:attribute", with dots for folders and no ".py", as in "mine:Rule".')
    name, attributes = match[1], match[2].split(".")
    beside = sources.file_of(name, folder)
    if beside and sources.is_library(name):
        raise refusal(f"names {beside}, but a library has the same name. Rename the file.")
    with blaming(kind), contextlib.chdir(folder):
        home = folder if beside else _home_elsewhere(name)
        if home is None:
            near = [file.stem for file in folder.glob("*.py")]
            raise refusal(f"needs {name}.py in {folder}." + f" {suggest(name, near)}" * bool(near))
        files = sources.gather(name, home) if beside else ()
        sources.activate(files)
        with seeded(0):
            target = importlib.import_module(name)
        # A module on the search path that is not installed is the user's too.
        files = files or sources.gather(name, home)
    for attribute in attributes:
        if not hasattr(target, attribute):
            public = [other for other in dir(target) if not other.startswith("_")]
            raise refusal(f'is not in {name}: it has no "{attribute}". {suggest(attribute, public)}')
        target = getattr(target, attribute)
    return target, files


def _home_elsewhere(name: str) -> Path | None:
    """Return the folder of the search path that holds a module."""
    sources.forget(name)
    try:
        spec = importlib.util.find_spec(name)
    except ModuleNotFoundError:
        return None
    if spec is None or spec.origin is None:
        return None
    depth = name.count(".") + bool(spec.submodule_search_locations)
    return Path(spec.origin).absolute().parents[depth]
