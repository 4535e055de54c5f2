"""The files of a report: where its page is written, its template, and the figures beside it and in it.

The top of an output folder holds the newest report of its current experiment. Any other is in `reports/NAME`.
"""

import base64
import collections
import contextlib
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from airfed.core.files import move, replace_file, unused
from airfed.core.text import as_text
from airfed.store.conclusions import Conclusion
from airfed.store.locks import lock_for
from airfed.store.reading import read_conclusions

_LINK = re.compile(r'href="(figures/[\w-]+\.(?:pdf|png|tex)|\w+\.csv)"')
_NAME = re.compile(r'<meta name="report" content="([\w.=,-]+)">')

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PIXELS = 4_000_000

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("airfed.report"), autoescape=True, undefined=jinja2.StrictUndefined
)


@contextlib.contextmanager
def making_room(page: Path, name: str, conclusion: Conclusion | None) -> Iterator[Path]:
    """Yield the path for the report called `name`, which is `page` if its `conclusion` is the current one.

    A report of another name moves aside. One of the same name is replaced, with the files that it linked to.
    """
    out = page.parent
    with lock_for(out, "report"):
        current = [one.name for one in read_conclusions(type(conclusion), out).values()] if conclusion else []
        if conclusion and current in ([], [conclusion.name]):
            _move_aside_unless(name, page)
        else:
            page = out / "reports" / name / page.name
        (page.parent / "figures").mkdir(parents=True, exist_ok=True)
        before = _files_of(page)
        yield page
        for stale in before - _files_of(page):
            (page.parent / stale).unlink(missing_ok=True)


def _move_aside_unless(name: str, page: Path) -> None:
    found, files = _NAME.search(_text(page)), _files_of(page)
    old_name = found[1] if found else "earlier"
    if files and old_name != name:
        folder = unused(page.with_name("reports") / old_name)
        for file in [*files, page.name]:
            with contextlib.suppress(FileNotFoundError):
                move(page.parent / file, folder / file)


def _files_of(page: Path) -> set[str]:
    """A page owns the files that it links to. Until there are other runs, the report is the search's page."""
    files = set(_LINK.findall(_text(page)))
    return files if page.name == "search.html" else files - _files_of(page.with_name("search.html"))


def _text(page: Path) -> str:
    return page.read_text(encoding="utf-8", errors="replace") if page.exists() else ""


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: str
    """In Base64."""
    is_wide: bool


def write_page(path: Path, **content: Any) -> Path:
    replace_file(path, _TEMPLATES.get_template(path.name).render(title=path.parent.name, **content).encode())
    return path


def write_latex(folder: Path, name: str, text: str) -> None:
    replace_file(folder / "figures" / f"{name}.tex", text.encode())


def embed(figure: "Figure", folder: Path, name: str, caption: str) -> Picture:
    """Save a figure, and return the page's copy of it."""
    from airfed.report import style

    png = _for_the_screen(style.save(figure, folder / "figures", name))
    return Picture(name, caption, base64.b64encode(png).decode(), figure.get_figwidth() > style.COLUMN_INCHES)


def distinct(tables: Sequence[Mapping[str, Any]]) -> dict[str, list[str]]:
    """Return the values that each key takes."""
    values: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for table in tables:
        for key, value in table.items():
            if value is not None:
                values[key][as_text(value)] = None
    return {key: list(texts) for key, texts in values.items()}


def _for_the_screen(png: bytes) -> bytes:
    """Halve a figure of many panels, and give it a palette. In print quality it would take megabytes."""
    from PIL import Image

    picture = Image.open(io.BytesIO(png))
    if picture.width * picture.height <= _MOST_PIXELS:
        return png
    buffer = io.BytesIO()
    picture.convert("RGB").reduce(2).quantize().save(buffer, "png")
    return buffer.getvalue()
