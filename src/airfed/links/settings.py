"""The settings that a link has with or without a radio."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import model_validator

from airfed.core.component import OR_NONE, Component, Count, off_as
from airfed.core.errors import SettingError
from airfed.core.units import Duration, Energy
from airfed.links.base import Hardware, Traits, declared_traits
from airfed.links.schedulers import SCHEDULERS, Everyone, Scheduler
from airfed.links.sparsifiers import SPARSIFIERS, Dense, Sparsifier
from airfed.plugins import subclasses
from airfed.training.processor import DeviceProcessor


class LinkSettings(Component):
    """Who sends, which parameters, and on what hardware. They take effect around the link's `aggregate`."""

    keeps_rows: ClassVar[bool] = False
    """Whether its deliveries have `rows`."""
    _plans_devices: ClassVar[bool] = False

    scheduling: Annotated[Scheduler, SCHEDULERS, off_as(Everyone)] = Everyone()
    """Which of the devices that have trained in a round get to send."""
    sparsify: Annotated[Sparsifier, SPARSIFIERS, off_as(Dense)] = Dense()
    """Which parameters of an update are sent. A device keeps the others, and adds them to the next update
    that it sends.
    """
    groups: Annotated[Count | None, OR_NONE] = None
    """The devices are split at random into so many groups in each round, which send one after another.
    `training.aggregator` then takes the groups' means. That costs as many times the airtime. One group is
    the link's own mean, whatever the aggregator.
    """
    processor: Annotated[DeviceProcessor | None, OR_NONE] = None
    """The devices' computers. Without it, computing costs neither time nor energy."""
    deadline: Annotated[Duration | None, OR_NONE] = None
    """How long the server waits, from when the devices have the model. One that is still computing then is
    left out of the round. Under `ofdma`, its packet must be through too.
    """
    battery: Annotated[Energy | None, OR_NONE] = None
    """What each device may spend in the whole run. It takes no further part once less is left than its
    costliest round took.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        subclasses.refuse_taken_names(cls)

    @model_validator(mode="after")
    def _check_link(self) -> Self:
        subclasses.refuse_other_types(self)
        traits = self._traits()
        if self.scheduling.needs_radio and not traits.radio:
            raise SettingError(
                "scheduling",
                'needs a radio, which this link lacks. Schedule by = "norm" or "age", or by "round-robin".',
            )
        if traits.has_groups and traits.radio and traits.radio.usage.is_orthogonal:
            raise SettingError(
                "groups", "is for links that deliver a sum. This one has each update. Remove it."
            )
        if self.deadline and not (self._plans_devices or (self.processor and self.processor.can_be_late)):
            raise SettingError(
                "deadline", "has no effect, since computing takes no time. Add link.processor."
            )
        return self

    def _traits(self) -> Traits:
        return declared_traits(self)._replace(
            groups=self.groups,
            keeps_rows=self.keeps_rows and self.groups in (None, 1),
            scheduling=None if isinstance(self.scheduling, Everyone) else self.scheduling,
            sparsify=None if isinstance(self.sparsify, Dense) else self.sparsify,
            hardware=Hardware(self.processor, self.deadline if self.processor else None, self.battery),
            plans_devices=self._plans_devices,
        )
