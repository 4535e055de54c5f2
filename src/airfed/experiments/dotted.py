"""Dotted keys, such as `link.channel.ports`, in nested tables."""

import copy
from collections.abc import Container, Iterator, Mapping
from typing import Any

from airfed.core.component import Component, is_off
from airfed.core.errors import InputError
from airfed.core.text import as_toml, leaves
from airfed.experiments.copying import MAX_DEPTH, SAMPLES, TOO_DEEP


def is_inside(key: str, table: str) -> bool:
    return key.startswith(f"{table}.")


def covers(outer: str, key: str) -> bool:
    """Tell whether `key` is `outer`, or is nested in it."""
    return key == outer or is_inside(key, outer)


def look_up(table: Mapping[str, Any], key: str) -> Any:
    """Return what stands at a dotted key, or None."""
    node: Any = table
    for part in key.split("."):
        if isinstance(node, list):
            node = {str(index): entry for index, entry in enumerate(node)}
        node = node.get(part) if isinstance(node, Mapping) else None
    return node


def keys_in(table: Mapping[str, Any]) -> set[str]:
    """Return the dotted key of each setting, and of each table on the way to it."""
    paths = [key.split(".") for key, _ in leaves(table)]
    return {".".join(parts[:length]) for parts in paths for length in range(1, len(parts) + 1)}


def flatten(
    table: Mapping[str, Any], prefix: str = "", whole: Container[str] = ()
) -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf. Empty tables and those in `whole` are leaves."""
    for key, value in table.items():
        if isinstance(value, Mapping) and value and f"{prefix}{key}" not in whole:
            yield from flatten(value, f"{prefix}{key}.", whole)
        else:
            yield f"{prefix}{key}", value


def written_keys(table: Mapping[str, Any]) -> set[str]:
    """Return the dotted key of each value that was written, also inside a component that is built already."""
    keys = set()
    for key, value in flatten(table, whole=SAMPLES):
        keys.add(key)
        if isinstance(value, Component):
            keys |= written_keys({f"{key}.{name}": getattr(value, name) for name in value.model_fields_set})
    return keys


def assign(table: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key. A number picks an entry of a list, counted from zero."""
    parts = key.split(".")
    if len(parts) > MAX_DEPTH:
        raise InputError(f"{key[:80]} {TOO_DEEP}")
    node: Any = table
    for depth in range(len(parts) - 1):
        slot = _slot(node, parts, depth)
        child = node.get(slot, {}) if isinstance(node, dict) else node[slot]
        if isinstance(child, dict | list | int | float):
            # A list of samples is still the caller's own.
            node[slot] = copy.copy(child)
        elif is_off(child):
            node[slot] = {}
        else:
            # A component given by its name, or as an object, grows into a table.
            node[slot] = {"kind": child}
        node = node[slot]
    node[_slot(node, parts, len(parts) - 1)] = value


def _slot(node: Any, parts: list[str], depth: int) -> int | str:
    """Return the key or the index that one part of a dotted key stands for in `node`."""
    part = parts[depth]
    if isinstance(node, dict):
        return part
    key = ".".join(parts)
    parent = ".".join(parts[:depth])
    if not isinstance(node, list):
        raise InputError(f"{key} cannot be set: {parent} = {as_toml(node)} is not a table.")
    # Unlike int, float takes any number of digits.
    if not (part.isdecimal() and float(part) < len(node)):
        raise InputError(f"{key} cannot be set: the entries of {parent} are 0 to {len(node) - 1}.")
    return int(float(part))
