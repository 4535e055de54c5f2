"""The settings of one class, as a user meets them."""

from dataclasses import dataclass
from typing import Any

from pydantic.fields import FieldInfo

from airfed.core.component import Component
from airfed.core.text import as_data
from airfed.reference import docstrings
from airfed.reference.values import Values, values_of


@dataclass(frozen=True)
class Setting:
    name: str
    values: Values
    meaning: str
    origin: type | None = None
    """The class that brings it in. Kinds share a setting by inheriting it from there."""
    default: Any = None
    """As it would be typed. It is None where the setting is required, or not set unless it is given."""
    is_required: bool = False


def settings_of(cls: type[Component]) -> list[Setting]:
    """Return the settings but `kind`: the required ones, then the class's own, then the inherited."""
    settings = [_setting(cls, name, field) for name, field in cls.model_fields.items() if name != "kind"]
    return sorted(settings, key=lambda setting: (not setting.is_required, cls.__mro__.index(setting.origin)))


def _setting(cls: type[Component], name: str, field: FieldInfo) -> Setting:
    return Setting(
        name,
        values_of(field),
        docstrings.meaning(cls, name),
        origin=docstrings.declarers(cls, name)[-1],
        default=None if field.is_required() else _as_typed(field.get_default(call_default_factory=True)),
        is_required=field.is_required(),
    )


def _as_typed(default: Any) -> Any:
    if not isinstance(default, Component):
        return as_data(default)
    changed = {name for name, _ in default if name == "kind" or not default.is_default(name)}
    table = default.model_dump(mode="json", include=changed)
    return table["kind"] if table.keys() == {"kind"} else table
