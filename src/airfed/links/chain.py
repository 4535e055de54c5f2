"""The links that stand around a link, as its own keys and the experiment's ask."""

from __future__ import annotations

from typing import Any

from airfed.links.base import Around, Link, Traits
from airfed.links.computing import Punctual, Senders
from airfed.links.contract import Checked
from airfed.links.error_feedback import Compensated
from airfed.links.groups import Aggregated, InGroups
from airfed.links.scheduled import BeamScheduled, Scheduled
from airfed.links.schedulers import ByBeam
from airfed.links.sparsifiers import Sparsified
from airfed.links.state import State
from airfed.plugins.plugin import with_settings
from airfed.radio.beamforming.settings import Aim


def chain(link: Any, traits: Traits, state: State, senders: Senders) -> Link:
    """Return the link within all that stands around it.

    From the outside in, those are the attack, the deadline, scheduling, error feedback, sparsification, the
    aggregator with its groups, the contract, and privacy. So the clip applies to what is really sent.
    """
    chained = _scheduled(link, traits, state, senders.around)
    if senders.computing and traits.hardware.deadline:
        chained = Punctual(chained, senders.computing)
    return senders.around.attack(chained) if senders.around.attack else chained


def _aggregated(link: Any, traits: Traits, around: Around) -> Link:
    checked = Checked(around.privacy(link) if around.privacy else link, traits.radio, traits.slots_for)
    if traits.groups:
        return InGroups(checked, traits.groups, around.aggregator)
    return Aggregated(checked, around.aggregator) if around.aggregator else checked


def _scheduled(link: Any, traits: Traits, state: State, around: Around) -> Link:
    def sparsified(link: Any) -> Link:
        aggregated = _aggregated(link, traits, around)
        if traits.sparsify is None:
            return aggregated
        return Compensated(Sparsified(aggregated, traits.sparsify), state.table("sparsify-residuals"))

    def aimed(aim: Aim) -> Link:
        return sparsified(with_settings(link, server=link.server.aimed(aim)))

    if traits.scheduling is None:
        return sparsified(link)
    if isinstance(traits.scheduling, ByBeam):
        assert traits.radio
        return BeamScheduled(aimed, traits.scheduling, traits.radio)
    return Scheduled(sparsified(link), traits.scheduling, traits.radio)
