"""The lookup that turns a `kind` into a component."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import core_schema

from airfed.core.component import Component, StandIn, ValidationContext
from airfed.core.errors import InputError, SettingError, suggest
from airfed.core.faults import faults
from airfed.core.text import as_toml

PluginMaker = Callable[[Any, Mapping[str, Any], ValidationContext], StandIn]
"""Makes a component of the user's `kind` and the other keys of its table."""
BUILT_IN_CLASSES: set[str] = set()
"""The names of the components of all roles."""


class Kinds:
    """The components that can fill one role. As a field's annotation, it picks one by `kind`."""

    def __init__(self, role: str, *classes: type[Component], plugin: PluginMaker | None = None) -> None:
        self.role = role
        self.plugin = plugin
        self.classes = {cls.model_fields["kind"].default: cls for cls in classes}
        BUILT_IN_CLASSES.update(cls.__name__ for cls in classes)

    def build(self, typed: object, info: core_schema.ValidationInfo) -> Any:
        if type(typed) in self.classes.values() or isinstance(typed, StandIn):
            return typed
        table = dict(typed) if isinstance(typed, Mapping) else {"kind": typed}
        if "kind" not in table:
            raise SettingError("kind", f"is missing. {suggest('', self.classes)}")
        kind = table["kind"]
        if isinstance(kind, str) and kind in self.classes:
            return self.classes[kind].model_validate(table, context=info.context)
        if self.plugin and _names_a_plugin(kind):
            del table["kind"]
            return self.plugin(kind, table, ValidationContext.of(info.context))
        if not isinstance(typed, str | Mapping):
            raise ValueError(f"must be a name or a table with a `kind`. {suggest('', self.classes)}")
        reason = f"is not a known {self.role}. {suggest(str(kind), self.classes)}"
        if isinstance(typed, str):
            raise ValueError(reason)
        raise SettingError("kind", f"= {as_toml(kind)} {reason}")

    def make(self, given: object, context: ValidationContext | None = None) -> Any:
        """Return the component that `given` would be in an experiment, by default in the working folder."""
        context = context or ValidationContext()
        try:
            return TypeAdapter(Annotated[Any, self]).validate_python(given, context=context)
        except ValidationError as error:
            raise InputError("\n".join(f"{self.role}: {fault}" for fault in faults(error))) from error

    def __get_pydantic_core_schema__(self, _source: Any, _handler: Any) -> core_schema.CoreSchema:
        return core_schema.with_info_plain_validator_function(
            self.build,
            serialization=core_schema.plain_serializer_function_ser_schema(_dump, info_arg=True),
        )


def _names_a_plugin(kind: object) -> bool:
    if isinstance(kind, str):
        return ":" in kind
    return not (kind is None or isinstance(kind, int | float | list | dict))


def _dump(component: Component | StandIn, info: core_schema.SerializationInfo) -> dict[str, Any]:
    return component.model_dump(mode=info.mode, context=info.context)
