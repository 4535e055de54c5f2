"""A link over the radio."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import model_validator

from airfed.core.component import off_as
from airfed.core.errors import UnknownSetting
from airfed.links.base import Plan, Traits
from airfed.links.settings import LinkSettings
from airfed.links.sparsifiers import RandomMask
from airfed.radio.radio import Radio
from airfed.radio.settings import RadioSettings, Usage, for_devices
from airfed.schemes import checks
from airfed.schemes.downlinks import DOWNLINKS, Downlink, ErrorFree
from airfed.training.task import Task

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.schemes.private import WorstCase


class RadioLink(RadioSettings, LinkSettings):
    """A scheme over the radio: OFDM from devices with fluid antennas to one server.

    A scheme of your own is a subclass with a method `aggregate(updates, weights, round_)`, which returns a
    `Delivery`. It inherits the radio's settings, and its own fields become settings too. The arguments of
    every scheme's `aggregate` are those of `Ideal.aggregate`.

    Example:
        >>> from airfed import extend, testing
        >>> class Clipped(extend.RadioLink):
        ...     limit: float = 0.01
        ...
        ...     def aggregate(self, updates, weights, round_):
        ...         clipped = updates.clamp(-self.limit, self.limit)
        ...         ports = extend.select_ports(self, clipped, round_)
        ...         sent = extend.superpose(ports, clipped, weights)
        ...         return extend.receive(sent, extend.peak_scaling(sent))
        >>> link = Clipped(max_power="0 dBm", limit=0.02)
        >>> link.max_power  # In watts.
        0.001
        >>> testing.check_link(link)
    """

    usage: ClassVar[Usage] = Usage()
    """How the scheme uses the radio. By default, its signals add up in phase under a peak limit."""

    kind: str = ""
    """The name by which an experiment chooses the scheme."""
    downlink: Annotated[Downlink, DOWNLINKS, off_as(ErrorFree)] = ErrorFree()
    """How the server's model reaches the devices, over the same channel."""

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        checks.check_settings(self)
        return self

    @classmethod
    def _keys_to_offer(cls, unknown: str) -> set[str]:
        if unknown == "bandwidth":
            raise UnknownSetting(unknown, "is subcarriers × subcarrier_spacing. Set one of those.")
        return super()._keys_to_offer(unknown)

    @property
    def radio(self) -> Radio:
        """The radio that these settings describe. The steps get the channel and the airtime from it."""
        return Radio(self, self.usage, self._slots_in_a_round, self.scheduling.needs_gains)

    def check(self, devices: int) -> None:
        """Refuse settings that do not fit this many devices. A run calls it before it starts.

        Args:
            devices: How many devices the experiment has.

        Example:
            >>> from airfed.extend import OverTheAir
            >>> OverTheAir(max_power="0 dBm", scheduling={"kind": "random", "count": 5}).check(3)
            Traceback (most recent call last):
            airfed.core.errors.SettingError: ...5 is more than the 3 devices.
        """
        checks.check_job(self, devices)

    def plan(self, task: Task) -> Plan:
        """Check the link against a learning job, and return it with the notes for the user. A run calls it.

        Args:
            task: What is known before training, such as each device's samples and the model's size.

        Example:
            >>> from airfed.extend import Digital
            >>> from airfed.training.task import Task
            >>> task = Task(samples=(50, 50), processed=(50, 50), features=10, parameters=11, rounds=5)
            >>> Digital(max_power="0 dBm").plan(task).notes
            ()
        """
        devices = len(task.samples)
        self.check(devices)
        if task.server_receives:
            checks.check_reach(self, devices)
        notes = checks.notes_on_effort(self, devices, self._slots_in_a_round(task.parameters))
        return Plan(for_devices(self, devices), notes=notes)

    def public_scaling(self, worst: WorstCase) -> Tensor:
        """Return 1/γ² under `privacy`, for each symbol or as one number. A scheme without it has no ε.

        airfed then sends by truncated inversion at that scale, or at the lower one of a target. It does not
        call `aggregate`, so a subclass with an `aggregate` of its own does not inherit this method.

        Args:
            worst: The channel, and the most power that any clipped update can take.

        Example:
            >>> import airfed
            >>> from airfed import extend
            >>> class OneScale(extend.TightScaling):
            ...     def public_scaling(self, worst):
            ...         return worst.load.max() / self.max_power
            >>> link = {"kind": OneScale, "max_power": "0 dBm"}
            >>> experiment = {"rounds": 1, "data": "mnist-5k", "model": "linear", "link": link}
            >>> [run] = airfed.run(experiment, {"privacy": {"clip": 0.5, "epsilon": 3}}, progress=False).runs
            >>> round(run.rows[-1]["epsilon"], 4)
            3.0
        """
        raise NotImplementedError

    def _traits(self) -> Traits:
        traits = super()._traits()
        downlink = None if isinstance(self.downlink, ErrorFree) else self.downlink
        hardware = traits.hardware._replace(downlink=downlink)
        return traits._replace(radio=self.radio, hardware=hardware, slots_for=self.slots_for)

    def _slots_in_a_round(self, parameters: int) -> int:
        if isinstance(self.sparsify, RandomMask):
            parameters = self.sparsify.count(parameters)
        return self.slots_for(parameters)

    def slots_for(self, parameters: int) -> int:
        """Return the subcarrier-symbols in which one device sends. A scheme that needs others overrides it.

        Args:
            parameters: How many values the device has to send.

        Example:
            >>> from airfed.extend import OverTheAir
            >>> OverTheAir(max_power="0 dBm", packing="complex").slots_for(100)
            50
        """
        return self.radio.analog_slots(parameters)
