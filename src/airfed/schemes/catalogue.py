"""The built-in links."""

from typing import Annotated, Any

from pydantic import AfterValidator

from airfed.core.kinds import Kinds
from airfed.links.base import UserLink
from airfed.links.settings import LinkSettings
from airfed.plugins.building import WithMethod
from airfed.schemes.broadband import Broadband
from airfed.schemes.cotaf import Cotaf
from airfed.schemes.digital import Digital
from airfed.schemes.error_feedback import ErrorFeedback
from airfed.schemes.ideal import Ideal
from airfed.schemes.non_coherent import NonCoherent
from airfed.schemes.ofdma import Ofdma
from airfed.schemes.one_bit import OneBit
from airfed.schemes.optimal_power import OptimalPower
from airfed.schemes.over_the_air import OverTheAir
from airfed.schemes.regularised_inversion import RegularisedInversion
from airfed.schemes.swarm import SwarmLink
from airfed.schemes.tight_scaling import TightScaling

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
    Ofdma,
    SwarmLink,
    plugin=WithMethod("aggregate", 3, UserLink, beside=LinkSettings),
)


def _can_stand_within(link: Any) -> Any:
    if not hasattr(link, "aggregate"):
        raise ValueError("needs a design first, so it can only be the experiment's own link.")
    return link


FURTHER_LINK = AfterValidator(_can_stand_within)
AnyLink = Annotated[Any, LINKS, FURTHER_LINK]
"""The type of a setting that holds a link, such as a backhaul. It takes what `link` takes, but the swarm.

Pass its value to `Round.send`.
"""
