"""The pages on the public functions and classes."""

import builtins
import re
from collections.abc import Iterable, Iterator

import griffe

from airfed.reference.docstrings import one_line
from airfed.reference.tables import all_tables
from manual import markup, public, settings_pages

_PAGES = {
    "python.md": ("Python API", ["airfed"]),
    "plug-ins.md": ("API for plug-ins", ["airfed.extend", "airfed.testing"]),
    "tools.md": (
        "Allocations, beams, bounds, privacy and Flower",
        ["airfed.allocation", "airfed.beamforming", "airfed.bounds", "airfed.privacy", "airfed.flower"],
    ),
}
_WIDEST_SIGNATURE = 80
_STARS = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}


def pages() -> dict[str, list[str]]:
    return {
        name: [f"# {title}", *(block for module in modules for block in _module(module))]
        for name, (title, modules) in _PAGES.items()
    }


def _module(name: str) -> Iterator[str]:
    yield f"## `{name}`"
    yield markup.wrapped(_summary(public.module(name)))
    members = sorted(public.exported(name).values(), key=_rank)
    rows = ((f"[`{one.name}`](#{markup.anchor(_heading(one))})", _summary(one)) for one in members)
    yield markup.table(["Name", "What it is"], rows)
    for member in members:
        yield f"### {_heading(member)}"
        if member.is_class:
            yield from _class(member, members)
        elif member.is_function:
            yield from _function(member, f"{name}.{member.name}")
        else:
            yield from _docstring(member)


def _rank(member: griffe.Object) -> tuple[bool, bool, bool, str]:
    """Functions come first, then classes and types, and the built-in components last."""
    is_built_in = member.is_class and _is_a_kind(member)
    return not member.is_function, is_built_in, member.is_attribute, member.name


def _is_a_kind(cls: griffe.Class) -> bool:
    return public.is_component(cls) and public.live(cls) in [table.cls for table in all_tables()]


def _heading(member: griffe.Object) -> str:
    # Anchors ignore letter case, and there is both `run` and `Run`.
    return f"class `{member.name}`" if member.is_class else f"`{member.name}`"


def _summary(member: griffe.Object) -> str:
    return markup.escaped(one_line(public.text_of(member).partition("\n\n")[0]))


def _function(function: griffe.Function, name: str) -> Iterator[str]:
    returns = f" -> {function.returns}" if function.returns not in (None, "None") else ""
    yield markup.fenced(_signature(function, name, returns))
    yield from _docstring(function)


def _signature(function: griffe.Function, name: str, returns: str = "") -> str:
    parts = []
    for parameter in public.parameters(function):
        if parameter.kind is griffe.ParameterKind.keyword_only and not any(part[0] == "*" for part in parts):
            parts.append("*")
        stars = _STARS.get(parameter.kind, "")
        annotation = f": {parameter.annotation}" if parameter.annotation else ""
        default = f" = {parameter.default}" if parameter.default and not stars else ""
        parts.append(f"{stars}{parameter.name}{annotation}{default}")
    in_one_line = f"{name}({', '.join(parts)}){returns}"
    if len(in_one_line) <= _WIDEST_SIGNATURE:
        return in_one_line
    return "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){returns}"])


def _class(cls: griffe.Class, neighbours: list[griffe.Object]) -> Iterator[str]:
    if constructor := public.constructor(cls):
        yield markup.fenced(_signature(constructor, cls.name))
    if _is_a_kind(cls):
        # The rest of its description stands with its settings.
        yield markup.wrapped(_summary(cls))
    else:
        yield from _blocks(one for one in public.sections(cls) if not _is_example(one))
    yield markup.wrapped(f"{_base(cls, neighbours)} {_settings(cls)}")
    if constructor:
        yield from _docstring(constructor)
    if attributes := public.attributes(cls):
        yield "**Attributes**"
        yield markup.bullets(map(_attribute, attributes))
    yield from _blocks(filter(_is_example, public.sections(cls)))
    for method in public.methods(cls):
        yield f"#### `{cls.name}.{method.name}`"
        yield from _function(method, f"{cls.name}.{method.name}")


def _base(cls: griffe.Class, neighbours: list[griffe.Object]) -> str:
    for base in cls.mro():
        if base in neighbours:
            return f"It is a subclass of [`{base.name}`](#{markup.anchor(_heading(base))})."
    built_in = [base for base in cls.bases if hasattr(builtins, str(base))]
    return f"It is a subclass of `{built_in[0]}`." if built_in else ""


def _settings(cls: griffe.Class) -> str:
    if not public.is_component(cls):
        return ""
    component = public.live(cls)
    address = settings_pages.address_of(component)
    has_settings = component.model_fields.keys() - {"kind"}
    return f"It takes [its settings]({address}) as keyword arguments." if address and has_settings else ""


def _attribute(attribute: griffe.Attribute) -> str:
    declared = attribute.name
    if attribute.annotation:
        declared += f": {attribute.annotation}"
    is_default = "dataclass" in attribute.parent.labels and attribute.value is not None
    if is_default and not isinstance(attribute.value, griffe.ExprCall):
        declared += f" = {attribute.value}"
    words = re.split(r"\n\n\w+:\n", public.meaning(attribute))[0]
    return f"`{declared}`: {markup.escaped(words)}"


def _docstring(documented: griffe.Object) -> Iterator[str]:
    return _blocks(public.sections(documented))


def _is_example(section: griffe.DocstringSection) -> bool:
    return section.title == "Example"


def _blocks(sections: Iterable[griffe.DocstringSection]) -> Iterator[str]:
    for section in sections:
        yield from _section(section)


def _section(section: griffe.DocstringSection) -> Iterator[str]:
    match section:
        case griffe.DocstringSectionText():
            yield from markup.prose(section.value)
        case griffe.DocstringSectionAdmonition():
            yield f"**{section.title}**"
            yield from markup.prose(section.value.contents)
        case griffe.DocstringSectionParameters():
            yield "**Arguments**"
            yield markup.bullets(f"`{one.name}`: {markup.escaped(one.description)}" for one in section.value)
        case griffe.DocstringSectionReturns():
            yield "**Returns**"
            yield from markup.prose(section.value[0].description)
        case griffe.DocstringSectionRaises():
            yield "**Raises**"
            yield markup.bullets(
                f"`{one.annotation}`: {markup.escaped(one.description)}" for one in section.value
            )
        case griffe.DocstringSectionAttributes():
            pass  # They are listed with those that have a docstring of their own.
        case _:
            raise NotImplementedError(f"The reference cannot show a section of {section.kind.value}.")
