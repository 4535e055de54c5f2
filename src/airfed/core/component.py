"""Settings classes, and the lookup that turns a `kind` into one."""

import datetime
import json
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails, core_schema

from airfed.core.errors import InputError, SettingError, suggest
from airfed.core.units import Quantity

# Strict, so that `true` and "5" are refused where a number belongs.
Count = Annotated[int, Field(strict=True, ge=1)]
Number = Annotated[float, Field(strict=True)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]


def _beside_experiment(path: Path, info: ValidationInfo) -> Path:
    folder = (info.context or {}).get("folder", Path())
    return (folder / path.expanduser()).resolve()


InputPath = Annotated[Path, AfterValidator(_beside_experiment)]
"""A path, relative to the experiment file."""


class Component(BaseModel):
    """Frozen, validated settings that carry their own behaviour."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _offer_nearest_key(cls, table: Any) -> Any:
        for key in table if isinstance(table, Mapping) else ():
            if key not in cls.model_fields:
                owner = f' of "{table["kind"]}"' if "kind" in cls.model_fields and "kind" in table else ""
                valid = cls.model_fields.keys() - {"kind"}
                for name, field in cls.model_fields.items():
                    if isinstance(field.default, Component) and key in type(field.default).model_fields:
                        valid = {f"{name}.{key}"}
                raise SettingError(str(key), f"is not a setting{owner}. {suggest(str(key), valid)}")
        return table

    @model_validator(mode="before")
    @classmethod
    def _keep_default_kinds(cls, table: Any) -> Any:
        """Let `channel.ports = 5` change the default channel, without naming it."""
        if not isinstance(table, Mapping):
            return table
        kinds = {name: getattr(field.default, "kind", None) for name, field in cls.model_fields.items()}
        return {
            key: {"kind": kinds[key], **value} if kinds.get(key) and isinstance(value, Mapping) else value
            for key, value in table.items()
        }

    def is_default(self, name: str) -> bool:
        field, value = type(self).model_fields[name], getattr(self, name)
        if isinstance(value, Quantity) and isinstance(field.default, str):
            return value == value.units.parse(field.default)
        return bool(value == field.default)

    def identity(self) -> dict[str, Any]:
        """Return the settings in SI, without those at their default, so that a new one renames no run."""
        return {name: _identity(value) for name, value in self if name == "kind" or not self.is_default(name)}


def _identity(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_identity(entry) for entry in value]
    if hasattr(value, "identity"):
        return value.identity()
    if isinstance(value, float | Path):
        return float(value) if isinstance(value, float) else str(value)
    return value


def name_of(value: object) -> str:
    """Return the name of a function, a class or an object's class."""
    return str(value) if isinstance(value, Path) else getattr(value, "__name__", type(value).__name__)


class Kinds:
    """The components that can fill one role. As a field's annotation, it picks one by `kind`."""

    def __init__(
        self,
        role: str,
        *classes: type[Component],
        plugin: Callable[[Any, Mapping[str, Any], Any], Any] | None = None,
    ) -> None:
        """`plugin` makes a component of the user's `kind`, the table's other keys and the context."""
        self.role, self.plugin = role, plugin
        self.classes = {cls.model_fields["kind"].default: cls for cls in classes}

    def build(self, typed: object, info: core_schema.ValidationInfo) -> Any:
        if type(typed) in self.classes.values() or hasattr(type(typed), "check_settings"):
            return typed
        table = dict(typed) if isinstance(typed, Mapping) else {"kind": typed}
        if "kind" not in table:
            raise SettingError("kind", f"is missing. {suggest('', self.classes)}")
        kind = table["kind"]
        if isinstance(kind, str) and kind in self.classes:
            return self.classes[kind].model_validate(table, context=info.context)
        plain = kind is None or isinstance(kind, int | float | list | dict)
        if self.plugin and (":" in kind if isinstance(kind, str) else not plain):
            return self.plugin(table.pop("kind"), table, info.context)
        if not isinstance(typed, str | Mapping):
            raise ValueError(f"must be a name or a table with a `kind`. {suggest('', self.classes)}")
        reason = f"is not a known {self.role}. {suggest(str(kind), self.classes)}"
        if isinstance(typed, str):
            raise ValueError(reason)
        raise SettingError("kind", f"= {as_toml(kind)} {reason}")

    def make(self, given: object) -> Any:
        """Return the component that `given` would be in an experiment in the working folder."""
        try:
            return TypeAdapter(Annotated[Any, self]).validate_python(given, context={"folder": Path.cwd()})
        except ValidationError as error:
            raise InputError(
                "\n".join(f"{self.role}: {fault.strip()}" for fault in explain(error))
            ) from error

    def __get_pydantic_core_schema__(self, _source: Any, _handler: Any) -> core_schema.CoreSchema:
        return core_schema.with_info_plain_validator_function(
            self.build,
            serialization=core_schema.plain_serializer_function_ser_schema(_dump, info_arg=True),
        )


def _dump(component: Any, info: core_schema.SerializationInfo) -> dict[str, Any]:
    return component.model_dump(mode=info.mode, context=info.context)


def as_toml(value: object) -> str:
    """Return `value` much as it is typed in an experiment file."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key} = {as_toml(entry)}" for key, entry in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False, default=_shown)


def _shown(value: object) -> str:
    return str(value) if isinstance(value, datetime.date | datetime.time) else name_of(value)


def explain(error: ValidationError) -> list[str]:
    """Return one sentence for each fault: the key, the value and what to write instead."""
    return [_explain(detail) for detail in error.errors()]


def _explain(detail: ErrorDetails) -> str:
    path = [str(part) for part in detail["loc"]]
    cause = detail.get("ctx", {}).get("error")
    if isinstance(cause, SettingError):
        return f"{'.'.join([*path, cause.key])} {cause.reason}"
    key = ".".join(path)
    if detail["type"] == "missing":
        return f"{key} is missing, and has no default."
    if cause is not None:
        reason = str(cause)
    elif detail["type"] == "less_than_equal":
        reason = f"is past the limit of {detail['ctx']['le']:,}."
    elif detail["type"] == "too_long":
        reason = f"is past the limit of {detail['ctx']['max_length']:,} entries."
    elif detail["type"] == "tuple_type":
        reason = "must be a list, in square brackets."
    elif detail["type"] == "model_type":
        reason = "must be a table."
    else:
        reason = detail["msg"].replace("Input should", "must").replace("a valid ", "of the type ") + "."
    return f"{key} = {textwrap.shorten(as_toml(detail['input']), 100, placeholder=' ...')} {reason}"
