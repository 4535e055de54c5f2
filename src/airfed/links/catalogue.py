"""The built-in links."""

from collections.abc import Set
from typing import get_args

from airfed.core.kinds import Kinds
from airfed.links.base import Purpose
from airfed.links.broadband import Broadband
from airfed.links.cotaf import Cotaf
from airfed.links.digital import Digital
from airfed.links.error_feedback import ErrorFeedback
from airfed.links.ideal import Ideal
from airfed.links.non_coherent import NonCoherent
from airfed.links.one_bit import OneBit
from airfed.links.optimal_power import OptimalPower
from airfed.links.over_the_air import OverTheAir
from airfed.links.radio import RadioLink
from airfed.links.regularised_inversion import RegularisedInversion
from airfed.links.settings import LinkSettings
from airfed.links.swarm import SwarmLink
from airfed.links.tight_scaling import TightScaling
from airfed.plugins.building import WithMethod


def _drew_from_the_steps_streams(link: object, words: Set[str]) -> bool:
    """In release 0.1.0, a scheme that asked for one of these streams got the receiver's own numbers."""
    return isinstance(link, RadioLink) and "streams" in words and bool(words & set(get_args(Purpose)))


LINKS = Kinds(
    "link",
    Ideal,
    OverTheAir,
    TightScaling,
    Broadband,
    Cotaf,
    OptimalPower,
    RegularisedInversion,
    ErrorFeedback,
    OneBit,
    NonCoherent,
    Digital,
    SwarmLink,
    plugin=WithMethod("aggregate", 3, _drew_from_the_steps_streams, beside=LinkSettings),
)
