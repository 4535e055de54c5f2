"""A griffe extension that fits airfed's docstrings to mkdocstrings. It reads the source and runs none."""

import ast
from typing import Any

import griffe

_COMPONENT = "airfed.core.component.Component"
_ROLES = {"algorithms": "algorithm", "radio": "port-rule", "schemes": "link"}
"""How the anchor of a kind's settings begins, by its package. One that leads nowhere fails the build."""


class DocstringLayout(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        # Only under the plural does griffe take the lines for a console session.
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        modules = [pkg, *pkg.modules.values()]
        for module in filter(exported, modules):
            module.exports = [one.name for one in sorted(exported(module), key=_rank)]
        classes = [one for module in modules for one in exported(module) if one.is_class]
        # A class is compared with its bases, so all are read before any is changed.
        layouts = [(cls, _details(cls), _public_bases(cls, classes)) for cls in classes]
        for cls, details, bases in layouts:
            _add_before_examples(cls, details)
            cls.bases = bases
            # Without a docstring, an attribute gets no heading beside its line in the list.
            for attribute in _own_attributes(cls):
                attribute.docstring = None
            if not constructor(cls):
                cls.members.pop("__init__", None)


def exported(module: griffe.Module) -> list[griffe.Object]:
    members = [module[str(name)] for name in module.exports or ()]
    return [one.final_target if one.is_alias else one for one in members]


def attributes(cls: griffe.Class) -> list[griffe.Attribute]:
    """Leave out what is explained elsewhere: the constructor's arguments, settings, and a base's members."""
    arguments = described(cls, "parameters")
    inherited = {name for base in cls.mro() for name in base.members}
    own = [one for one in _own_attributes(cls) if one.name not in arguments and not _is_a_setting(one)]
    return [one for one in own if one.docstring or one.name not in inherited]


def constructor(cls: griffe.Class) -> griffe.Function | None:
    """Return `__init__` if users call it, which its class shows by documenting arguments."""
    initialiser = cls.members.get("__init__")
    return initialiser if initialiser and (described(cls, "parameters") or initialiser.docstring) else None


def described(documented: griffe.Object, kind: str) -> dict[str, str]:
    """Return the entries under `Args` ("parameters") or `Attributes` ("attributes")."""
    sections = documented.docstring.parsed if documented.docstring else []
    entries = (entry for one in sections if one.kind.value == kind for entry in one.value)
    return {entry.name.lstrip("*"): entry.description for entry in entries}


def meaning(attribute: griffe.Attribute) -> str:
    if attribute.docstring:
        return attribute.docstring.parsed[0].value
    return described(attribute.parent, "attributes").get(attribute.name, "")


def _rank(member: griffe.Object) -> tuple[bool, bool, bool, str]:
    """Functions come first, then classes and types, and the built-in components last."""
    is_built_in = member.is_class and bool(_kind(member))
    return not member.is_function, is_built_in, member.is_attribute, member.name


def _kind(cls: griffe.Class) -> str:
    has_one = _is_component(cls) and "kind" in cls.members
    return ast.literal_eval(str(cls["kind"].value)) if has_one else ""


def _own_attributes(cls: griffe.Class) -> list[griffe.Attribute]:
    return [one for name, one in cls.members.items() if one.is_attribute and not name.startswith("_")]


def _is_component(cls: griffe.Class) -> bool:
    return _COMPONENT in [base.path for base in [cls, *cls.mro()]]


def _is_a_setting(attribute: griffe.Attribute) -> bool:
    # griffe gives this label to all that a class declares, except properties and a `ClassVar`.
    return _is_component(attribute.parent) and "instance-attribute" in attribute.labels


def _details(cls: griffe.Class) -> list[griffe.DocstringSection]:
    sections: list[griffe.DocstringSection] = []
    if anchor := _anchor_of_settings(cls):
        sections.append(
            griffe.DocstringSectionText(f"It takes [its settings][{anchor}] as keyword arguments.")
        )
    if entries := [_entry(attribute) for attribute in attributes(cls)]:
        sections.append(griffe.DocstringSectionAttributes(entries))
    return sections


def _anchor_of_settings(cls: griffe.Class) -> str | None:
    settings = {one.name for base in [cls, *cls.mro()] for one in _own_attributes(base) if _is_a_setting(one)}
    if settings <= {"kind", "model_config"}:
        return None
    if cls.name == "RadioLink":
        return "the-radios-settings"
    package = cls.path.split(".")[1]
    return f"{_ROLES[package]}-{_kind(cls)}"


def _entry(attribute: griffe.Attribute) -> griffe.DocstringAttribute:
    words = meaning(attribute)
    has_default = "dataclass" in attribute.parent.labels and attribute.value is not None
    if has_default and not isinstance(attribute.value, griffe.ExprCall):
        words += f" Default: `{attribute.value}`."
    return griffe.DocstringAttribute(attribute.name, description=words, annotation=attribute.annotation)


def _add_before_examples(cls: griffe.Class, details: list[griffe.DocstringSection]) -> None:
    sections = cls.docstring.parsed
    sections[:] = [one for one in sections if one.kind.value != "attributes"] + details
    sections.sort(key=lambda section: section.kind.value == "examples")


def _public_bases(cls: griffe.Class, public: list[griffe.Class]) -> list[griffe.Expr | str]:
    """Name the nearest base that users can import, and neither a private one nor pydantic's."""
    for base in cls.mro():
        if base in public:
            return [griffe.ExprName(base.name, base.module)]
    return [] if _is_component(cls) else cls.bases
