"""Byzantine devices, as a link around a link that then gets their forged messages."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from pydantic import AfterValidator, Field, model_validator

from airfed.core.component import OFF_IF_FALSY, OR_NONE, Component, NonNegative, Positive
from airfed.core.errors import SettingError
from airfed.core.kinds import Kinds
from airfed.core.streams import Streams
from airfed.kernels.arrays import detached_like, on_host
from airfed.kernels.devices import upload
from airfed.links.base import Link
from airfed.links.delivery import Delivery, rows_of
from airfed.links.noise import normal_rows
from airfed.links.scope import Forgery
from airfed.plugins.building import WithMethod
from airfed.plugins.plugin import Plugin

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.links.round import Round

_WHO = "needs either share = 0.1 or devices = [3, 7], to say who attacks."
_NOT_FINITE = "In some rounds the attack gave numbers that are not finite. NaN was sent as zero."
_HARMLESS = (
    'In some rounds so few attackers took part that the z of "little-is-enough" was zero, and they sent the '
    "honest mean. Set attack.z."
)

_Size = Annotated[Positive, Field(le=1e12)]


class AttackingDevices(Component):
    """Who attacks. They stay the same throughout the run."""

    share: Annotated[Annotated[NonNegative, Field(lt=1)] | None, OR_NONE] = None
    """The share of all devices that attack, rounded. The seed draws them, and a larger share adds to them."""
    devices: Annotated[tuple[Annotated[int, Field(strict=True, ge=0)], ...], OFF_IF_FALSY] = ()
    """In place of `share`, their ids, counted from zero."""

    @model_validator(mode="after")
    def _check_who(self) -> Self:
        if (self.share is None) == (not self.devices):
            raise ValueError(_WHO)
        return self

    def among(self, count: int, seed: int) -> Int[np.ndarray, " attacker"]:
        """Return their ids among so many devices."""
        if self.share is None:
            key, ids = "devices", np.unique(self.devices)
        else:
            drawn = Streams(seed).generator("attackers").permutation(count)
            key, ids = "share", np.sort(drawn[: round(self.share * count)])
        if self.share and not len(ids):
            raise SettingError("attack.share", f"= {self.share:g} of {count:,} devices is none. Raise it.")
        if ids.max(initial=0) >= count:
            raise SettingError("attack.devices", f"has {ids.max()}, but the ids run from 0 to {count - 1}.")
        if len(ids) == count:
            raise SettingError(f"attack.{key}", f"leaves none of the {count:,} devices honest.")
        return ids


class Attack(AttackingDevices):
    sees_others: ClassVar[bool] = False
    """Whether it gets the honest devices' messages."""

    kind: str

    def forge(
        self, own: Float[Tensor, "attacker value"], honest: Float[Tensor, "device value"], round_: Round
    ) -> Float[Tensor, "attacker value"]:
        """Return what the attackers send in place of their `own` messages."""
        return own


class SignFlip(Attack):
    """An attacker sends the opposite of its true update, times a factor."""

    kind: Literal["sign-flip"] = "sign-flip"
    scale: _Size = 1.0
    """The factor. With a share q of attackers, the mean changes its sign from about (1 - q)/q on."""

    def forge(self, own: Tensor, honest: Tensor, round_: Round) -> Tensor:
        return -self.scale * own


class GaussianNoise(Attack):
    """An attacker sends Gaussian noise in place of its update."""

    kind: Literal["gaussian"] = "gaussian"
    deviation: _Size = 1.0
    """The standard deviation of each value. The default is our assumption."""

    def forge(self, own: Tensor, honest: Tensor, round_: Round) -> Tensor:
        return self.deviation * normal_rows(own, round_.streams, round_.devices)


class LabelFlip(Attack):
    """An attacker trains on false labels, with L - 1 - y in place of y among L classes."""

    kind: Literal["label-flip"] = "label-flip"

    def relabel(self, labels: Int[np.ndarray, " sample"], classes: int) -> Int[np.ndarray, " sample"]:
        return classes - 1 - labels


class LittleIsEnough(Attack):
    """All attackers send the honest updates' mean, less z standard deviations; arXiv 1902.06156.

    The paper's attackers estimate both from their own updates. These know the honest ones.
    """

    sees_others = True

    kind: Literal["little-is-enough"] = "little-is-enough"
    z: Annotated[Positive | None, OR_NONE] = None
    """If not given, it is the paper's: the largest with which the attackers and the honest devices beyond
    them are a majority. That is small for few attackers, such as 0.11 for 10 among 100."""

    def among(self, count: int, seed: int) -> Int[np.ndarray, " attacker"]:
        ids = super().among(count, seed)
        if len(ids) and not (self.z or _papers_z(len(ids), count - len(ids))):
            raise SettingError(
                "attack.z",
                f"must be given, such as 1.5. For {len(ids)} among {count:,} devices the paper's is zero, "
                "which is no attack.",
            )
        return ids

    def forge(self, own: Tensor, honest: Tensor, round_: Round) -> Tensor:
        known = honest if len(honest) else own
        mean = known.mean(0)
        deviation = (known - mean).square_().mean(0).sqrt_()
        z = self.z or _papers_z(len(own), len(known))
        round_.note(_HARMLESS, when=not z)
        return (mean - z * deviation).expand_as(own)


def _papers_z(attackers: int, honest: int) -> float:
    supporters = max(1, (attackers + honest) // 2 + 1 - attackers)
    return NormalDist().inv_cdf(max(0.5, 1 - supporters / honest))


class UserAttack(Plugin):
    """Its `beside` says who attacks."""

    @property
    def sees_others(self) -> bool:
        return getattr(self.target, "sees_others", True)

    def among(self, count: int, seed: int) -> Int[np.ndarray, " attacker"]:
        assert isinstance(self.beside, AttackingDevices)
        return self.beside.among(count, seed)

    def forge(self, own: Tensor, honest: Tensor, round_: Round) -> Tensor:
        forged = detached_like(self.target.forge(own, honest, round_), own)
        if forged.shape not in (own.shape, own.shape[1:]):
            raise ValueError(
                f"An attack must return a row for each attacker, of the shape {tuple(own.shape)}, or one row "
                f"for all. It returned the shape {tuple(forged.shape)}."
            )
        return forged.expand_as(own)


def _names_its_devices(attack: Any) -> Any:
    if isinstance(attack, UserAttack) and attack.beside is None:
        raise ValueError(f"{_WHO} These keys are airfed's, so your code cannot take them.")
    return attack


ATTACKS = Kinds(
    "attack",
    SignFlip,
    GaussianNoise,
    LabelFlip,
    LittleIsEnough,
    plugin=WithMethod("forge", 3, UserAttack, beside=AttackingDevices),
)
AnyAttack = Annotated[Attack, ATTACKS, AfterValidator(_names_its_devices)]


@dataclass(frozen=True)
class Attackers:
    """Those of one run."""

    attack: Attack
    ids: Int[np.ndarray, " attacker"]

    @property
    def relabels(self) -> bool:
        return hasattr(self.attack, "relabel")

    def relabelled(
        self, labels: Int[np.ndarray, " sample"], shares: list[np.ndarray], classes: int
    ) -> Int[np.ndarray, " sample"]:
        """Return the labels of the whole training set, with the false ones on the attackers' `shares`."""
        rows = np.concatenate([shares[device] for device in self.ids])
        false = on_host(self.attack.relabel(labels[rows], classes))  # type: ignore[attr-defined]
        # The kernels check no label.
        if false.shape != rows.shape or not np.isin(false, np.arange(classes)).all():
            raise ValueError(
                f"An attack's relabel must return a class from 0 to {classes - 1} for each label."
            )
        labels = labels.copy()
        labels[rows] = false
        return labels


@dataclass(frozen=True)
class Attacked:
    link: Link
    attackers: Attackers

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        attack = self.attackers.attack
        attacks = np.isin(round_.devices, self.attackers.ids)
        ids = round_.devices[attacks]
        round_.record(attackers=ids.tolist())
        rows = upload(np.flatnonzero(attacks), updates.device)
        forged = true = updates[rows]
        if len(ids):
            honest = rows_of(updates, ~attacks & attack.sees_others)
            forged = attack.forge(true.clone(), honest, round_.scope("attack", ids)).to(updates)
            round_.note(_NOT_FINITE, when=true.isfinite().all() & ~forged.isfinite().all())
            forged = forged.nan_to_num()
            updates = updates.index_copy(0, rows, forged)
        round_._scope.forgery = Forgery(ids, true, forged)
        return self.link.aggregate(updates, weights, round_)


def attackers_in(round_: Round) -> Bool[np.ndarray, " device"] | None:
    """Mark those of a round's devices that attack, or return None if none does."""
    forgery = round_._scope.forgery
    if forgery is None:
        return None
    attacks = np.isin(round_.devices, forgery.ids)
    return attacks if attacks.any() else None


def exaggeration(round_: Round) -> Float[Tensor, " device"]:
    """Return how much larger than its true message each attacker's is, in norm or in peak, and at least one.

    All of the round's devices must be attackers.
    """
    assert round_._scope.forgery
    ids, *messages = round_._scope.forgery
    rows = upload(np.argmax(round_.devices[:, None] == ids, axis=1), messages[0].device)
    true, forged = (message[rows].double().abs() for message in messages)
    ratios = (forged.norm(dim=1) / true.norm(dim=1)).maximum(forged.amax(1) / true.amax(1))
    return ratios.where(ratios > 1, 1)
