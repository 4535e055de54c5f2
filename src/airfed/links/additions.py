"""The settings of links that came after release 0.1.0.

A user's subclass may have had one of their names before, for a purpose of its own. It keeps that name,
and the shared steps then take the default. So they read these settings through `additions_of`.
"""

import functools
import inspect
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import model_validator

from airfed.beamforming.settings import Array, Surface
from airfed.core import units
from airfed.core.component import OR_NONE, Component
from airfed.core.errors import SettingError
from airfed.links.base import Round
from airfed.links.beam_scheduling import ByBeam
from airfed.links.scheduling import SCHEDULERS, Best, Everyone, Scheduler, Within
from airfed.links.sparsifiers import SPARSIFIERS, Dense, Sparsifier
from airfed.plugins.plugin import Plugin, unwrap
from airfed.radio.timeline import Sounding


class Narrowing(Component):
    """Who sends, and which parameters. It happens before the link gets the updates."""

    scheduling: Annotated[Scheduler | ByBeam, SCHEDULERS] = Everyone()
    sparsify: Annotated[Sparsifier, SPARSIFIERS] = Dense()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__ == __name__:
            return
        # Pydantic would take a method of such a name for the setting's default.
        annotations = inspect.get_annotations(cls)
        methods = [name for name in own_names(cls) if hasattr(cls, name) and name not in annotations]
        if methods:
            cls.__annotations__ = annotations | dict.fromkeys(methods, ClassVar[Any])

    @model_validator(mode="after")
    def _check_without_radio(self) -> Self:
        if isinstance(self, Additions):
            return self
        scheduling = additions_of(self).scheduling
        if isinstance(scheduling, Within | ByBeam) or (
            isinstance(scheduling, Best) and scheduling.needs_gains
        ):
            raise SettingError(
                "scheduling",
                'needs a radio, which this link lacks. Schedule by = "norm" or "age", or by "round-robin".',
            )
        return self


class Additions(Narrowing):
    """Those of a radio link."""

    round_time: Annotated[units.Duration | None, OR_NONE] = None
    """From the start of one round to that of the next. By default the round's own airtime."""
    sounding: Annotated[Sounding | None, OR_NONE] = None
    """By default the devices know every port at every symbol, free of cost."""
    phase_error: units.AngleSpread = units.typed("0 deg")
    """The deviation σ of the Gaussian phase by which a device's signal arrives turned."""
    phase_coherence: Literal["symbol", "round"] = "symbol"
    """How long one such phase lasts."""
    timing_error: units.Delay = units.typed("0 ns")
    """In each round, a device's signal is late by a uniform share of this."""
    packing: Literal["real", "complex"] = "real"
    """One parameter on a subcarrier, or two."""
    senders: Literal["own", "actual", "expected"] = "own"
    """The server divides as the scheme's source does, by the share that sent a parameter, or by its mean."""
    peak_limit: Annotated[units.Power | None, OR_NONE] = None
    """The amplifier scales a device's symbol down to this power."""
    server: Array = Array()
    """The server's antennas."""
    surface: Surface = Surface()


def additions_of(link: object) -> Additions:
    """Return these settings for any link. What it does not have is at its default."""
    if isinstance(link, Plugin):
        link = link.beside or link.target
    if not isinstance(link, Narrowing):
        return _defaults()
    if isinstance(link, Additions) and not own_names(type(link)):
        return link
    offered = Additions if isinstance(link, Additions) else Narrowing
    names = offered.model_fields.keys() - own_names(type(link))
    return _defaults().model_copy(update={name: getattr(link, name) for name in names})


@functools.cache
def _defaults() -> Additions:
    return Additions()


@functools.cache
def own_names(cls: type) -> frozenset[str]:
    """Return the names of these settings that a subclass uses for something of its own."""
    below = [base for base in cls.__mro__ if base not in Additions.__mro__]
    used = {name for base in below for name in (*vars(base), *inspect.get_annotations(base))}
    return frozenset(used & Additions.model_fields.keys())


def notes_on_names(link: object) -> list[str]:
    """Tell where the user's link takes one of these settings for itself."""
    if not isinstance(link, Plugin):
        return []
    target = unwrap(link)
    if isinstance(target, Narrowing):
        offered = Additions if isinstance(target, Additions) else Narrowing
        names = own_names(type(target)) & offered.model_fields.keys()
    else:
        names = frozenset(link.settings.keys() & Narrowing.model_fields.keys())
    return [
        f'"{link.kind}" takes `{name}` for itself, so airfed\'s own link.{name} stays at its default.'
        for name in sorted(names)
    ]


def is_narrowing(additions: Additions) -> bool:
    return not (isinstance(additions.scheduling, Everyone) and isinstance(additions.sparsify, Dense))


def require_carried(link: object, round_: Round) -> None:
    """A link that is called from inside another one would silently send everything."""
    if is_narrowing(additions_of(link)) and not (round_.ledger and round_.ledger.is_narrowed):
        raise ValueError(
            "scheduling and sparsify take effect before the experiment's link is called. Give them as keys "
            "of its own table, and not to a link inside it."
        )
