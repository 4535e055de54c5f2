"""Plug-ins to which release 0.1.0 gave the random numbers of another part. No byte may change."""

import torch

from airfed import extend


def any_port(candidates):
    return (candidates.chunk.uniforms() * candidates.cost.shape[2]).astype(int)


class Private(extend.RadioLink):
    def aggregate(self, updates, weights, round_):
        masked = updates + 0.01 * torch.from_numpy(round_.streams.generator("noise").normal(size=4))
        sent = extend.superpose(extend.select_ports(self, masked, round_), masked, weights)
        return extend.receive(sent, extend.peak_scaling(sent))
