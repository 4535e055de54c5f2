"""The memory that a link takes beside the updates on the CPU, at the least."""

from airfed.links.arrays import gains_in_a_look, has_array
from airfed.links.cotaf import Cotaf
from airfed.links.digital import Digital
from airfed.links.error_feedback import ErrorFeedback
from airfed.links.finding import most_senders
from airfed.links.non_coherent import NonCoherent
from airfed.links.one_bit import OneBit
from airfed.links.optimal_power import OptimalPower
from airfed.links.radio import RadioLink, slots_in_a_round
from airfed.links.regularised_inversion import RegularisedInversion
from airfed.links.settings import link_settings
from airfed.links.sparsifiers import Dense, RandomMask
from airfed.plugins.plugin import unwrap
from airfed.radio.channels import draws_per_port

_SLOT_BYTES = 4
"""For each device and slot: the power at the chosen port."""
_MISMATCH_BYTES = 8
"""More of the same, where the knowledge is imperfect."""
_GAIN_BYTES = 8
_ARRAY_BYTES = 32
"""For each gain of one look at an array: the fading, and the solver's copies of it."""
_SPARSIFY_BYTES = 8
"""For each device and parameter: what it has kept, and what it owes."""
_SCHEME_BYTES: dict[type, int] = {
    Digital: 4,
    Cotaf: 12,
    OneBit: 8,
    ErrorFeedback: 12,
    OptimalPower: 40,
    RegularisedInversion: 64,
    NonCoherent: 24,
}
"""For each device and parameter: what a scheme works with, beside the ports."""


def link_bytes(link: object, devices: int, parameters: int) -> float:
    kept = 0 if isinstance(link_settings(link).sparsify, Dense) else devices * parameters * _SPARSIFY_BYTES
    link = unwrap(link)
    if not isinstance(link, RadioLink):
        return kept
    devices = most_senders(link, devices)
    slots = slots_in_a_round(link, parameters)
    is_mismatched = link.knowledge < 1 or link.sounding or link.phase_error or link.timing_error
    slot_bytes = _SLOT_BYTES + (_MISMATCH_BYTES if is_mismatched else 0)
    drawing = _GAIN_BYTES * link.channel.ports * draws_per_port(link.channel, link.subcarriers)
    sent = link.sparsify.count(parameters) if isinstance(link.sparsify, RandomMask) else parameters
    working = sent * _SCHEME_BYTES.get(type(link), 0)
    aiming = _ARRAY_BYTES * gains_in_a_look(link, devices) if has_array(link) else 0
    return kept + devices * slots * slot_bytes + max(devices * drawing, devices * working, aiming)
