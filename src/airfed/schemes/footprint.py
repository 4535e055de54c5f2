"""The memory that a link takes beside the updates on the CPU. `engine/footprint.py` has the rest."""

from airfed.links.base import traits_of
from airfed.links.schedulers import most_senders
from airfed.radio.arrays import gains_in_a_look, has_array
from airfed.radio.channels import draws_per_port
from airfed.radio.radio import Radio
from airfed.schemes.downlinks import AnalogDownlink

_RECEIVER_BYTES = 16
_ANALOG_RECEIVER_BYTES = 100
"""For each parameter: the sum, its noise and its error, most of them in float64."""

# For each device and parameter.
_SLOT_BYTES = 5
"""The power at the chosen port."""
_MISMATCH_BYTES = 20
_CLIPPING_BYTES = 30
_INTERFERENCE_BYTES = 32
_SENDERS_BYTES = 9
"""Where the receiver counts the senders of each slot."""
_SPARSIFY_BYTES = 20
_DOWNLINK_BYTES = 28
_COPY_BYTES = 4

_GAIN_BYTES = 8
_ARRAY_BYTES = 32
"""For each gain of one look at an array: the fading, and the solver's copies of it."""


def kept_rows(link: object) -> int:
    """Return how many vectors it keeps for each device that has taken part."""
    traits = traits_of(link)
    resends = bool(traits.radio and traits.radio.usage.resends_truncated)
    # SCAFFOLD broadcasts two.
    return bool(traits.sparsify) + resends + 2 * isinstance(traits.hardware.downlink, AnalogDownlink)


def link_bytes(
    link: object, devices: int, parameters: int, receivers: int = 1, *, has_attackers: bool = False
) -> float:
    """Return what one transmission takes, or those to several `receivers` on one band."""
    traits = traits_of(link)
    copies = bool(traits.scheduling) + traits.has_groups + 3 * has_attackers
    around = _COPY_BYTES * copies + (_SPARSIFY_BYTES if traits.sparsify else 0)
    if not (radio := traits.radio):
        return parameters * (_RECEIVER_BYTES + devices * around)
    if isinstance(traits.hardware.downlink, AnalogDownlink):
        around += _DOWNLINK_BYTES
    if receivers > 1:
        around += _INTERFERENCE_BYTES
    settings = radio.settings
    senders = most_senders(traits.scheduling, devices)
    receiver = _RECEIVER_BYTES if radio.usage.is_orthogonal else _ANALOG_RECEIVER_BYTES
    drawing = _GAIN_BYTES * settings.channel.ports * draws_per_port(settings.channel, settings.subcarriers)
    aiming = _ARRAY_BYTES * gains_in_a_look(settings, senders) if has_array(settings) else 0
    working = parameters * _working_bytes(radio, has_attackers=has_attackers)
    slots = radio.slots_for(parameters) * _SLOT_BYTES
    return (
        parameters * (receivers * receiver + devices * around)
        + senders * (slots + working + drawing)
        + aiming
    )


def _working_bytes(radio: Radio, *, has_attackers: bool) -> int:
    settings = radio.settings
    is_mismatched = (
        settings.knowledge < 1 or settings.sounding or settings.phase_error or settings.timing_error
    )
    return (
        radio.usage.working_bytes
        + (_MISMATCH_BYTES if is_mismatched or has_array(settings) or settings.interferers else 0)
        + (_CLIPPING_BYTES if settings.peak_limit or has_attackers else 0)
        + (_SENDERS_BYTES if getattr(settings, "senders", "") == "actual" else 0)
    )
