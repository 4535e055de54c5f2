"""Transmitters outside the network, which a receiver hears as more noise."""

from airfed.core.component import Component
from airfed.core.units import Power
from airfed.radio.positions import Position


class OutsideInterferer(Component):
    """A transmitter outside the network, which always sends on the whole band.

    Each receiver hears it as Gaussian noise of a steady power, by the law and the shadowing of `path_loss`.
    """

    position: Position
    """Its [x, y, z] in metres, or [x, y] on the ground."""
    power: Power
    """Its transmit power, spread evenly over the subcarriers."""
