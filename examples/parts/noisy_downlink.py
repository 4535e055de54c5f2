"""A network: one server whose analog broadcast reaches each device with noise; after arXiv 2008.11141."""

import math

import torch

from airfed import extend


class NoisyDownlink(extend.Component):
    downlink: extend.RadioLink
    """The downlink's radio. Its `max_power` is the server's."""

    def advance(self, parts, model, round_):
        devices = parts.participants(round_)
        sent = parts.broadcast(model, devices, round_)
        # Each device is a receiver, so the fading is not the uplink's.
        received = self._received(sent, round_.scope("downlink", devices, receiver="devices"))
        messages = parts.train(received, devices, round_)
        delivery = parts.upload(messages, devices, round_)
        return parts.step(model, delivery, devices, round_)

    def _received(self, sent, round_):
        """The server sends αw at full power, and a device divides what it hears by αh."""
        radio = self.downlink
        values = sent.shape[1]
        symbols = math.ceil(values / radio.subcarriers)
        ports = extend.select_ports(radio, sent, round_)
        inverse_scale = sent[0].square().sum() / (radio.max_power * symbols)
        variance = inverse_scale * radio.noise_power / 2 / (ports.power * ports.path_gain[:, None])
        noise = [round_.streams.generator(device).standard_normal(values) for device in round_.devices]
        heard = sent + (variance.sqrt() * torch.stack(list(map(torch.as_tensor, noise))).to(variance)).to(
            sent
        )

        # Below the threshold a device keeps its last value. It starts with the first model that is sent.
        first = round_.state.setdefault("first", sent[0])
        last = round_.state.table("last")
        received = heard.where(ports.keep, last.read(round_.devices, default=first))
        last.write(round_.devices, received)

        seconds = symbols / radio.subcarrier_spacing
        energy = radio.max_power * seconds
        round_.charge(extend.Cost("downlink", seconds, shared_energy=energy, channel_uses=values))
        return received
