"""Making a link ready for a job whose data sizes the server learns only from the clients' replies."""

import numbers
import statistics
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from airfed.core.errors import AirfedWarning, InputError
from airfed.links.base import Link, plan_for
from airfed.plugins.plugin import unwrap
from airfed.schemes.swarm import SwarmLink
from airfed.training.task import Task

_GIVE_SAMPLES = "Pass samples=[...] to OverLink, with each client's number of training samples."


def checked_samples(samples: Sequence[int]) -> tuple[int, ...]:
    counts = list(samples) if isinstance(samples, Iterable) else []
    if not counts or not all(isinstance(count, numbers.Integral) and count > 0 for count in counts):
        raise InputError(
            f"samples = {samples!r} must list a positive whole number for each client, such as [600, 400]."
        )
    return tuple(map(int, counts))


class Planning:
    """The link of one run. A swarm is designed anew whenever one more follower has told its data size."""

    def __init__(self, link: Any, samples: tuple[int, ...] | None, *, rounds: int, seed: int) -> None:
        self.ready: Link | None = None
        self._link = link
        self._is_swarm = isinstance(unwrap(link), SwarmLink)
        self._given = samples
        self._rounds = rounds
        self._seed = seed
        self._told: dict[int, float] = {}

    def link_for(self, sizes: Mapping[int, float], *, nodes: int, parameters: int, is_dense: bool) -> Link:
        """Return the link for a round in which these devices replied with these sizes."""
        devices = max(nodes, max(sizes) + 1)
        if self._given and devices > len(self._given):
            raise InputError(
                f"samples lists {len(self._given)} clients, but the nodes and their partition-ids call for "
                f"{devices}. Give one number for each partition-id, counted from 0."
            )
        has_news = not self._given and not sizes.keys() <= self._told.keys()
        self._told = {**sizes, **self._told}
        if self.ready is None or (self._is_swarm and has_news):
            self.ready = self._plan(self._given or self._samples_as_told(devices), parameters, is_dense)
        return self.ready

    def _samples_as_told(self, devices: int) -> tuple[int, ...]:
        if self._is_swarm and not all(size.is_integer() for size in self._told.values()):
            raise InputError(
                f"A swarm's design needs data sizes, but the weights are not whole numbers. {_GIVE_SAMPLES}"
            )
        if self._is_swarm and len(self._told) < devices:
            warnings.warn(
                "A swarm's design needs each follower's data size. Until all have replied, it takes the mean "
                f"of the others for a missing one, and changes as they come in. {_GIVE_SAMPLES}",
                AirfedWarning,
                stacklevel=1,
            )
        mean = round(statistics.fmean(self._told.values()))
        return tuple(int(self._told.get(device, mean)) for device in range(devices))

    def _plan(self, samples: tuple[int, ...], parameters: int, is_dense: bool) -> Link:
        if self._is_swarm:
            _check_followers(unwrap(self._link), len(samples))
            _check_processor(unwrap(self._link))
        task = Task(
            samples=samples,
            processed=samples,
            features=1,
            parameters=parameters,
            rounds=self._rounds,
            seed=self._seed,
            count_operations=None if is_dense else _refuse_to_count,
        )
        plan = plan_for(self._link, task)
        if plan.refusal:
            raise InputError(plan.refusal)
        for note in plan.notes:
            warnings.warn(note, AirfedWarning, stacklevel=1)
        return plan.link


def _refuse_to_count() -> float:
    raise InputError(
        "The server cannot tell how much a client's convolutions compute, since it sees no inputs. "
        "Give the swarm processor.cycles_per_sample."
    )


def _check_processor(swarm: SwarmLink) -> None:
    if swarm.processor.cycles_per_bit and not swarm.processor.sample_size:
        raise InputError(
            "processor.cycles_per_bit needs the size of a sample, and the server sees no inputs. "
            "Give the swarm processor.sample_size too."
        )


def _check_followers(swarm: SwarmLink, clients: int) -> None:
    followers = swarm.formation.count if swarm.formation else len(swarm.followers)
    if followers and followers != clients:
        raise InputError(
            f"The swarm has {followers} followers, but the app has {clients} clients. Give each follower one "
            f"node, with partition-ids from 0, and the strategy min_available_nodes={followers}."
        )
