"""Combiners for a server with several antennas, the phases of a reflecting surface, and who should send."""

from airfed.radio.beamforming.answers import Beam, admit, select, solve

__all__ = ["Beam", "admit", "select", "solve"]
