"""The pages of settings and commands say what the source says, and it leaves no setting unexplained."""

import re

import markdown
import pytest

from airfed.reference import docstrings
from airfed.reference.tables import all_tables
from manual import markup
from manual.pages import committed, pages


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


def test_the_committed_pages_are_current():
    stored = {path.name: path.read_text(encoding="utf-8") for path in committed()}
    current = pages()

    stale = [name for name in sorted(stored | current) if stored.get(name) != current.get(name)]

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
