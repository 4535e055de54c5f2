"""The source leaves nothing public unexplained, and the built manual shows all that it says."""

import functools
import html
import re
import subprocess
import sys

import griffe
import pytest
from support import ROOT

import docstring_layout as layout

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
FLOWERS_HOOKS = ("configure_train", "aggregate_train", "configure_evaluate", "aggregate_evaluate", "summary")
CALLED_THROUGH = {"aggregate": "check_link", "choose": "check_port_rule"} | dict.fromkeys(
    FLOWERS_HOOKS, "start"
)
"""Users do not call these hooks themselves, so an example calls what calls them."""


@functools.cache
def package():
    return griffe.load("airfed", search_paths=[ROOT / "src"], docstring_parser="google")


def module(name):
    return package().modules_collection[name]


def text_of(documented):
    return documented.docstring.value if documented.docstring else ""


def methods(cls):
    """An override without a docstring is explained by its base."""
    inherited = {name for base in cls.mro() for name in base.members}
    own = [one for name, one in cls.members.items() if one.is_function and not name.startswith("_")]
    return [one for one in own if one.docstring or one.name not in inherited]


def public_objects():
    return [member for name in MODULES for member in layout.exported(module(name))]


def public_functions():
    functions = [one for one in public_objects() if one.is_function]
    return functions + [method for one in public_objects() if one.is_class for method in methods(one)]


def example_code(documented):
    return "\n".join(re.findall(r"^ *(?:>>>|\.\.\.) .*", text_of(documented), re.MULTILINE))


def has_example(function):
    if example_code(function):
        return True
    if not function.parent.is_class:
        pointer = re.search(r"The example of `(\w+)`", text_of(function))
        others = [one for one in public_functions() if pointer and one.name == pointer[1]]
        return any(f".{function.name}(" in example_code(one) for one in others)
    code = "\n".join(map(example_code, [function.parent, *methods(function.parent)]))
    calls = (
        f".{function.name}(",
        f"def {function.name}(",
        f".{CALLED_THROUGH.get(function.name, function.name)}(",
    )
    return any(call in code for call in calls)


def test_every_public_name_and_attribute_is_explained():
    attributes = [one for cls in public_objects() if cls.is_class for one in layout.attributes(cls)]

    unexplained = [one.path for one in public_objects() + public_functions() if not one.docstring]
    unexplained += [one.path for one in attributes if not layout.meaning(one)]

    assert not unexplained


def test_the_documented_arguments_are_the_real_ones():
    classes = [one for one in public_objects() if one.is_class]
    constructors = list(filter(None, map(layout.constructor, classes)))
    ideal = module("airfed.extend")["Ideal"].final_target
    mismatches = {}

    for function in public_functions() + constructors:
        documented = layout.described(function, "parameters")
        if function.name == "aggregate" and not documented:
            documented = layout.described(ideal["aggregate"], "parameters")
        if function.name == "__init__":
            documented |= layout.described(function.parent, "parameters")
        if odd := documented.keys() ^ ({one.name for one in function.parameters} - {"self", "cls"}):
            mismatches[function.path] = sorted(odd)

    assert not mismatches


def test_every_public_function_and_method_has_an_example():
    assert not [function.path for function in public_functions() if not has_example(function)]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The HTML of the three pages."""
    site = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", site]
    subprocess.run(command, cwd=ROOT, check=True)
    paths = [site / f"reference/{name}.html" for name in ("python", "plug-ins", "tools")]
    return "".join(path.read_text(encoding="utf-8") for path in paths)


def test_the_public_names_have_a_heading_and_no_other_has(built):
    expected = set(MODULES)
    for name in MODULES:
        for member in layout.exported(module(name)):
            path = f"{name}.{member.name}"
            expected.add(path)
            if member.is_class:
                expected |= {f"{path}.{method.name}" for method in methods(member)}

    assert set(re.findall(r'<h\d id="(airfed[^"]*)"', built)) == expected


def test_the_pages_name_nothing_private(built):
    assert not re.findall(r">(_[A-Za-z]\w*|model_config|BaseModel)<", built)


def test_the_pages_show_the_docstrings_as_they_are_written(built):
    def signs(text):
        return re.sub(r"[\s`]", "", text)

    def said(one):
        """Return the lines without what is shown in another form: titles, entries' names, bullets, flags."""
        names = [r"\w+Error", *layout.described(one, "parameters"), *layout.described(one, "attributes")]
        dropped = rf"^\w+:$|^ +\**({'|'.join(names)}):|^ *- |# doctest: .*"
        return [re.sub(dropped, "", line) for line in text_of(one).splitlines()]

    shown = signs(html.unescape(re.sub(r"<[^>]*>", "", built)))
    attributes = [one for cls in public_objects() if cls.is_class for one in layout.attributes(cls)]
    documented = [*map(module, MODULES), *public_objects(), *public_functions(), *attributes]

    # Markdown takes two stars for emphasis. Under `Returns`, griffe takes what precedes a colon for a type.
    lines = [line for one in documented for line in said(one)]
    assert not [line for line in lines if signs(line) not in shown]
