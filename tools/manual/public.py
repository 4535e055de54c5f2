"""The public names and their docstrings, as griffe reads them from the source."""

import functools
import importlib
from pathlib import Path
from typing import Any

import griffe

from airfed.core.component import Component

MODULES = (
    "airfed",
    "airfed.extend",
    "airfed.testing",
    "airfed.allocation",
    "airfed.beamforming",
    "airfed.bounds",
    "airfed.privacy",
    "airfed.flower",
)
_SOURCE = Path(__file__).parents[2] / "src"
_STYLE = {"returns_multiple_items": False, "returns_named_value": False, "warnings": False}


@functools.cache
def _package() -> griffe.Module:
    return griffe.load("airfed", search_paths=[_SOURCE], docstring_parser="google", docstring_options=_STYLE)


def module(name: str) -> griffe.Module:
    return _package().modules_collection[name]


def exported(name: str) -> dict[str, griffe.Object]:
    members = {str(export): module(name)[str(export)] for export in module(name).exports}
    return {export: one.final_target if one.is_alias else one for export, one in members.items()}


def is_component(cls: griffe.Class) -> bool:
    return f"{Component.__module__}.Component" in [base.path for base in [cls, *cls.mro()]]


def live(cls: griffe.Class) -> type:
    return getattr(importlib.import_module(cls.module.path), cls.name)


def _own_public_members(cls: griffe.Class) -> list[griffe.Object]:
    return [one for name, one in cls.members.items() if not name.startswith("_")]


def methods(cls: griffe.Class) -> list[griffe.Function]:
    """An override without a docstring is explained by its base."""
    inherited = {name for base in cls.mro() for name in base.members}
    own = [one for one in _own_public_members(cls) if one.is_function]
    return [one for one in own if one.docstring or one.name not in inherited]


def attributes(cls: griffe.Class) -> list[griffe.Attribute]:
    """Leave out what is explained elsewhere: the constructor's arguments, settings, and a base's members."""
    elsewhere = list(described(cls, "parameters"))
    elsewhere += [name for base in cls.mro() for name in base.members if not text_of(cls.members.get(name))]
    if is_component(cls):
        elsewhere += [*live(cls).model_fields, "model_config"]
    return [one for one in _own_public_members(cls) if one.is_attribute and one.name not in elsewhere]


def constructor(cls: griffe.Class) -> griffe.Function | None:
    """Return `__init__` if users call it, which its class shows by documenting arguments."""
    initialiser = cls.members.get("__init__")
    return initialiser if initialiser and (described(cls, "parameters") or initialiser.docstring) else None


def parameters(function: griffe.Function) -> list[griffe.Parameter]:
    return [one for one in function.parameters if one.name not in ("self", "cls")]


def sections(documented: griffe.Object) -> list[Any]:
    return documented.docstring.parsed if documented.docstring else []


def described(documented: griffe.Object, kind: str) -> dict[str, str]:
    """Return the entries under `Args` ("parameters") or `Attributes` ("attributes")."""
    entries = (entry for one in sections(documented) if one.kind.value == kind for entry in one.value)
    return {entry.name.lstrip("*"): entry.description for entry in entries}


def text_of(documented: griffe.Object | None) -> str:
    return documented.docstring.value if documented and documented.docstring else ""


def meaning(attribute: griffe.Attribute) -> str:
    return text_of(attribute) or described(attribute.parent, "attributes").get(attribute.name, "")
