"""How the server's model reaches the devices. The analog and the digital way follow arXiv 2008.11141.

The server sends from one antenna, over the direct path. Each device listens on the port that its rule picks.
Every device holds the first model from the start, as a shared seed would give it.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol

import numpy as np
from jaxtyping import Float, Int

from airfed.core.component import OR_NONE, Component
from airfed.core.errors import UnknownSetting
from airfed.core.kinds import Kinds
from airfed.core.units import FLOAT_BITS, Power, PowerOrZero
from airfed.kernels.devices import upload
from airfed.links.costs import Cost
from airfed.links.round import Round
from airfed.plugins.building import WithMethod
from airfed.radio.radio import Radio
from airfed.radio.settings import RadioSettings, Subcarriers, Threshold, Usage
from airfed.schemes import quantiser, steps
from airfed.schemes.ports import select_ports
from airfed.schemes.rates import seconds_at_the_worst_rate, uses_of

if TYPE_CHECKING:
    from torch import Tensor

Ids = Int[np.ndarray, " device"]


class Downlink(Protocol):
    def transmit(
        self, values: Float[Tensor, " value"], devices: Ids, link: Any, round_: Round
    ) -> Float[Tensor, "device value"]:
        """Return what these devices have of the values. `round_.devices` also holds those that sit out."""


class ErrorFree(Component):
    """Every device gets the model as it is, at no cost."""

    kind: Literal["error-free"] = "error-free"

    @classmethod
    def _keys_to_offer(cls, unknown: str) -> set[str]:
        raise UnknownSetting(unknown, 'is not a setting of "error-free". Write kind = "analog" or "digital".')

    def transmit(self, values: Tensor, devices: Ids, link: Any, round_: Round) -> Tensor:
        return values.expand(len(devices), -1)


class _Reversed(RadioSettings):
    """The link's radio, with the server as its sender."""

    @property
    def radio(self) -> Radio:
        return Radio(self, Usage(), int)


class _Broadcast(Component):
    kind: str
    max_power: Power
    """The server's transmit power, over the whole band."""
    noise_power: Annotated[PowerOrZero | None, OR_NONE] = None
    """The power of a device's noise on one subcarrier. Without it, that is the server's."""
    subcarriers: Annotated[Subcarriers | None, OR_NONE] = None
    """The subcarriers of its band. Without it, they are the uplink's."""

    def _reversed(self, link: RadioSettings, **changes: Any) -> Any:
        shared = {name: getattr(link, name) for name in RadioSettings.model_fields}
        shared |= {name: RadioSettings.model_fields[name].default for name in ("server", "surface")}
        shared |= {"phase_error": 0.0, "timing_error": 0.0, "peak_limit": None, "max_power": self.max_power}
        own = {"noise_power": self.noise_power, "subcarriers": self.subcarriers, **changes}
        shared |= {name: value for name, value in own.items() if value is not None}
        return _Reversed.model_construct(**shared)

    def send_buffers(self, count: int, values: Tensor, link: RadioSettings, round_: Round) -> None:
        """The model's buffers follow as a digital message without errors, as on the uplink."""
        self._send_packet(FLOAT_BITS * count, values.abs().max(), link, round_.scope("buffers"))

    def _send_packet(self, bits: int, peak: Tensor, link: RadioSettings, round_: Round) -> None:
        down = self._reversed(link)
        seconds = seconds_at_the_worst_rate(down, bits, peak, round_)
        self._charge(link, round_, seconds, **uses_of(down.radio, seconds * down.radio.bandwidth))

    def _charge(self, link: RadioSettings, round_: Round, seconds: float, **uses: Any) -> None:
        listening = np.full(len(round_.devices), link.circuit_power * seconds)
        round_.charge(Cost("downlink", seconds, listening, self.max_power * seconds, **uses))


class AnalogDownlink(_Broadcast):
    """The server sends the scaled model, and each device divides what it hears by its own gain.

    So each starts from a model with noise of its own, and returns its change from that start.
    """

    kind: Literal["analog"] = "analog"
    threshold: Threshold = 0.1
    """Where its gain has a magnitude below this, a device keeps the value that it last had, since the mean of
    its noise would be infinite. The default is our assumption, and holds back 1% of Rayleigh gains.
    """

    def transmit(self, values: Tensor, devices: Ids, link: RadioSettings, round_: Round) -> Tensor:
        down = self._reversed(link, threshold=self.threshold)
        listeners = round_.scope("uplink", devices)
        sent = values.expand(len(devices), -1)
        ports = select_ports(down, sent, listeners)
        slots = down.radio.analog_slots(len(values))

        # The server sends αw, with α² its energy over ‖w‖².
        inverse_scale = values.double().square().sum() / (
            self.max_power * math.ceil(slots / down.subcarriers)
        )
        deviation = (inverse_scale * down.noise_power / 2 / ports.path_gain).sqrt().to(sent)
        streams = round_.transmission.streams.at("noise")
        draws = [streams.generator(device).standard_normal(len(values), np.float32) for device in devices]
        noise = upload(np.stack(draws), values.device).mul_(ports.power.rsqrt())
        heard = sent.addcmul(noise.to(sent), deviation[:, None])
        if ports.mismatch is not None:
            heard += steps.mismatch_errors(ports, ports.mismatch, sent)

        last = round_.state.table("last")
        received = heard.where(ports.keep, last.read(devices, round_.state.setdefault("first", values)))
        last.write(devices, received)

        seconds, channel_uses, pilot_uses = down.radio.airtime(slots, 1)
        self._charge(link, listeners, seconds, channel_uses=channel_uses, pilot_uses=pilot_uses)
        round_.record(error=_relative_error(received, values))
        return received


class DigitalDownlink(_Broadcast):
    """The server sends the quantised difference from the devices' common copy, at the worst device's rate.

    All devices listen, also those that sit out the round, so that their copy stays the common one.
    """

    kind: Literal["digital"] = "digital"
    bits: quantiser.Bits = 8
    """The bits for each value of the difference. 32 sends it as it is. The default is our assumption."""

    def transmit(self, values: Tensor, devices: Ids, link: RadioSettings, round_: Round) -> Tensor:
        copy = round_.state.get("copy", values)
        difference = values - copy
        rounding = [round_.transmission.streams.at("rounding")]
        [rounded] = quantiser.quantised(difference[None], self.bits, rounding)
        received = values if self.bits == FLOAT_BITS else copy + rounded
        round_.state["copy"] = received

        bits = quantiser.packet_bits(self.bits, len(values), len(values))
        self._send_packet(bits, difference.abs().max(), link, round_)
        round_.record(error=_relative_error(received[None], values))
        return received.expand(len(devices), -1)


def _relative_error(received: Tensor, values: Tensor) -> Tensor:
    """Return the devices' mean of ‖received - w‖²/‖w‖²."""
    error = (received - values).norm(dim=1).double().square().mean()
    return error.where(error == 0, error / values.double().square().sum())


DOWNLINKS = Kinds("downlink", ErrorFree, AnalogDownlink, DigitalDownlink, plugin=WithMethod("transmit", 4))
