"""Settings classes that carry their own behaviour."""

import abc
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    WrapValidator,
    model_validator,
)

from airfed.core.errors import UnknownSetting, suggest
from airfed.core.units import Quantity

# Strict, so that `true` and "5" are refused where a number belongs.
Count = Annotated[int, Field(strict=True, ge=1)]
Number = Annotated[float, Field(strict=True)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Seed = Annotated[int, Field(strict=True, ge=0, le=2**63 - 1)]


def is_off(value: Any) -> bool:
    """Tell whether a value switches a setting or a table off. TOML has no null, and so writes "none"."""
    return value is None or (isinstance(value, str) and value == "none")


OR_NONE = BeforeValidator(lambda value: None if is_off(value) else value)
"""Lets a case or a sweep turn a setting off with "none"."""


def one_message(reason: str) -> WrapValidator:
    """For a setting with several forms, each of which pydantic would refuse in words of its own."""

    def validate(value: Any, as_declared: Callable[[Any], Any]) -> Any:
        try:
            return as_declared(value)
        except ValidationError:
            raise ValueError(reason) from None

    return WrapValidator(validate)


@dataclass(frozen=True)
class OffIf:
    """Marks the values at which a setting's feature is switched off. None always is one."""

    holds: Callable[[Any], bool]


OFF_AT_ZERO = OffIf(lambda value: value == 0)
OFF_AT_ONE = OffIf(lambda value: value == 1)
OFF_IF_FALSY = OffIf(lambda value: not value)


def off_as(kind: type) -> OffIf:
    return OffIf(lambda value: type(value) is kind)


@dataclass(frozen=True)
class ValidationContext:
    """What the points of one sweep share while they are validated. It is pydantic's context."""

    folder: Path = field(default_factory=Path.cwd)
    """To which paths are relative."""
    datasets: dict[Any, Any] = field(default_factory=dict)
    """Those that are loaded already. A later command reads anew, since they may have changed."""
    sources: dict[str, Any] = field(default_factory=dict)
    """The user's files by module, as first read. A search must not see an edit halfway."""
    paths: set[Path] = field(default_factory=set)
    """The files and folders that the settings name."""
    read_files: set[Path] = field(default_factory=set)
    """Those that plug-ins read while they were built."""
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    """No other command has it."""

    @classmethod
    def of(cls, context: object) -> Self:
        return context if isinstance(context, cls) else cls()


def _beside_experiment(path: Path, info: ValidationInfo) -> Path:
    context = ValidationContext.of(info.context)
    resolved = (context.folder / path.expanduser()).resolve()
    context.paths.add(resolved)
    return resolved


InputPath = Annotated[Path, AfterValidator(_beside_experiment)]
"""The type of a setting that names a file or folder.

The user writes the path relative to the experiment file, and the field holds it as an absolute `Path`.
"""


class StandIn(abc.ABC):
    """Fills a component's place without being one, as a plug-in does."""

    @abc.abstractmethod
    def identity(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def model_dump(self, **options: Any) -> dict[str, Any]: ...


class Component(BaseModel):
    """A class whose fields are settings, and whose methods do the work that those settings describe.

    Each built-in link, channel or port rule is one, and your own may be. It is a pydantic model that cannot
    be changed once it is made. It refuses infinite numbers, and for an unknown key it offers the nearest one.

    Example:
        >>> from airfed.extend import Component, Power
        >>> class Amplifier(Component):
        ...     limit: Power = "20 dBm"
        ...     stages: int = 2
        >>> amplifier = Amplifier(limit="30 dBm")
        >>> amplifier.limit, amplifier.stages
        (1.0, 2)
        >>> amplifier.is_default("limit"), amplifier.is_default("stages")
        (False, True)
        >>> amplifier.identity()
        {'limit': 1.0, 'stages': 2}
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _offer_nearest_key(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        for key in table:
            if key not in cls.model_fields:
                owner = f' of "{table["kind"]}"' if "kind" in cls.model_fields and "kind" in table else ""
                advice = suggest(str(key), cls._keys_to_offer(key))
                raise UnknownSetting(str(key), f"is not a setting{owner}. {advice}")
        return table

    @classmethod
    def _keys_to_offer(cls, unknown: str) -> set[str]:
        """A key that belongs one table further down is offered with its table."""
        for name, setting in reversed(cls.model_fields.items()):
            if isinstance(setting.default, Component) and unknown in type(setting.default).model_fields:
                return {f"{name}.{unknown}"}
        return cls.model_fields.keys() - {"kind"}

    @model_validator(mode="before")
    @classmethod
    def _keep_default_kinds(cls, table: Any) -> Any:
        """Let `channel.ports = 5` change the default channel, without naming it."""
        if not isinstance(table, Mapping):
            return table
        completed = dict(table)
        for name, setting in cls.model_fields.items():
            default_kind = getattr(setting.default, "kind", None)
            if default_kind and isinstance(table.get(name), Mapping):
                completed[name] = {"kind": default_kind, **table[name]}
        return completed

    def is_default(self, name: str) -> bool:
        """Return whether a setting has its default value, in whichever unit it was given.

        Args:
            name: The setting's field.
        """
        value = getattr(self, name)
        default = type(self).model_fields[name].default
        if isinstance(value, Quantity) and isinstance(default, str):
            return value == value.units.parse(default)
        return bool(value == default)

    def identity(self) -> dict[str, Any]:
        """Return the settings in SI units, default or not, but for features that are switched off."""
        return {name: _identity(value) for name, value in effective_settings(self)}


def effective_settings(component: Component) -> Iterator[tuple[str, Any]]:
    """What is left out never depends on a default, so a default can change without a mix-up of runs."""
    fields = type(component).model_fields
    for name, value in component:
        marks = fields[name].metadata if name in fields else ()
        if not (value is None or any(isinstance(mark, OffIf) and mark.holds(value) for mark in marks)):
            yield name, value


def _identity(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_identity(entry) for entry in value]
    if isinstance(value, Component | StandIn):
        return value.identity()
    if isinstance(value, float):
        return float(value)
    if isinstance(value, Path):
        return str(value)
    return value
