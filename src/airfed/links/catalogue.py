"""The built-in links."""

from airfed.core.component import Kinds
from airfed.links.broadband import Broadband
from airfed.links.cotaf import Cotaf
from airfed.links.digital import Digital
from airfed.links.error_feedback import ErrorFeedback
from airfed.links.ideal import Ideal
from airfed.links.one_bit import OneBit
from airfed.links.optimal_power import OptimalPower
from airfed.links.over_the_air import OverTheAir
from airfed.links.swarm import SwarmLink
from airfed.links.tight_scaling import TightScaling
from airfed.plugins.plugin import with_method

LINKS = Kinds(
    "link",
    Ideal,
    OverTheAir,
    TightScaling,
    Broadband,
    Cotaf,
    OptimalPower,
    ErrorFeedback,
    OneBit,
    Digital,
    SwarmLink,
    plugin=with_method("aggregate", 3),
)
