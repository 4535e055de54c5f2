"""The built-in links."""

from airfed.core.kinds import Kinds
from airfed.links.broadband import Broadband
from airfed.links.cotaf import Cotaf
from airfed.links.digital import Digital
from airfed.links.error_feedback import ErrorFeedback
from airfed.links.ideal import Ideal
from airfed.links.non_coherent import NonCoherent
from airfed.links.one_bit import OneBit
from airfed.links.optimal_power import OptimalPower
from airfed.links.over_the_air import OverTheAir
from airfed.links.regularised_inversion import RegularisedInversion
from airfed.links.settings import LinkSettings
from airfed.links.swarm import SwarmLink
from airfed.links.tight_scaling import TightScaling
from airfed.plugins.building import WithMethod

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
    plugin=WithMethod("aggregate", 3, beside=LinkSettings),
)
AVERAGE_LIMITED = (Broadband, Cotaf, OptimalPower, RegularisedInversion, OneBit, NonCoherent)
"""These keep `max_power` as a mean over a round or over the fading. The others keep it in each symbol."""
