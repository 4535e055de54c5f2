"""A 20-port MNIST round with fading in time and pilots, beside one on `jakes`. They take turns."""

import statistics
from functools import partial

from job import Job, in_turns, main

from airfed.schemes.catalogue import LINKS

JAKES = {"kind": "jakes", "ports": 20}
WAVES = {"kind": "waves", "ports": 20, "doppler": "20 Hz"}
FLAT = {"spectrum": "flat"}
SOUNDING = {"every": 50, "switch_time": "1 us", "pilot_snr": "20 dB"}
LINKS_BY_NAME = {
    "jakes": {"channel": JAKES},
    "flat jakes": {"channel": JAKES | FLAT},
    "flat waves, sounding": {"channel": WAVES | FLAT, "sounding": SOUNDING},
    "flat waves, perfect CSI": {"channel": WAVES | FLAT},
    "flat waves, sounding, sticky": {"channel": WAVES | FLAT, "sounding": SOUNDING, "port_rule": "sticky"},
    "independent waves, sounding": {"channel": WAVES, "sounding": SOUNDING},
    "independent waves, perfect CSI": {"channel": WAVES},
}
TURNS, ROUNDS_IN_A_TURN = 7, 5


def seconds_a_round(steps):
    next(steps)  # Untimed: it loads the kernels and refills the caches.
    return statistics.median(next(steps).seconds for _ in range(ROUNDS_IN_A_TURN))


def report():
    job = Job("mnist")
    contestants = {}
    for name, settings in LINKS_BY_NAME.items():
        # At this power and threshold, every one of them learns.
        link = LINKS.make({"kind": "over-the-air", "max_power": "10 dBm", "threshold": 0.1} | settings)
        contestants[name] = partial(seconds_a_round, job.steps(TURNS * (ROUNDS_IN_A_TURN + 1), link))
    seconds = in_turns(contestants, TURNS)
    print("MNIST round, 20 ports")
    for name, own in seconds.items():
        ratios = own / seconds["jakes"], own / seconds["flat jakes"]
        print("  {}: {:.4f} s, {:.2f} times jakes, {:.2f} times flat jakes".format(name, own, *ratios))


if __name__ == "__main__":
    main(report)
