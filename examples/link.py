"""A scheme of your own, from the steps of the built-in ones: `airfed run examples/link.toml`."""

from airfed import extend


class Clipped(extend.RadioLink):
    """Clip the few large values that set β, so that all the others get more power."""

    clip: float = 3.0  # in root mean squares; max_power, channel and the rest are inherited

    def aggregate(self, updates, weights, round_):
        limit = self.clip * updates.square().mean().sqrt()
        clipped = updates.clamp(-limit, limit)  # [device, parameter]
        ports = extend.select_ports(self, clipped, round_)
        sent = extend.superpose(ports, clipped, weights)
        return extend.receive(sent, extend.peak_scaling(sent))
