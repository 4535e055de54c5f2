"""The fewest words that distinguish series."""

import collections
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from airfed.core.text import as_text, leaves
from airfed.experiments.axes import used_values
from airfed.store.run import Run

_FEW_DIFFERENCES = 4
_SPOKEN = {
    "link.max_power": "power limit",
    "link.knowledge": "CSI quality",
    "link.kind": "scheme",
    "link.downlink.max_power": "downlink power limit",
}
_NAMED_KINDS = {"link.scheduling.kind": "scheduling", "link.sparsify.kind": "sparsify"}
"""Their kinds, such as "all" and "random", say too little by themselves."""

Settings = dict[str, Any]
"""One series' settings in SI units, by dotted key."""


@dataclass(frozen=True)
class Trait:
    """One thing that tells a series from the others: its case, or a setting."""

    value: Any
    """As typed."""
    phrase: str


SeriesTraits = dict[str, Trait]
"""By dotted key, or under "case"."""


def label(groups: Sequence[list[Run]], swept: Sequence[str]) -> list[tuple[SeriesTraits, list[Run]]]:
    """Return each group with the settings that tell it from the others, in their order."""
    tables = [_settings(group[0]) for group in groups]
    keys = _telling_keys(tables, swept)
    names = _short_names(keys)
    labelled = []
    for number in sorted(range(len(groups)), key=lambda number: _rank(tables[number], keys)):
        own, first = tables[number], groups[number][0]
        typed = own | dict(leaves(first.settings))
        told = [
            key for key in keys if key in own and key != "older" and not _comes_with_scheme(key, own, tables)
        ]
        traits = {key: Trait(typed[key], _phrase(names[key], typed[key])) for key in told}
        labelled.append((traits, groups[number]))
    return labelled


def point_traits(points: Sequence[Mapping[str, Any]]) -> list[SeriesTraits]:
    """Return the traits of swept points: the keys that vary among them, but for the seed.

    None stands for a setting that a case lacks, and has no phrase.
    """
    keys = [key for key in points[0] if key != "seed"] if points else []
    texts = {key: value_labels([point[key] for point in points]) for key in keys}
    names = _short_names([key for key in keys if len(set(texts[key])) > 1])

    def trait(key: str, number: int) -> Trait:
        value = points[number][key]
        return Trait(value, "" if value is None else _phrase(names[key], texts[key][number]))

    return [in_words({key: trait(key, number) for key in names}) for number in range(len(points))]


def own_traits(point: Mapping[str, Any], settings: Mapping[str, Any]) -> SeriesTraits:
    """Return the swept settings that a case overrides or lacks, as it really has them."""

    def phrase(key: str, used: Any) -> str:
        return ", ".join(joined(setting_trait(*leaf)) for leaf in leaves(used, key) if used is not None)

    used = used_values(point, settings)
    return {key: Trait(value, phrase(key, value)) for key, value in used.items() if value != point[key]}


def qualified(case: str, own: SeriesTraits) -> str:
    """Return a case's name as it must stand beside a swept point."""
    return f"{case} ({joined(own)})" if joined(own) else case


def setting_trait(key: str, value: Any) -> SeriesTraits:
    [text] = value_labels([value])
    return in_words({key: Trait(value, _phrase(key.rpartition(".")[2], text))})


def spoken(key: str) -> str:
    """Return a setting's name as a paper would have it."""
    owner, _, last = key.rpartition(".")
    name = owner.rpartition(".")[2] if last == "kind" else last
    return _SPOKEN.get(key, name.replace("_", " "))


def in_words(traits: SeriesTraits) -> SeriesTraits:
    """Use spoken names, but keep a whole key that stands where the last part would be unclear."""

    def phrase(key: str, text: str) -> str:
        name, sign, value = text.partition(" = ")
        return spoken(key) + sign + value if sign and name == key.rpartition(".")[2] != "case" else text

    return {key: Trait(trait.value, phrase(key, trait.phrase)) for key, trait in traits.items()}


def joined(traits: Mapping[str, Trait]) -> str:
    return ", ".join(trait.phrase for trait in traits.values() if trait.phrase)


def value_labels(values: Sequence[Any]) -> list[str]:
    """Return a text for each swept value. A table goes by its kind, and by more only where that is needed."""
    distinct = {repr(value): dict(leaves(value)) for value in values if isinstance(value, Mapping)}

    def text(value: Any) -> str:
        if not (isinstance(value, Mapping) and "kind" in value):
            return as_text(value)
        own = distinct[repr(value)]
        alike = [other for other in distinct.values() if other.get("kind") == own["kind"]]
        telling = [key for key in own if any(other.get(key) != own[key] for other in alike)]
        return ", ".join([own["kind"], *(_phrase(key.rpartition(".")[2], own[key]) for key in telling)])

    return [text(value) for value in values]


def _settings(run: Run) -> Settings:
    files = {f"{PurePath(path).name}.digest": digest[:8] for path, digest in run._opened.items()}
    return {"older": run.older and run.release} | dict(leaves(run.si_settings | {"seed": None})) | files


def _comes_with_scheme(key: str, own: Settings, tables: list[Settings]) -> bool:
    """Each scheme has its own threshold and rule, which are named only where one scheme has several."""
    if not key.startswith(("link.threshold", "link.port_rule.")):
        return False
    return all(other.get(key) == own[key] for other in tables if other["link.kind"] == own["link.kind"])


def _telling_keys(tables: list[Settings], swept: Sequence[str]) -> list[str]:
    """Return keys that together distinguish all series: swept ones first, and none that adds nothing."""
    axes = list(dict.fromkeys(swept))

    def priority(key: str) -> tuple[int, bool, int]:
        ranks = (rank for rank, axis in enumerate(axes) if f"{key}.".startswith(f"{axis}."))
        return next(ranks, len(axes)), not key.endswith("kind"), key.count(".")

    def differs(key: str) -> bool:
        return len({repr(table[key]) for table in tables if key in table}) > 1

    candidates = sorted(dict.fromkeys(key for table in tables for key in table), key=priority)
    # A plug-in's digest says little to a reader, so it comes last.
    candidates.sort(key=lambda key: key.endswith(".source"))
    differing = [key for key in candidates if differs(key) and not key.endswith(".source")]
    # A few differences are all named. Of many, as between two whole swarms, only the needed ones are.
    keys = list(differing) if len(differing) <= _FEW_DIFFERENCES else []
    distinguished = _count_distinct(tables, keys)
    for key in differing + candidates:
        if distinguished < len(tables) and (more := _count_distinct(tables, [*keys, key])) > distinguished:
            keys.append(key)
            distinguished = more
    return keys


def _count_distinct(tables: list[Settings], keys: list[str]) -> int:
    return len({repr([table.get(key) for key in keys]) for table in tables})


def _short_names(keys: list[str]) -> dict[str, str]:
    """Return each key's last part, or the whole key where that would be unclear."""
    last = {key: _NAMED_KINDS.get(key, key.rpartition(".")[2]) for key in keys}
    counts = collections.Counter(last.values())
    unclear = {name for name, count in counts.items() if count > 1 and name != "kind"} | {"digest"}
    return {key: key if name in unclear else name for key, name in last.items()}


def _phrase(name: str, value: Any) -> str:
    text = "none" if value is None else as_text(value)
    return text if name in ("kind", "link", "channel", "case") else f"{name} = {text}"


def _rank(table: Settings, keys: list[str]) -> list[tuple[float, str]]:
    """Texts sort before numbers."""
    values = (table.get(key, "") for key in keys)
    return [(value, "") if isinstance(value, int | float) else (-math.inf, str(value)) for value in values]
