"""What the pages share: their templates, and figures that are saved beside them and embedded in them."""

import base64
import collections
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from airfed.core.files import replace_file
from airfed.core.text import as_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PIXELS = 4_000_000

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("airfed.report"), autoescape=True, undefined=jinja2.StrictUndefined
)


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
