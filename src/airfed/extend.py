"""What a plug-in builds on: the types that it meets, and the built-in parts that it can reuse."""

from airfed.core.component import Component, InputPath
from airfed.core.units import Decibels, Duration, Frequency, Power
from airfed.links.base import Delivery, Round
from airfed.links.radio import RadioLink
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
from airfed.radio.gains import Chunk, Gains
from airfed.radio.port_rules import Accuracy, Candidates, Choice, Hybrid, Robust, at_ports

__all__ = [
    "Accuracy",
    "Candidates",
    "Choice",
    "Chunk",
    "Component",
    "Decibels",
    "Delivery",
    "Duration",
    "Frequency",
    "Gains",
    "Hybrid",
    "InputPath",
    "Ports",
    "Power",
    "RadioLink",
    "Robust",
    "Round",
    "Superposition",
    "at_ports",
    "average_scaling",
    "peak_scaling",
    "receive",
    "select_ports",
    "senders",
    "superpose",
    "tight_scaling",
]
