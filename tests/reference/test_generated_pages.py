"""The reference says what the source says, and the source leaves nothing public unexplained."""

import re

import markdown
import pytest

from airfed.reference import docstrings
from airfed.reference.tables import all_tables
from manual import markup, public
from manual.pages import FOLDER, pages

FLOWERS_HOOKS = ("configure_train", "aggregate_train", "configure_evaluate", "aggregate_evaluate", "summary")
CALLED_THROUGH = {"aggregate": "check_link", "choose": "check_port_rule"} | dict.fromkeys(
    FLOWERS_HOOKS, "start"
)
"""Users do not call these hooks themselves, so an example calls what calls them."""


def public_objects():
    return [member for module in public.MODULES for member in public.exported(module).values()]


def public_functions():
    functions = [one for one in public_objects() if one.is_function]
    return functions + [method for one in public_objects() if one.is_class for method in public.methods(one)]


def example_code(documented):
    return "\n".join(re.findall(r"^ *(?:>>>|\.\.\.) .*", public.text_of(documented), re.MULTILINE))


def has_example(function):
    if example_code(function):
        return True
    if not function.parent.is_class:
        pointer = re.search(r"The example of `(\w+)`", public.text_of(function))
        others = [one for one in public_functions() if pointer and one.name == pointer[1]]
        return any(f".{function.name}(" in example_code(one) for one in others)
    code = "\n".join(map(example_code, [function.parent, *public.methods(function.parent)]))
    calls = (
        f".{function.name}(",
        f"def {function.name}(",
        f".{CALLED_THROUGH.get(function.name, function.name)}(",
    )
    return any(call in code for call in calls)


def test_every_setting_has_a_meaning():
    unexplained = {
        f"{setting.origin.__name__}.{setting.name}"
        for table in all_tables()
        for setting in table.settings
        if not setting.meaning
    }

    assert not sorted(unexplained)


def test_every_table_of_settings_has_a_summary():
    assert not sorted({table.cls.__name__ for table in all_tables() if not docstrings.summary(table.cls)})


def test_every_public_name_and_attribute_is_explained():
    attributes = [one for cls in public_objects() if cls.is_class for one in public.attributes(cls)]

    unexplained = [one.path for one in public_objects() + public_functions() if not one.docstring]
    unexplained += [one.path for one in attributes if not public.meaning(one)]

    assert not unexplained


def test_the_documented_arguments_are_the_real_ones():
    classes = [one for one in public_objects() if one.is_class]
    constructors = list(filter(None, map(public.constructor, classes)))
    ideal = public.exported("airfed.extend")["Ideal"]
    mismatches = {}

    for function in public_functions() + constructors:
        documented = public.described(function, "parameters")
        if function.name == "aggregate" and not documented:
            documented = public.described(ideal["aggregate"], "parameters")
        if function.name == "__init__":
            documented |= public.described(function.parent, "parameters")
        if odd := documented.keys() ^ {one.name for one in public.parameters(function)}:
            mismatches[function.path] = sorted(odd)

    assert not mismatches


def test_every_public_function_and_method_has_an_example():
    assert not [function.path for function in public_functions() if not has_example(function)]


def test_the_pages_lose_no_word_of_a_functions_docstring():
    def words(text):
        return " ".join(re.findall(r"[^\W_]+", text))

    shown = words(" ".join(pages().values()))

    # Under `Returns`, griffe takes what stands before a colon in the first line for a type, and drops it.
    lines = [line for one in public_functions() for line in public.text_of(one).splitlines()]
    assert not [line for line in lines if line.strip() != "Args:" and words(line) not in shown]


def test_the_committed_pages_are_current():
    committed = {path.name: path.read_text(encoding="utf-8") for path in FOLDER.glob("*.md")}
    current = pages()

    stale = [name for name in sorted(committed | current) if committed.get(name) != current.get(name)]

    assert not stale, "Run `make reference`, and commit docs/reference/."


def test_each_heading_has_an_anchor_of_its_own_and_shared_settings_stand_once():
    texts = pages()

    for text in texts.values():
        anchors = [markup.anchor(heading) for heading in re.findall(r"^#+ (.*)", text, re.MULTILINE)]
        assert len(set(anchors)) == len(anchors)
    assert texts["links.md"].count("| `subcarrier_spacing` |") == 1
    own = texts["links.md"].partition("### Link `optimal-power`")[2].partition("###")[0]
    assert "`threshold` | `1e-09` |" in own


@pytest.mark.parametrize(
    "text", ["L(θ*) and w*", "1/|h|²", "[a](b) and [a][b]", "Σ_n of _x_ in a_b", "$P$ or $Q$", "a <b and \\*"]
)
def test_a_docstring_is_shown_as_it_is_written(text):
    page = markup.table(["Meaning"], [[markup.escaped(text)]])

    html = markdown.markdown(page, extensions=["tables"])

    assert f"<td>{text}</td>" in html.replace("&lt;", "<").replace("&#36;", "$")
