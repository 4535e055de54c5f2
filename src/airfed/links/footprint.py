"""The memory that a link takes beside the updates, as measured on the CPU."""

import math

from airfed.links.broadband import Broadband
from airfed.links.cotaf import Cotaf
from airfed.links.digital import Digital
from airfed.links.error_feedback import ErrorFeedback
from airfed.links.one_bit import OneBit
from airfed.links.optimal_power import OptimalPower
from airfed.links.radio import RadioLink
from airfed.radio.channels import draws_per_port

_SLOT_BYTES = 4
"""For each device and slot: the power at the chosen port."""
_MISMATCH_BYTES = 8
"""More of the same, where the knowledge is imperfect."""
_GAIN_BYTES = 8
_SCHEME_BYTES: dict[type, int] = {
    Digital: 4,
    Broadband: 12,
    Cotaf: 12,
    OneBit: 16,
    ErrorFeedback: 12,
    OptimalPower: 48,
}
"""For each device and parameter: what a scheme works with, beside the ports."""


def link_bytes(link: object, devices: int, parameters: int) -> float:
    if not isinstance(link, RadioLink):
        return 0
    slots = math.ceil(link.airtime * parameters) if isinstance(link, Digital) else parameters
    slot_bytes = _SLOT_BYTES + (_MISMATCH_BYTES if link.knowledge < 1 else 0)
    drawing = _GAIN_BYTES * link.channel.ports * draws_per_port(link.channel, link.subcarriers)
    working = parameters * _SCHEME_BYTES.get(type(link), 0)
    return devices * (slots * slot_bytes + max(drawing, working))
