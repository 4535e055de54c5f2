"""What a plug-in builds on: the types that it meets, and the built-in parts that it can reuse."""

from airfed.core.component import Component, InputPath
from airfed.core.streams import Streams
from airfed.core.units import Decibels, Duration, Frequency, Power
from airfed.kernels.arrays import at_ports
from airfed.links.base import Delivery, Round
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
from airfed.links.scheduling import Contenders
from airfed.links.steps import (
    Ports,
    Superposition,
    average_scaling,
    peak_scaling,
    receive,
    select_ports,
    senders,
    superpose,
    tight_scaling,
)
from airfed.links.swarm import SwarmLink
from airfed.links.tight_scaling import TightScaling
from airfed.radio.gains import Chunk, Gains
from airfed.radio.port_rules import Accuracy, Budget, Candidates, Choice, FewestTruncated, Hybrid, Robust

__all__ = [
    "Accuracy",
    "Broadband",
    "Budget",
    "Candidates",
    "Choice",
    "Chunk",
    "Component",
    "Contenders",
    "Cotaf",
    "Decibels",
    "Delivery",
    "Digital",
    "Duration",
    "ErrorFeedback",
    "FewestTruncated",
    "Frequency",
    "Gains",
    "Hybrid",
    "Ideal",
    "InputPath",
    "NonCoherent",
    "OneBit",
    "OptimalPower",
    "OverTheAir",
    "Ports",
    "Power",
    "RadioLink",
    "RegularisedInversion",
    "Robust",
    "Round",
    "Streams",
    "Superposition",
    "SwarmLink",
    "TightScaling",
    "at_ports",
    "average_scaling",
    "peak_scaling",
    "receive",
    "select_ports",
    "senders",
    "superpose",
    "tight_scaling",
]
