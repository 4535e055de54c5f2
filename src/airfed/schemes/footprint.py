"""The memory that a link takes beside the updates on the CPU, at the least."""

from airfed.links.base import traits_of
from airfed.links.schedulers import most_senders
from airfed.links.sparsifiers import RandomMask
from airfed.radio.arrays import gains_in_a_look, has_array
from airfed.radio.channels import draws_per_port
from airfed.schemes.downlinks import AnalogDownlink

_SLOT_BYTES = 4
"""For each device and slot: the power at the chosen port."""
_MISMATCH_BYTES = 8
"""More of the same, where the knowledge is imperfect."""
_GAIN_BYTES = 8
_ARRAY_BYTES = 32
"""For each gain of one look at an array: the fading, and the solver's copies of it."""
_SPARSIFY_BYTES = 8
"""For each device and parameter: what it has kept, and what it owes."""
_DOWNLINK_BYTES = 8
"""Likewise: the model that it has last heard, and the one that it starts from."""


def link_bytes(link: object, devices: int, parameters: int) -> float:
    traits = traits_of(link)
    kept = devices * parameters * _SPARSIFY_BYTES if traits.sparsify else 0
    if not (radio := traits.radio):
        return kept
    if isinstance(traits.hardware.downlink, AnalogDownlink):
        kept += devices * parameters * _DOWNLINK_BYTES
    settings = radio.settings
    devices = most_senders(traits.scheduling, devices)
    is_mismatched = (
        settings.knowledge < 1 or settings.sounding or settings.phase_error or settings.timing_error
    )
    slot_bytes = _SLOT_BYTES + (_MISMATCH_BYTES if is_mismatched else 0)
    drawing = _GAIN_BYTES * settings.channel.ports * draws_per_port(settings.channel, settings.subcarriers)
    sent = traits.sparsify.count(parameters) if isinstance(traits.sparsify, RandomMask) else parameters
    working = sent * radio.usage.working_bytes
    aiming = _ARRAY_BYTES * gains_in_a_look(settings, devices) if has_array(settings) else 0
    ports = devices * radio.slots_for(parameters) * slot_bytes
    return kept + ports + max(devices * drawing, devices * working, aiming)
