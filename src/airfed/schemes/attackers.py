"""What a radio allows an attacker: it cannot set the common scale, and it keeps the power limit."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from airfed.kernels.devices import upload
from airfed.links.attacks import attackers_in, exaggeration
from airfed.links.round import Round
from airfed.radio.radio import Amplified, Radio

if TYPE_CHECKING:
    from torch import Tensor


def as_reported(values: Float[Tensor, "device value"], round_: Round) -> Float[Tensor, "device value"]:
    """Return the values by which a common scale may go. One false report would drown all others in noise.

    So an attacker passes for the first honest device. Where none sends, it reports its values at the size of
    its true update. `select_ports` and `superpose` use this for `peak` and `load`, so a scheme needs it only
    for a scale that it takes from the updates themselves.

    Args:
        values: [device, value], with a row for each of `round_.devices`.
        round_: The one that `aggregate` was given.

    Example:
        >>> import airfed
        >>> from airfed import extend
        >>> def watched(updates, weights, round_):
        ...     round_.record(excess=updates.norm() / extend.as_reported(updates, round_).norm())
        ...     return weights @ updates
        >>> attack = {"kind": "sign-flip", "devices": [3], "scale": 1000}
        >>> experiment = {"rounds": 1, "data": "mnist-5k", "model": "linear", "link": watched}
        >>> airfed.run(experiment, {"attack": attack}, progress=False).runs[0].rows[0]["excess"] > 100
        True
    """
    attacks = attackers_in(round_)
    if attacks is None:
        return values
    if attacks.all():
        return (values / exaggeration(round_)[:, None]).to(values)
    rows = np.where(attacks, attacks.argmin(), np.arange(len(attacks)))
    return values.index_select(0, upload(rows, values.device))


def amplify(
    radio: Radio,
    round_: Round,
    load: Float[Tensor, "symbol device"],
    scaling: Float[Tensor, " symbol"],
    symbols: int,
) -> Amplified:
    """As `Radio.amplify`, after each attacker has scaled down what would pass the scheme's kind of limit.

    An average limit is the energy of so many `symbols`.
    """
    attacks = attackers_in(round_)
    if attacks is None:
        return radio.amplify(load, scaling)
    wanted = (load / scaling[:, None]).where(load > 0, 0)
    if radio.usage.limit == "average":
        wanted = (wanted.sum(0) / symbols).expand_as(load)
    allowed = (radio.settings.max_power / wanted).clamp_max(1).where(upload(attacks, load.device), 1)
    power, passed = radio.amplify(load * allowed, scaling)
    return Amplified(power, allowed if passed is None else allowed * passed)
