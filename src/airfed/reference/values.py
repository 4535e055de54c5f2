"""The values that a setting takes, read from its annotation and put into words."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from airfed.core.component import OR_NONE, Component
from airfed.core.kinds import Kinds
from airfed.core.text import as_toml
from airfed.core.units import Units
from airfed.schemes.catalogue import FURTHER_LINK

_NOUNS = {
    bool: ("true or false", "values, each true or false"),
    int: ("a whole number", "whole numbers"),
    float: ("a number", "numbers"),
    str: ("a string", "strings"),
    Path: ("a path", "paths"),
    dict: ("a table", "tables"),
}
_BOUNDS = {"ge": "of at least", "gt": "above", "le": "at most", "lt": "below"}


@dataclass(frozen=True)
class Values:
    """What a setting takes."""

    one: str
    """Such as "a number above 0". It is empty where any type passes, and only the meaning can tell."""
    several: str
    """The same in the plural, for the entries of a list."""
    units: tuple[str, ...] = ()
    holds: Kinds | type[Component] | None = None
    """What has settings of its own, one table further down."""
    is_list: bool = False


def values_of(field: FieldInfo) -> Values:
    return _values(field.annotation, field.metadata)


def listed(words: Iterable[str], conjunction: str) -> str:
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def _values(annotation: Any, marks: Iterable[Any] = ()) -> Values:
    marks = list(_unpacked(marks))
    origin = get_origin(annotation) or annotation
    arguments = get_args(annotation)
    if origin is Annotated:
        return _values(arguments[0], [*arguments[1:], *marks])
    if any(mark is FURTHER_LINK for mark in marks):
        return Values("a name or a table, as `link` takes", "links")
    for mark in marks:
        if isinstance(mark, Kinds):
            return _one_of(mark.classes, holds=mark)
        if isinstance(mark, Units):
            return _quantity(mark)
    if origin in (Union, UnionType):
        return _union(arguments, marks)
    if origin is Literal:
        return _one_of(arguments)
    if origin in (tuple, list):
        return _list(arguments, marks)
    if origin is Any:
        return Values("", "values")
    if issubclass(origin, Component):
        return Values(*_NOUNS[dict], holds=origin)
    one, several = _NOUNS[origin]
    return Values(one + _range(marks), several + _range(marks))


def _unpacked(marks: Iterable[Any]) -> Iterator[Any]:
    for mark in marks:
        yield from mark.metadata if isinstance(mark, FieldInfo) else [mark]


def _limit(marks: list[Any], name: str) -> Any:
    """Of two constraints with one name, pydantic applies the later."""
    return next((getattr(mark, name) for mark in reversed(marks) if hasattr(mark, name)), None)


def _range(marks: list[Any]) -> str:
    ends = {name: _numeral(limit) for name in _BOUNDS if (limit := _limit(marks, name)) is not None}
    if ends.keys() == {"ge", "le"}:
        return f" from {ends['ge']} to {ends['le']}"
    return " and".join(f" {_BOUNDS[name]} {end}" for name, end in ends.items())


def _numeral(number: float) -> str:
    if number == 2**63 - 1:
        return "2^63 - 1"
    return f"{int(number):,}" if number == int(number) else f"{number:g}"


def _one_of(choices: Iterable[Any], holds: Kinds | None = None) -> Values:
    names = listed(map(as_toml, choices), "or")
    return Values(names, f"names, each {names}", holds=holds)


def _quantity(units: Units) -> Values:
    names = (*units.linear, *units.decibel)
    # "-5 dBm" is a power above zero, so a bound would mislead beside a logarithmic unit.
    if units.signed or units.decibel:
        bound = ""
    elif units.zero:
        bound = " of at least 0"
    else:
        bound = " above 0"
    rest = f"{bound} in {listed(names, 'or')}"
    return Values(f"a quantity{rest}", f"quantities{rest}", units=names)


def _union(members: tuple[Any, ...], marks: list[Any]) -> Values:
    options = [_values(member, marks) for member in members if member is not NoneType]
    if any(mark is OR_NONE for mark in marks):
        options.append(_one_of(["none"]))
    return Values(
        ", or ".join(option.one for option in options),
        ", or ".join(option.several for option in options),
        units=tuple(unit for option in options for unit in option.units),
        holds=next((option.holds for option in options if option.holds), None),
        is_list=options[0].is_list,
    )


def _list(arguments: tuple[Any, ...], marks: list[Any]) -> Values:
    entry = _values(arguments[0])
    if len(arguments) > 1 and arguments[-1] is not Ellipsis:
        count = f"{len(arguments)} "
    elif longest := _limit(marks, "max_length"):
        count = f"up to {longest:,} "
    else:
        count = ""
    entries = count + entry.several
    return Values(f"a list of {entries}", f"lists of {entries}", entry.units, entry.holds, is_list=True)
