"""What a plug-in builds on: the types that it is given, and the built-in parts that it can reuse."""

from airfed.algorithms.cohort import Cohort
from airfed.algorithms.fedavg import FedAvg, RoundFacts
from airfed.algorithms.feddyn import FedDyn
from airfed.algorithms.fednova import FedNova
from airfed.algorithms.scaffold import Scaffold
from airfed.core.component import Component, InputPath
from airfed.core.streams import Streams
from airfed.core.units import Decibels, Duration, Frequency, Power
from airfed.kernels.arrays import at_ports
from airfed.links.costs import Cost, airtime_cost
from airfed.links.delivery import Delivery
from airfed.links.pooling import pool_metrics
from airfed.links.round import Round
from airfed.links.scheduled import Contenders
from airfed.links.state import DeviceTable, State
from airfed.networks.facts import NetworkFacts
from airfed.networks.parts import Parts
from airfed.networks.uploads import Upload
from airfed.radio.candidates import Budget, Candidates, Choice
from airfed.radio.gains import Chunk, Gains
from airfed.radio.port_rules import Accuracy, FewestTruncated, Hybrid, Robust
from airfed.radio.settings import Usage
from airfed.schemes.attackers import as_reported
from airfed.schemes.base import RadioLink
from airfed.schemes.broadband import Broadband
from airfed.schemes.catalogue import AnyLink
from airfed.schemes.cotaf import Cotaf
from airfed.schemes.digital import Digital
from airfed.schemes.error_feedback import ErrorFeedback
from airfed.schemes.ideal import Ideal
from airfed.schemes.non_coherent import NonCoherent
from airfed.schemes.ofdma import Ofdma
from airfed.schemes.one_bit import OneBit
from airfed.schemes.optimal_power import OptimalPower
from airfed.schemes.over_the_air import OverTheAir
from airfed.schemes.ports import Ports, select_for_slots, select_ports
from airfed.schemes.private import WorstCase
from airfed.schemes.regularised_inversion import RegularisedInversion
from airfed.schemes.steps import (
    Superposition,
    average_scaling,
    peak_scaling,
    receive,
    senders,
    superpose,
    tight_scaling,
)
from airfed.schemes.swarm import SwarmLink
from airfed.schemes.tight_scaling import TightScaling

__all__ = [
    "Accuracy",
    "AnyLink",
    "Broadband",
    "Budget",
    "Candidates",
    "Choice",
    "Chunk",
    "Cohort",
    "Component",
    "Contenders",
    "Cost",
    "Cotaf",
    "Decibels",
    "Delivery",
    "DeviceTable",
    "Digital",
    "Duration",
    "ErrorFeedback",
    "FedAvg",
    "FedDyn",
    "FedNova",
    "FewestTruncated",
    "Frequency",
    "Gains",
    "Hybrid",
    "Ideal",
    "InputPath",
    "NetworkFacts",
    "NonCoherent",
    "Ofdma",
    "OneBit",
    "OptimalPower",
    "OverTheAir",
    "Parts",
    "Ports",
    "Power",
    "RadioLink",
    "RegularisedInversion",
    "Robust",
    "Round",
    "RoundFacts",
    "Scaffold",
    "State",
    "Streams",
    "Superposition",
    "SwarmLink",
    "TightScaling",
    "Upload",
    "Usage",
    "WorstCase",
    "airtime_cost",
    "as_reported",
    "at_ports",
    "average_scaling",
    "peak_scaling",
    "pool_metrics",
    "receive",
    "select_for_slots",
    "select_ports",
    "senders",
    "superpose",
    "tight_scaling",
]
