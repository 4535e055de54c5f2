"""What the devices of one receiver add to the signals of the others on a shared band (arXiv 2206.02398).

A device sends x = γ ρ Δ/ĥ for its own receiver. Another hears h' x, where h' is the gain toward it from the
same port. So interference consists of true updates, and not of Gaussian noise.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from jaxtyping import Complex, Float

from airfed.kernels.devices import upload
from airfed.links.band import band_of
from airfed.radio.radio import Amplified
from airfed.schemes.ports import Ports, for_each_slot

if TYPE_CHECKING:
    from torch import Tensor


def exchange_interference(
    ports: Ports,
    values: Float[Tensor, "device slot"],
    weights: Float[Tensor, " device"],
    scaling: Float[Tensor, " symbol"],
    amplified: Amplified,
) -> Float[Tensor, " slot"] | None:
    """Let the other receivers hear these devices. Return what this one hears of theirs, divided by its γ."""
    import torch

    band, own = band_of(ports.round_)
    crosstalk = ports._crosstalk
    if band is None or crosstalk is None:
        return None
    radio = ports.link.radio
    size = values.shape[1]
    sent = values * ports.keep * weights.to(values)[:, None]
    if amplified.passed is not None:
        sent = sent * for_each_slot(ports, amplified.passed.T.sqrt().to(sent))
    symbols = _packed(sent, radio.packing)
    gamma = for_each_slot(ports, torch.where(scaling > 0, scaling.rsqrt(), 0))
    for receiver, finder in zip(band.others(own), crosstalk.finder.neighbours, strict=True):
        ratios = upload(crosstalk.ratios(finder, ports.round_.threads), values.device)
        band.leak(receiver, gamma * _unpacked((ratios * symbols).sum(0), radio.packing)[:size])

    heard = torch.zeros_like(gamma)
    for signal in band.hear(own):
        heard[: len(signal)] += signal[:size]
    return heard * for_each_slot(ports, scaling.sqrt())


def most_interference(ports: Ports) -> float:
    """Return the mean power [W] on a subcarrier, if all who take part elsewhere sent at their limit."""
    band, own = band_of(ports.round_)
    if band is None:
        return 0.0
    link, seed = ports.link, ports.round_.streams.seed
    gains = sum(link.radio.direct_gains(band.senders[other], seed).sum() for other in band.others(own))
    return float(gains) * link.max_power / link.subcarriers


def _packed(values: Float[Tensor, "device value"], packing: int) -> Tensor:
    import torch

    if packing == 1:
        return values
    return torch.view_as_complex(
        torch.nn.functional.pad(values, (0, values.shape[1] % 2)).unflatten(1, (-1, 2))
    )


def _unpacked(signal: Complex[Tensor, " slot"], packing: int) -> Float[Tensor, " value"]:
    import torch

    return signal.real if packing == 1 else torch.view_as_real(signal).flatten()
