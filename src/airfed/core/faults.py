"""Pydantic's errors as sentences that name the key, the value and what to write instead."""

import enum
import textwrap
from dataclasses import dataclass, replace
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from airfed.core.errors import InputError, SettingError, SettingOfBuiltObject, UnknownSetting
from airfed.core.text import as_toml

SomeModel = TypeVar("SomeModel", bound=BaseModel)

_ABOUT_LISTS = ("tuple_type", "too_long", "too_short")


class Mistake(enum.Enum):
    UNKNOWN_KEY = enum.auto()
    LIST_FOR_ONE_VALUE = enum.auto()
    KEY_OF_BUILT_OBJECT = enum.auto()
    MISSING = enum.auto()
    OTHER = enum.auto()


_MISTAKES: dict[type, Mistake] = {
    UnknownSetting: Mistake.UNKNOWN_KEY,
    SettingOfBuiltObject: Mistake.KEY_OF_BUILT_OBJECT,
}


@dataclass(frozen=True)
class Fault:
    key: str
    reason: str
    mistake: Mistake = Mistake.OTHER

    def __str__(self) -> str:
        return f"{self.key} {self.reason}".strip()


def faults(error: ValidationError) -> list[Fault]:
    return [_fault(detail) for detail in error.errors()]


def validated(cls: type[SomeModel], table: object, key: str = "") -> SomeModel:
    """Return the settings of a table that stands at `key`, or raise what is wrong with them."""
    try:
        return cls.model_validate(table)
    except ValidationError as error:
        found = [replace(fault, key=".".join(filter(None, [key, fault.key]))) for fault in faults(error)]
        raise InputError("\n".join(map(str, found))) from error


def _fault(detail: ErrorDetails) -> Fault:
    path = [str(part) for part in detail["loc"]]
    cause = detail.get("ctx", {}).get("error")
    if isinstance(cause, SettingError):
        mistake = _MISTAKES.get(type(cause), Mistake.OTHER)
        return Fault(".".join([*path, cause.key]), cause.reason, mistake)
    key = ".".join(path)
    if detail["type"] == "missing":
        return Fault(key, "is missing, and has no default.", Mistake.MISSING)
    typed = textwrap.shorten(as_toml(detail["input"]), 100, placeholder=" ...")
    stray_list = isinstance(detail["input"], list) and detail["type"] not in _ABOUT_LISTS
    mistake = Mistake.LIST_FOR_ONE_VALUE if stray_list else Mistake.OTHER
    return Fault(key, f"= {typed} {cause or _reason(detail)}", mistake)


def _reason(detail: ErrorDetails) -> str:
    match detail["type"]:
        case "less_than_equal":
            return f"is past the limit of {detail['ctx']['le']:,}."
        case "too_long":
            return f"is past the limit of {detail['ctx']['max_length']:,} entries."
        case "tuple_type":
            return "must be a list, in square brackets."
        case "model_type":
            return "must be a table."
    return detail["msg"].replace("Input should", "must").replace("a valid ", "of the type ") + "."
