"""Differential privacy for each device's whole data: the settings, the account, and the devices' own part."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from jaxtyping import Float
from pydantic import Field, StrictBool, model_validator

from airfed.core.component import OFF_AT_ZERO, OFF_IF_FALSY, OR_NONE, Component, NonNegative, Positive
from airfed.core.errors import SettingError
from airfed.kernels.devices import upload
from airfed.links.attacks import attackers_in
from airfed.links.base import Link
from airfed.links.delivery import Delivery
from airfed.links.noise import normal_rows
from airfed.links.state import State
from airfed.theory.gaussian_mechanism import epsilon_for

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.links.round import Round

_SPENT = "privacy-spent"
_CLIP_MARGIN = 1e-6
"""A clipped norm stays this share below the clip, so that single precision cannot carry it past."""


class Privacy(Component):
    """Differential privacy for each device's whole data, from the receiver's noise and the devices' own."""

    clip: Annotated[Positive, Field(le=1e9)]
    """The Euclidean norm C to which a device shortens what it sends. It also sets the transmit scale."""
    delta: Annotated[Positive, Field(lt=1)] = 1e-5
    """The δ of the guarantee. It should be well below one over the number of devices."""
    epsilon: Annotated[Positive | None, OR_NONE] = None
    """The ε that the whole run must not pass. Over the air, the devices lower their power as far as that
    takes. On a link that delivers each update, they add the noise that it takes. Without it, the run only
    records its ε."""
    noise: Annotated[NonNegative, OFF_AT_ZERO] = 0.0
    """The standard deviation σ of the Gaussian noise that a device adds to each value, after the clip."""
    trusted: Annotated[StrictBool, OFF_IF_FALSY] = False
    """Whether the other devices are trusted to add their `noise` and to keep it secret. It then protects
    all who send with them."""
    neighbours: Literal["absent", "replaced"] = "absent"
    """What the receiver must not tell from a device's true data: that it has none and sends zeros
    ("absent"), or any other data ("replaced"), which doubles μ."""

    @model_validator(mode="after")
    def _check_trust(self) -> Self:
        if self.trusted and not self.noise:
            raise SettingError("trusted", "has no effect, since the devices add no noise. Set privacy.noise.")
        return self

    @property
    def sensitivity(self) -> float:
        """How far a device's data can move its message, in norm."""
        return self.clip * (2 if self.neighbours == "replaced" else 1)


@dataclass(frozen=True)
class Guarantee:
    """The privacy of one run, whose conditions have been checked."""

    settings: Privacy
    """With the `noise` that a target takes."""
    devices: int
    thermal_noise: float | None
    """N0 in watts without any interferers, or None where the receiver's noise does not count."""
    mu_limit: float | None
    """What a target leaves for each of a device's transmissions."""

    def account(self, state: State) -> PrivacyAccount:
        """`state` is the run's whole tree, since a device's account follows it to any receiver."""
        return PrivacyAccount(self, state.setdefault(_SPENT, np.zeros(self.devices)))


@dataclass(frozen=True)
class PrivacyAccount:
    guarantee: Guarantee
    spent: Float[np.ndarray, " device"]
    """Σ μ_t² of each of all devices."""

    def add(self, mu: Float[np.ndarray, " device"] | float, round_: Round) -> None:
        """Count one transmission of the round's devices. An attacker has no guarantee."""
        attacks = attackers_in(round_)
        self.spent[round_.devices] += np.square(mu if attacks is None else mu * ~attacks)

    def record(self, round_: Round) -> None:
        """The worst device counts. The receiver knows who sent, so sampling hides nothing."""
        mu = float(np.sqrt(self.spent.max()))
        round_.record(epsilon=epsilon_for(mu, self.guarantee.settings.delta), privacy_mu=mu)


def privatised(
    updates: Float[Tensor, "device param"], settings: Privacy, round_: Round
) -> Float[Tensor, "device param"]:
    """Return what the devices send: their updates, clipped and with their own noise. Attackers do neither."""
    honest = np.ones(len(updates), bool)
    if (attacks := attackers_in(round_)) is not None:
        honest = ~attacks
    follows = upload(honest, updates.device)
    norms = updates.square().sum(1).sqrt()
    factors = ((1 - _CLIP_MARGIN) * settings.clip / norms).clamp_max(1).where(follows, 1)
    round_.record(clipped_updates=(factors < 1).sum() / max(1, int(honest.sum())))
    # An update that is not finite would show through any noise.
    sent = (updates * factors[:, None]).nan_to_num_()
    if settings.noise:
        noise = normal_rows(updates, round_.streams.at("privacy"), round_.devices)
        sent.addcmul_(noise, follows.to(sent)[:, None], value=settings.noise)
    return sent


@dataclass(frozen=True)
class LocallyPrivate:
    """Only a device's own noise counts. Whatever the link within then does cannot reveal more."""

    link: Link
    account: PrivacyAccount

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        settings = self.account.guarantee.settings
        self.account.add(settings.sensitivity / settings.noise, round_)
        return self.link.aggregate(privatised(updates, settings, round_), weights, round_)
