"""The links that stand around a link, as its keys `deadline`, `scheduling` and `sparsify` ask."""

from __future__ import annotations

from typing import Any

from airfed.links.base import Link, Traits
from airfed.links.computing import Computing, Punctual
from airfed.links.contract import Checked
from airfed.links.error_feedback import Compensated
from airfed.links.scheduled import BeamScheduled, Scheduled
from airfed.links.schedulers import ByBeam
from airfed.links.sparsifiers import Sparsified
from airfed.links.state import State
from airfed.plugins.plugin import with_settings
from airfed.radio.beamforming.settings import Aim


def chain(link: Any, traits: Traits, state: State, computing: Computing | None) -> Link:
    """Return, from the outside in: the deadline, scheduling, error feedback, sparsification, the contract."""
    scheduled = _scheduled(link, traits, state)
    return Punctual(scheduled, computing) if computing and traits.hardware.deadline else scheduled


def _scheduled(link: Any, traits: Traits, state: State) -> Link:
    def sparsified(link: Any) -> Link:
        checked = Checked(link, traits.radio)
        if traits.sparsify is None:
            return checked
        return Compensated(Sparsified(checked, traits.sparsify), state.table("sparsify-residuals"))

    def aimed(aim: Aim) -> Link:
        return sparsified(with_settings(link, server=link.server.aimed(aim)))

    if traits.scheduling is None:
        return sparsified(link)
    if isinstance(traits.scheduling, ByBeam):
        assert traits.radio
        return BeamScheduled(aimed, traits.scheduling, traits.radio)
    return Scheduled(sparsified(link), traits.scheduling, traits.radio)
