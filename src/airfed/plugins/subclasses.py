"""A user's subclass of a built-in link may change a default, but not what a name means."""

import inspect

from pydantic import TypeAdapter

from airfed.core.component import Component
from airfed.core.errors import SettingError
from airfed.plugins.libraries import package_of
from airfed.plugins.plugin import unwrap

_NAME_IS_TAKEN = "is a setting of airfed's links, which {} uses for something else. Rename yours."


def refuse_taken_names(cls: type[Component]) -> None:
    """Pydantic would take a method for the default of its namesake, and hide a field behind a property."""
    if package_of(cls.__module__) == "airfed":
        return
    base = _built_in_base(cls)
    for name in base.model_fields:
        if hasattr(inspect.getattr_static(cls, name, None), "__get__"):
            raise TypeError(f"{name} {_NAME_IS_TAKEN.format(cls.__name__)}")
    for name in (*vars(cls), *inspect.get_annotations(cls)):
        is_property = isinstance(inspect.getattr_static(base, name, None), property)
        if is_property and not name.startswith(("_", "model_")):
            raise TypeError(f"{name} {_NAME_IS_TAKEN.format(cls.__name__)}")


def refuse_other_types(component: Component) -> None:
    """The shared steps would misread an inherited setting of another type.

    A scheme that declares `groups` is likely to form them itself, and would then be grouped twice.
    """
    cls = type(component)
    base = _built_in_base(cls)
    own = {name for one in cls.__mro__ if one not in base.__mro__ for name in inspect.get_annotations(one)}
    for name in sorted(own & base.model_fields.keys() - {"kind"}):
        if name == "groups" or not _accepts(base, name, getattr(component, name)):
            raise SettingError(name, _NAME_IS_TAKEN.format(cls.__name__))


def _built_in_base(cls: type) -> type[Component]:
    return next(
        one for one in cls.__mro__ if issubclass(one, Component) and package_of(one.__module__) == "airfed"
    )


def _accepts(cls: type[Component], name: str, value: object) -> bool:
    try:
        validated = TypeAdapter(cls.model_fields[name].rebuild_annotation()).validate_python(value)
    except ValueError:
        return False
    return bool(unwrap(validated) == unwrap(value))
