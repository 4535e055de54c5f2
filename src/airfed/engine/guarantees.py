"""The nine conditions under which a run has an ε. A wrong ε is worse than none, so all else is refused."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from airfed.core.errors import SettingError
from airfed.core.streams import Streams
from airfed.data.sources import Source
from airfed.experiments.experiment import Experiment
from airfed.links.base import traits_of
from airfed.links.privacy import Guarantee, Privacy
from airfed.links.schedulers import Best, RoundRobin, UserScheduler
from airfed.links.sparsifiers import RandomMask
from airfed.networks.buffered import Buffered
from airfed.networks.catalogue import Network
from airfed.networks.facts import NetworkFacts
from airfed.networks.gossip import Gossip
from airfed.networks.star import Star
from airfed.networks.tiers import Tiers
from airfed.plugins.plugin import unwrap
from airfed.radio.beamforming.combiners import Blind
from airfed.schemes.one_bit import OneBit
from airfed.schemes.private import has_public_scale
from airfed.theory.gaussian_mechanism import mu_for

CONDITIONS = {
    1: "the clip applies to what is really sent",
    2: "the scale depends on no update",
    3: "who sends, and what, does not depend on the data",
    4: "the weights and the divisor are public",
    5: "nothing else leaves a device",
    6: "only thermal noise counts, and the noise of trusted devices",
    7: "what all antennas hear counts",
    8: "the amplitude that truly arrives counts",
}
"""No setting can break the ninth, which is that every round in which a device sent counts."""
_TARGET_MARGIN = 1e-9
"""A target's μ is lowered by this share, so that the sum over the rounds cannot pass it."""
_OR_OWN_NOISE = "or let the devices add privacy.noise, which then counts alone."

Breach = tuple[int, str, str]
"""The condition, a cause that goes on from "since", and what to write."""


def plan_guarantee(experiment: Experiment, facts: NetworkFacts, network: Network) -> Guarantee | None:
    """`network` and the algorithm in `facts` are as planned."""
    privacy, link = experiment.privacy, facts.link
    if privacy is None:
        return None
    counts_receiver = has_public_scale(link) and bool(link.noise_power or not privacy.noise)
    breaches = itertools.chain(
        _of_preparation(experiment),
        _of_learning(facts),
        _of_network(network, counts_receiver),
        _of_senders(link),
        _of_receiver_noise(privacy, facts) if counts_receiver else _of_local_noise(privacy, link),
    )
    if breach := next(breaches, None):
        number, cause, advice = breach
        raise SettingError(
            "privacy",
            f"has no ε here, since {cause}. That breaks condition {number}: {CONDITIONS[number]}. {advice}",
        )
    mu_limit = None
    if privacy.epsilon:
        whole = (1 - _TARGET_MARGIN) * mu_for(privacy.epsilon, privacy.delta)
        mu_limit = whole / math.sqrt(_most_transmissions(facts, network))
    if counts_receiver:
        return Guarantee(privacy, facts.devices, float(link.noise_power), mu_limit)
    if mu_limit and privacy.noise:
        raise SettingError(
            "privacy.noise", "follows from privacy.epsilon on this link. Remove one of the two."
        )
    noise = privacy.sensitivity / mu_limit if mu_limit else privacy.noise
    return Guarantee(privacy.model_copy(update={"noise": noise}), facts.devices, None, mu_limit)


def _most_transmissions(facts: NetworkFacts, network: Network) -> int:
    """Return how often one device can send. Who takes part is drawn by the seed, and so known ahead."""
    if isinstance(network, Buffered):
        return facts.rounds * (1 if network.waits else network.size)
    if facts.training.count_participants(facts.devices) == facts.devices:
        link = traits_of(facts.link)
        if (
            isinstance(link.scheduling, RoundRobin)
            and isinstance(network, Star)
            and not link.hardware.deadline
        ):
            return math.ceil(facts.rounds * link.scheduling.count / facts.devices)
        return facts.rounds
    counts = np.zeros(facts.devices, int)
    for index in range(facts.rounds):
        counts[facts.training.participants(facts.devices, Streams(facts.seed), index)] += 1
    return int(counts.max())


def _of_preparation(experiment: Experiment) -> Iterator[Breach]:
    """Through these, one device's data would change every other's update.

    The moments of a built-in data set are published constants.
    """
    data = unwrap(experiment.data)
    if isinstance(data, Source) and data.standardise:
        cause = "data.standardise pools the moments of all devices' data"
        yield 5, cause, "Scale the inputs by public constants yourself, and write data.standardise = false."
    if experiment.training.learning_rate == "1/smoothness":
        yield 5, "the learning rate follows from all devices' data", "Give training.learning_rate a number."


def _of_learning(facts: NetworkFacts) -> Iterator[Breach]:
    if facts.buffer_values:
        cause = "the model's buffers, such as BatchNorm's statistics, are sent as they are"
        yield 5, cause, 'Use GroupNorm (a ResNet\'s norm = "group"), or list them in training.personal.'
    algorithm = unwrap(facts.training.algorithm)
    if "supports_privacy" not in vars(type(algorithm)):
        cause = "airfed cannot tell what your algorithm takes from the devices beside the delivery"
        yield 5, cause, "If it takes nothing, make it a class that declares supports_privacy = True."
    elif not algorithm.supports_privacy:
        cause = "the algorithm scales its messages by a factor that follows from all devices' updates"
        yield 4, cause, 'Use "fedavg", or "scaffold" with SGD and equal steps.'
    if facts.attack and facts.attack.sees_others:
        yield (
            5,
            "the attackers may pass on the honest updates",
            'Use "sign-flip", "gaussian" or "label-flip", or declare sees_others = False in yours.',
        )


def _of_network(network: Network, counts_receiver: bool) -> Iterator[Breach]:
    if isinstance(network, Gossip):
        yield 5, "every neighbour hears a device, and any other may overhear it", 'Use network = "star".'
    elif not isinstance(network, Star | Buffered | Tiers):
        yield 5, "a network of your own may pass the messages on by any way", 'Use network = "star".'
    elif isinstance(network, Tiers) and network.band == "shared" and counts_receiver:
        yield 5, "the other edges hear a device too", 'Write network.band = "separate".'


def _of_senders(link: Any) -> Iterator[Breach]:
    traits = traits_of(link)
    scheduler = traits.scheduling
    if isinstance(scheduler, UserScheduler) or (
        isinstance(scheduler, Best) and scheduler.by in ("norm", "product")
    ):
        yield (
            3,
            "link.scheduling can go by the updates' norms",
            'Schedule by "channel" or "age", or at random.',
        )
    if traits.sparsify and not isinstance(traits.sparsify, RandomMask):
        yield 3, "link.sparsify can choose its mask by the updates", 'Use the sparsifier "random".'
    if traits.hardware.battery:
        yield 3, "a battery empties by the size of the updates", "Remove link.battery."


def _of_receiver_noise(privacy: Privacy, facts: NetworkFacts) -> Iterator[Breach]:
    link = facts.link
    if not link.noise_power:
        yield 6, "the receiver has no noise", f"Raise link.noise_power, {_OR_OWN_NOISE}"
    if privacy.noise and link.peak_limit:
        cause = "link.peak_limit would scale a device's noise by the size of its update"
        yield 2, cause, "Remove it, or privacy.noise."
    if not privacy.trusted:
        return
    advice = "Remove privacy.trusted."
    if facts.attack:
        yield 6, "attackers add no noise", advice
    if link.server.antennas > 1 or isinstance(link.server.combiner, Blind):
        yield 7, "an array can tell the other devices' noise from a device's signal", advice
    if link.knowledge < 1 or link.sounding or link.phase_error or link.timing_error:
        yield (
            8,
            "the other devices' noise arrives at another phase, and can be separated from the signal",
            advice,
        )


def _of_local_noise(privacy: Privacy, link: Any) -> Iterator[Breach]:
    traits = traits_of(link)
    # Unlike the trait, this holds with groups too.
    has_single_updates = getattr(link, "keeps_rows", False)
    if privacy.trusted:
        yield 6, "on this link only a device's own noise counts", "Remove privacy.trusted."
    if privacy.noise or (privacy.epsilon and has_single_updates):
        return
    schemes = f'Use "tight-scaling", "over-the-air", "broadband" or "cotaf", {_OR_OWN_NOISE}'
    if has_single_updates:
        cause = "this link delivers each update without the receiver's noise"
        yield 6, cause, "Let the devices add privacy.noise, or give privacy.epsilon."
    elif traits.is_opaque:
        cause = "airfed cannot tell how your link scales the updates"
        yield 2, cause, f"Give your RadioLink a method public_scaling, {_OR_OWN_NOISE}"
    elif traits.radio and traits.radio.usage.resends_truncated:
        yield 1, "this scheme adds what it truncated before to the clipped update", schemes
    elif isinstance(link, OneBit):
        yield 1, "this scheme sends signs, whose norm no clip bounds", schemes
    else:
        yield 2, "this scheme sets its powers by the updates", schemes
