"""Numbering classes and clients by their names."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, Literal

import numpy as np
from jaxtyping import Int

from airfed.core.errors import SettingError

AlikeNames = Literal["same", "distinct"] | None

MAX_NAMES = 100_000
GROUPED = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
"""A number such as 1,234, whose mark may be a decimal mark or a thousands separator."""

_MISSING = {"", "nan", "NaN", "<NA>", "#N/A"}
_MISSING_NUMBER = {"na", "n/a", "null", "none", "?", "-"}
"""Among names, each of these may be one."""
_INVISIBLE = ("Cc", "Cf")
"""Unicode's categories of control and format characters."""
_IDLE_SPACE_OR_STOP = re.compile(r"(?<!\d) | (?!\d)|(?<=\w)\.$")
"""A space that does not part two numbers, or a full stop at the end."""
# Programs write an exponent with its sign. Without one, 1e05 is more likely a serial number.
_WHOLE_NAME_IS_A_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]\d{1,3})?")


def natural_order(name: object) -> tuple[list[str | Decimal], str]:
    """Put "uav2" before "uav10". This order numbers the classes and devices, so results depend on it."""
    text = re.sub(r"^(\d+)[.,]0+$", r"\1", str(name)).casefold()
    # Unlike int, Decimal takes any number of digits.
    parts = [Decimal(part) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]
    return parts, str(name)


def in_natural_order(named: Mapping[Any, Any]) -> dict[Any, Any]:
    return {name: named[name] for name in sorted(named, key=natural_order)}


def number_names(
    texts: Any, alike: AlikeNames, place: Callable[[int], str]
) -> tuple[Int[np.ndarray, " row"], list[str]]:
    """Return each text's number, and the names in their natural order. `place` says where a row is."""
    import pandas as pd

    column = pd.Series(texts, dtype="string").str.strip().reset_index(drop=True)
    first_rows = column.drop_duplicates()
    if len(first_rows) > MAX_NAMES:
        raise SettingError("data", f"has over {MAX_NAMES:,} classes or clients, from {place(0)} on.")
    marks_no_number = first_rows.str.lower().isin(_MISSING_NUMBER)
    are_numbers = first_rows[~marks_no_number].str.fullmatch(_WHOLE_NAME_IS_A_NUMBER.pattern).all()
    first_like: dict[object, tuple[int, str]] = {}
    for row, name in first_rows.items():
        if name in _MISSING or (are_numbers and name.lower() in _MISSING_NUMBER):
            raise SettingError("data", f"has a missing name, {name!r}, in {place(row)}. Leave it out.")
        earlier_row, earlier = first_like.setdefault(_looks(name), (row, name))
        if alike is None and _plain(earlier) != _plain(name):
            raise SettingError(
                "data",
                f"has {name[:40]!r} in {place(row)}, and {earlier[:40]!r} in {place(earlier_row)}. If such "
                'names mean the same, write data.alike_names = "same". If not, write "distinct".',
            )
    meaning: Callable[[str], object] = _looks if alike == "same" else _plain
    known: dict[object, tuple[int, str]] = {}
    numbers = {}
    for name in sorted(first_rows, key=natural_order):
        numbers[name], _ = known.setdefault(meaning(name), (len(known), name))
    return column.map(numbers).to_numpy(np.int64), [name for _, name in known.values()]


def _plain(name: str) -> str:
    """Return a name without what never carries a meaning: its Unicode form, and the .0 of 1.0."""
    whole = re.fullmatch(r"([+-]?\d+)[.,]0+", name)
    # 1,000 may be a thousand.
    if whole and not re.fullmatch(GROUPED, name):
        return whole[1]
    return unicodedata.normalize("NFC", name)


def _looks(name: str) -> str | Decimal:
    """Return what is left of a name without letter case, idle zeros and what the eye passes over."""
    spaced = " ".join(name.split())
    visible = "".join(letter for letter in spaced if unicodedata.category(letter) not in _INVISIBLE)
    folded = unicodedata.normalize("NFKC", visible).casefold().replace("−", "-")
    # Folding may undo a normal form.
    text = _IDLE_SPACE_OR_STOP.sub("", unicodedata.normalize("NFKC", folded))
    if _WHOLE_NAME_IS_A_NUMBER.fullmatch(text):
        return Decimal(text.replace(",", "."))
    return re.sub(r"\d+(?:[.,]\d+)*", _without_idle_zeros, text)


def _without_idle_zeros(digits: re.Match[str]) -> str:
    parts = re.split("[.,]", digits[0])
    if len(parts) != 2:
        # A whole number, or several as in a date or an address.
        return ".".join(str(Decimal(part)) for part in parts)
    whole, fraction = parts
    return f"{Decimal(whole)}.{fraction}".rstrip("0").removesuffix(".")
