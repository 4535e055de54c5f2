"""A port rule of your own: `airfed run examples/port_rule.toml`."""

import numpy as np


def best_worst(candidates, quantile=0.0):
    """Take the port whose weakest subcarriers are strongest."""
    power = candidates.gains.power  # [symbol, device, port, subcarrier]
    rank = int(quantile * (power.shape[3] - 1))
    return np.partition(power, rank, axis=3)[..., rank].argmax(axis=2)  # [symbol, device]
