"""Whether the targets are classes, and a held-out test set that has each class."""

import re

import numpy as np
from jaxtyping import Bool

from airfed.core.errors import SettingError
from airfed.core.streams import Streams
from airfed.data.dataset import rows_of_each
from airfed.data.names import MAX_NAMES
from airfed.data.samples import Rows

_OR_REGRESSION = 'If they are numbers to predict, write data.task = "regression".'


def is_classification(rows: Rows, task: str | None) -> bool:
    """Without a `task`, decide only what leaves no doubt. A number is never turned into another class."""
    targets = rows.samples.targets
    is_float = targets.dtype.kind == "f"
    has_fractions = is_float and bool((targets % 1).any())
    if rows.class_names and task == "regression":
        raise SettingError(
            "data.task",
            f'= "regression" needs numbers, but a target is the text "{rows.class_names[-1][:40]}".',
        )
    if task == "regression" or (has_fractions and task is None):
        return False
    if has_fractions:
        raise SettingError("data", f"has labels that are not whole numbers. {_OR_REGRESSION}")
    labels = np.unique(targets)
    least, most = int(labels[0]), int(labels[-1])
    is_one_based = (least, most) == (1, len(labels))
    # Prices and counts have gaps, or hardly repeat.
    has_gaps = (least, most) != (0, len(labels) - 1)
    hardly_repeat = 2 * len(labels) > len(targets)
    names_fractions = any(re.fullmatch(r"[+-]?\d*[.,]\d+", name) for name in rows.class_names)
    in_doubt = is_float or (not is_one_based and (has_gaps or hardly_repeat or names_fractions))
    if task is None and in_doubt:
        found = "text" if rows.class_names else f"whole numbers from {least:,} to {most:,}"
        raise SettingError(
            "data.task",
            f'must be "classification" or "regression". The targets are {found}, with {len(labels):,} '
            "distinct values, and may be either.",
        )
    if least < 0 or is_one_based or most >= MAX_NAMES:
        fix = "Subtract 1" if is_one_based else "Use numpy.unique(y, return_inverse=True)[1]"
        raise SettingError(
            "data",
            f"has labels from {least:,} to {most:,}, but classes are numbered from 0, to at most "
            f"{MAX_NAMES - 1:,}. {fix}. {_OR_REGRESSION}",
        )
    return True


def require_common_classes(rows: Rows) -> None:
    """A set may lack a class. But if each has a class of its own, they label the same things differently."""
    train, test = np.split(rows.samples.targets.astype(np.int64), [-rows.tested])
    own_classes = np.setdiff1d(train, test), np.setdiff1d(test, train)
    if all(map(len, own_classes)):
        trained, tested = (rows.name_of(own[0]) for own in own_classes)
        raise SettingError(
            "data",
            f'has the class "{trained}" only in the training set, and "{tested}" only in the test set. Label '
            "both sets alike, or leave out the test samples of classes that are not trained.",
        )


def draw_test_rows(rows: Rows, share: float) -> Bool[np.ndarray, " row"]:
    """Mark a share of each client's rows, rounded down so that none is left empty."""
    held = np.zeros(len(rows.samples), bool)
    generator = Streams(0).generator("test rows")
    for own in rows_of_each(rows.clients):
        held[generator.permutation(own)[: int(share * len(own))]] = True
    return held


def with_every_class(rows: Rows, drawn: Bool[np.ndarray, " row"]) -> Bool[np.ndarray, " row"]:
    """Move one sample of each class that the draw has left out of the test or the training set."""
    held = drawn.copy()
    owners = rows.clients
    for label, members in enumerate(rows_of_each(rows.samples.targets.astype(np.int64))):
        if not len(members) or 0 < held[members].sum() < len(members):
            continue
        kept_by_owner = np.bincount(owners, weights=~held)[owners[members]]
        if len(members) == 1 or (kept_by_owner.max() == 1 and not held[members].any()):
            raise SettingError(
                "data",
                f'has too few samples of the class "{rows.name_of(label)}" to hold one out for testing. '
                "Give a test set, or leave the class out.",
            )
        held[members[kept_by_owner.argmax()]] ^= True
    return held
