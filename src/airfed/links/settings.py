"""Scheduling and sparsification: the settings that a link has with or without a radio."""

import inspect
from typing import Annotated, Any, Self

from pydantic import TypeAdapter, model_validator

from airfed.core.component import Component, off_as
from airfed.core.errors import SettingError
from airfed.links.base import Round
from airfed.links.beam_scheduling import ByBeam
from airfed.links.scheduling import SCHEDULERS, Best, Everyone, Scheduler, Within
from airfed.links.sparsifiers import SPARSIFIERS, Dense, Sparsifier
from airfed.plugins.libraries import package_of
from airfed.plugins.plugin import Plugin, unwrap

_NAME_IS_TAKEN = "is a setting of airfed's links, which {} uses for something else. Rename yours."


class LinkSettings(Component):
    """Who sends, and which parameters. It happens before the link gets the updates."""

    scheduling: Annotated[Scheduler | ByBeam, SCHEDULERS, off_as(Everyone)] = Everyone()
    """Which of the devices that have trained in a round get to send."""
    sparsify: Annotated[Sparsifier, SPARSIFIERS, off_as(Dense)] = Dense()
    """Which parameters of an update are sent. A device keeps the others, and adds them to the next update
    that it sends.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        """Pydantic would take a method that has a setting's name for that setting's default."""
        super().__init_subclass__(**options)
        for name in _built_in_base(cls.__mro__[1:]).model_fields:
            if hasattr(inspect.getattr_static(cls, name, None), "__get__"):
                raise TypeError(f"{name} {_NAME_IS_TAKEN.format(cls.__name__)}")

    @model_validator(mode="after")
    def _check_redeclared(self) -> Self:
        """A subclass may change a default. The shared steps would misread a value of another type."""
        cls = type(self)
        built_in = _built_in_base(cls.__mro__)
        own = {
            name
            for base in cls.__mro__
            if base not in built_in.__mro__
            for name in inspect.get_annotations(base)
        }
        for name in sorted(own & built_in.model_fields.keys() - {"kind"}):
            if not _accepts(built_in, name, getattr(self, name)):
                raise SettingError(name, _NAME_IS_TAKEN.format(cls.__name__))
        return self

    @model_validator(mode="after")
    def _check_scheduler(self) -> Self:
        """`RadioLink` overrides it."""
        needs_gains = isinstance(self.scheduling, Best) and self.scheduling.needs_gains
        if needs_gains or isinstance(self.scheduling, Within | ByBeam):
            raise SettingError(
                "scheduling",
                'needs a radio, which this link lacks. Schedule by = "norm" or "age", or by "round-robin".',
            )
        return self


def _built_in_base(classes: tuple[type, ...]) -> type[LinkSettings]:
    return next(
        cls for cls in classes if issubclass(cls, LinkSettings) and package_of(cls.__module__) == "airfed"
    )


def _accepts(cls: type[Component], name: str, value: object) -> bool:
    try:
        validated = TypeAdapter(cls.model_fields[name].rebuild_annotation()).validate_python(value)
    except ValueError:
        return False
    return bool(unwrap(validated) == unwrap(value))


_EVERYTHING = LinkSettings(scheduling=Everyone(), sparsify=Dense())


def link_settings(link: object) -> LinkSettings:
    """Return these settings for any link. A plug-in may have them beside its own, and the swarm has none."""
    if isinstance(link, Plugin):
        link = link.beside or link.target
    return link if isinstance(link, LinkSettings) else _EVERYTHING


def sends_everything(link: object) -> bool:
    settings = link_settings(link)
    return isinstance(settings.scheduling, Everyone) and isinstance(settings.sparsify, Dense)


def require_carried(link: object, round_: Round) -> None:
    """A link that is called from inside another one would silently send everything."""
    if not (sends_everything(link) or (round_.ledger and round_.ledger.is_narrowed)):
        raise ValueError(
            "scheduling and sparsify take effect before the experiment's link is called. Give them as keys "
            "of its own table, and not to a link inside it."
        )
