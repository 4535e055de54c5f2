"""What `airfed design --out` writes."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from airfed.core.files import replace_file
from airfed.core.text import finite
from airfed.report import style, sweep_curves
from airfed.report.designs import Design


def write_designs(designs: Sequence[Design], document: object, folder: Path) -> Iterator[Path]:
    """Write `document` as JSON, with one design's map or a sweep's figures. Yield the files."""
    folder.mkdir(parents=True, exist_ok=True)
    had_design = (folder / "design.json").exists()
    replace_file(folder / "design.json", json.dumps(finite(document), indent=1).encode())
    yield folder / "design.json"

    first = designs[0]
    is_swept = len(designs) > 1 and (first["case"] or first["point"].keys() - {"seed"})
    if is_swept:
        figures = {
            "sweep": sweep_curves.plot_designs(designs, None),
            "trade-off": sweep_curves.plot_trade_off(designs, None),
        }
    else:
        figures = {"map": first.plot()}
    if had_design:
        # An earlier design's figure would pass for this one's.
        for name, form in itertools.product(("sweep", "trade-off", "map"), ("png", "pdf")):
            (folder / f"{name}.{form}").unlink(missing_ok=True)
    for name, figure in figures.items():
        style.save(figure, folder, name)
        yield from (folder / f"{name}.{form}" for form in ("png", "pdf"))
