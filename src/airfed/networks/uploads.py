"""How several receivers share the band for their uploads."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from airfed.core.errors import SettingError
from airfed.links.band import at_once, in_turns, reuse
from airfed.links.base import Traits
from airfed.links.delivery import Delivery
from airfed.links.round import Round
from airfed.radio.arrays import has_array
from airfed.radio.measured import Measured

if TYPE_CHECKING:
    from torch import Tensor

Band = Literal["separate", "shared"]


class Upload(NamedTuple):
    """One receiver's arguments of `Parts.upload`, for `Parts.upload_all`. Its example shows it."""

    messages: Float[Tensor, "device message"]
    """[device, value], what the devices send."""
    devices: Int[np.ndarray, " device"]
    """[device], the id behind each row."""
    round_: Round
    """The receiver's scope."""
    weights: Float[np.ndarray, " device"] | None = None
    """[device], those in the mean, up to a factor. By default they are the devices' samples."""


def require_interference_model(link: Traits) -> None:
    """Refuse a link that cannot tell what the devices of other receivers do to it."""
    radio = link.radio
    if radio and link.has_groups:
        lack: str | None = "its groups send one after another"
    elif radio is None:
        lack = "a link of your own without a radio has no gains" if link.is_opaque else None
    elif radio.usage.access != "coherent":
        lack = "interference is modelled only for analog signals that add up in phase"
    elif has_array(radio.settings):
        lack = "interference through an array or a surface is not modelled"
    elif isinstance(radio.settings.channel, Measured):
        lack = "a channel file has the gains to one receiver only"
    else:
        lack = None
    if lack:
        raise SettingError(
            "network.band", f'= "shared" does not suit this link, since {lack}. Write "separate".'
        )


def share_band(
    send: Callable[[Upload, float], Delivery],
    uploads: Sequence[Upload],
    link: Traits,
    round_: Round,
    band: str,
) -> list[Delivery]:
    """`send` makes one upload, on a share of the band."""
    if band not in ("separate", "shared", "apart"):
        raise ValueError(f'band must be "separate", "shared" or "apart", not {band!r}.')
    if not uploads:
        return []
    rounds = [upload.round_ for upload in uploads]
    calls = [functools.partial(send, upload, 1.0) for upload in uploads]
    if band != "separate":
        interferes = band == "shared" and len(uploads) > 1
        if interferes:
            require_interference_model(link)
        senders = [upload.devices for upload in uploads] if interferes and link.radio else None
        deliveries = at_once(calls, rounds, senders)
        round_.charge(reuse(deliveries))
        return deliveries
    if not link.plans_devices:
        return in_turns(calls, rounds)
    # Such a link overlaps computing and sending, which a turn would not allow.
    everyone = sum(len(upload.devices) for upload in uploads)
    return [send(upload, len(upload.devices) / everyone) for upload in uploads]
