"""Where a report is written, and what becomes of the one that was there.

The top of an output folder holds the report of its current experiment. Any other is in `reports/NAME`.
"""

import contextlib
import html
import re
from collections.abc import Iterator
from pathlib import Path

from airfed.core.files import move
from airfed.store.conclusions import Conclusion
from airfed.store.locks import lock_for
from airfed.store.reading import read_conclusions

_LINK = re.compile(r'href="(figures/[\w-]+\.(?:pdf|png|tex)|\w+\.csv)"')
_OWNER = re.compile(r'<meta name="conclusion" content="([^"/\\]+)-([0-9a-f]{8})">')


@contextlib.contextmanager
def making_room(out: Path, page: str, conclusion: Conclusion, picked: str = "") -> Iterator[Path]:
    """Yield the path for a page of all runs, or of the `picked` ones. Remove the old page's other files."""
    with lock_for(out, "report"):
        current = [one.name for one in read_conclusions(type(conclusion), out).values()]
        is_main = not picked and current in ([], [conclusion.name])
        path = (out if is_main else out / "reports" / (conclusion.name + picked)) / page
        (path.parent / "figures").mkdir(parents=True, exist_ok=True)
        if is_main:
            _keep_if_anothers(path, conclusion.experiment)
        before = _files_of(path)
        yield path
        for stale in before - _files_of(path):
            (path.parent / stale).unlink(missing_ok=True)


def _keep_if_anothers(page: Path, experiment: str) -> None:
    owner = _OWNER.search(_text(page))
    files = _files_of(page)
    if files and owner and html.unescape(owner[1]) != experiment:
        folder = page.with_name("reports") / html.unescape(f"{owner[1]}-{owner[2]}")
        for name in [*files, page.name]:
            with contextlib.suppress(FileNotFoundError):
                move(page.parent / name, folder / name)


def _files_of(page: Path) -> set[str]:
    """A page owns the files that it links to. Until there are other runs, the report is the search's page."""
    files = set(_LINK.findall(_text(page)))
    return files if page.name == "search.html" else files - _files_of(page.with_name("search.html"))


def _text(page: Path) -> str:
    return page.read_text(encoding="utf-8", errors="replace") if page.exists() else ""
