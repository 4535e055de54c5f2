"""Keeping the randomness of the shared steps apart from that of a scheme which is built on them."""

import collections
from dataclasses import dataclass, field

from airfed.core.streams import Streams

STEP_STREAMS = ("fading", "noise", "rounding")
"""The addresses below a round's streams from which the built-in steps draw."""

SAME_NOISE = (
    "The link received more than once in a round with the same noise. For a transmission of its own, give "
    'the steps dataclasses.replace(round_, streams=round_.streams.at("second")).'
)


@dataclass(frozen=True)
class SchemeStreams(Streams):
    """A round's streams as the user's scheme gets them. No word of its own leads to a step's numbers."""

    step_draws: collections.Counter[str] = field(default_factory=collections.Counter, compare=False)

    def at(self, *parts: str | int) -> Streams:
        if parts and parts[0] in STEP_STREAMS:
            parts = ("scheme", *parts)
        return super().at(*parts)


def for_step(streams: Streams, purpose: str) -> Streams:
    """Return the streams of a step, from those of its round."""
    if isinstance(streams, SchemeStreams):
        streams.step_draws[purpose] += 1
    return Streams.at(streams, purpose)
