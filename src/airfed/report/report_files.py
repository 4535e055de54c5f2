"""Where a report is written, and what becomes of the one that was there.

The top of an output folder holds the newest report of its current experiment. Any other is in `reports/NAME`.
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from airfed.core.files import move, unused
from airfed.store.conclusions import Conclusion
from airfed.store.locks import lock_for
from airfed.store.reading import read_conclusions

_LINK = re.compile(r'href="(figures/[\w-]+\.(?:pdf|png|tex)|\w+\.csv)"')
_NAME = re.compile(r'<meta name="report" content="([\w.=,-]+)">')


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
