"""Scheduling and sparsification: the settings that a link has with or without a radio."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import model_validator

from airfed.core.component import Component, off_as
from airfed.core.errors import SettingError
from airfed.links.base import Traits, declared_traits
from airfed.links.schedulers import SCHEDULERS, Everyone, Scheduler
from airfed.links.sparsifiers import SPARSIFIERS, Dense, Sparsifier
from airfed.plugins import subclasses


class LinkSettings(Component):
    """Who sends, and which parameters. `Round.send` puts a link for each around the one that has them."""

    keeps_rows: ClassVar[bool] = False
    """Whether its deliveries have `rows`."""

    scheduling: Annotated[Scheduler, SCHEDULERS, off_as(Everyone)] = Everyone()
    """Which of the devices that have trained in a round get to send."""
    sparsify: Annotated[Sparsifier, SPARSIFIERS, off_as(Dense)] = Dense()
    """Which parameters of an update are sent. A device keeps the others, and adds them to the next update
    that it sends.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        subclasses.refuse_taken_names(cls)

    @model_validator(mode="after")
    def _check_link(self) -> Self:
        subclasses.refuse_other_types(self)
        if self.scheduling.needs_radio and not self._traits().radio:
            raise SettingError(
                "scheduling",
                'needs a radio, which this link lacks. Schedule by = "norm" or "age", or by "round-robin".',
            )
        return self

    def _traits(self) -> Traits:
        return declared_traits(self)._replace(
            scheduling=None if isinstance(self.scheduling, Everyone) else self.scheduling,
            sparsify=None if isinstance(self.sparsify, Dense) else self.sparsify,
        )
