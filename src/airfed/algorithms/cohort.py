"""The local training of one round, as an algorithm sees it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int

from airfed.kernels.arrays import detached_like
from airfed.kernels.devices import upload
from airfed.links.state import DeviceTable, State

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.models.federation import Federation
    from airfed.models.personal import Tables
    from airfed.models.trainer import Scalar, Trained


PERSONAL = "personal-layers"
"""The branch of the run's state with a table for each personal tensor."""


def personal_tables(state: State) -> Tables:
    return lambda name: state.at(PERSONAL).table(name)


@dataclass
class LocalRound:
    """All local training of one round, with what it yields beside the updates: the loss and the buffers."""

    federation: Federation
    index: int
    scale: float
    """The schedule's factor on the learning rate."""
    state: State
    """The run's whole tree."""
    pending: State = field(default_factory=State)
    buffers_unsent: set[int] = field(default_factory=set)
    """The devices that have trained a model with buffers, and not uploaded since."""
    _trainings: list[tuple[np.ndarray, Scalar]] = field(default_factory=list)
    """The devices of each, and their mean loss."""
    _repeats: dict[int, int] = field(default_factory=dict)
    _buffers: dict[int, dict[str, Tensor]] = field(default_factory=dict)

    def train(
        self,
        devices: np.ndarray,
        starts: Tensor,
        offsets: Tensor | None,
        proximal: float,
        wants_gradients: bool,
    ) -> Trained:
        ids = devices.tolist()
        repeat = max(self._repeats.get(device, 0) for device in ids) if self._repeats else 0
        self._repeats |= dict.fromkeys(ids, repeat + 1)
        trained = self.federation.train(
            starts,
            self.index,
            devices,
            self.scale,
            offsets,
            repeat,
            proximal=proximal,
            wants_gradients=wants_gradients,
            tables=personal_tables(self.state),
        )
        self._trainings.append((devices, trained.loss))
        if trained.buffers:
            self._buffers |= zip(ids, trained.buffers, strict=True)
            self.buffers_unsent.update(ids)
        return trained

    @property
    def trainings(self) -> int:
        """How often a cohort has trained so far."""
        return len(self._trainings)

    def keep_arrived(self, devices: np.ndarray, arrived: np.ndarray) -> None:
        """The buffers of a device whose message was lost do not count."""
        if self._buffers:
            self.buffers_unsent.difference_update(devices.tolist())
            for device in devices[~arrived].tolist():
                self._buffers.pop(device, None)

    def finish(self) -> Scalar | None:
        """Average the buffers, and return the mean loss if any device trained. Both go by the samples."""
        sizes = self.federation.sizes
        if self._buffers:
            self.federation.merge_buffers(list(self._buffers.values()), sizes[list(self._buffers)])
        if len(self._trainings) < 2:
            return self._trainings[0][1] if self._trainings else None
        weighted = [(int(sizes[devices].sum()), loss) for devices, loss in self._trainings]
        return sum(size * loss for size, loss in weighted) / sum(size for size, _ in weighted)


@dataclass(frozen=True)
class Cohort:
    """The devices that train for one receiver in one round. An algorithm's halves get it.

    Example:
        >>> import airfed
        >>> def pulled_to_zero(received, cohort, round_):  # A function stands for the method `train`.
        ...     updates, gradients = cohort.train_with_gradients(received, offset=0.01 * received)
        ...     cohort.pending("gradients").write(cohort.devices, gradients)
        ...     updates += cohort.train(received + updates)
        ...     cohort.table("latest").write(cohort.devices, updates)
        ...     return updates
        >>> changes = {"training.algorithm": pulled_to_zero, "cases": {}, "seed": 0, "rounds": 1}
        >>> airfed.run("quickstart", changes, progress=False).runs[0].trainer
        'fused'
    """

    devices: Int[np.ndarray, " device"]
    """[device], their ids."""
    _members: Int[np.ndarray, " member"] = field(repr=False)
    _local: LocalRound = field(repr=False)

    def train(
        self,
        start: Float[Tensor, "#device param"],
        offset: Float[Tensor, "#device param"] | None = None,
        proximal: float = 0.0,
    ) -> Float[Tensor, "device param"]:
        """Take each device's local steps, and return its change from its start.

        A device that trains again in the same round draws new batches.

        Args:
            start: [device, parameter], each device's model, or [parameter] for all.
            offset: What is added to every gradient, such as SCAFFOLD's correction. It is shaped alike.
            proximal: μ, which adds μ(w - start) to every gradient, beside `training.proximal`.
        """
        return self._train(start, offset, proximal, wants_gradients=False).updates

    def train_with_gradients(
        self, start: Float[Tensor, "#device param"], offset: Float[Tensor, "#device param"] | None = None
    ) -> tuple[Float[Tensor, "device param"], Float[Tensor, "device param"]]:
        """As `train`, but also return each device's mean gradient over its steps, without the offset.

        Under SGD it follows from the change, so it weighs the steps as momentum does and includes the weight
        decay. It is zero there if the learning rate is.

        Args:
            start: As for `train`.
            offset: As for `train`.
        """
        uses_sgd = self._local.federation.training.uses_sgd
        updates, _, _, gradients = self._train(start, offset, 0.0, wants_gradients=not uses_sgd)
        if gradients is not None:
            return updates, gradients
        if not self.learning_rate:
            return updates, updates.new_zeros(updates.shape)
        gradients = updates / (-self.learning_rate * self.effective_steps[:, None])
        return updates, gradients if offset is None else gradients.sub_(self._for_each("offset", offset))

    def table(self, name: str) -> DeviceTable:
        """Return what the devices keep under this name. A device's row follows it to any receiver.

        Args:
            name: The table's, such as "controls".
        """
        return self._local.state.at("devices").table(name)

    def pending(self, name: str) -> DeviceTable:
        """Return a table that lasts for this round only, such as for values that await an acknowledgement.

        Args:
            name: The table's.
        """
        return self._local.pending.table(name)

    @property
    def weights(self) -> Float[Tensor, " device"]:
        """[device], each one's share of the cohort's samples. They sum to one."""
        return self._local.federation.weights(self.devices).to(self._model.dtype)

    @property
    def share(self) -> float:
        """The cohort's share of the samples of all its receiver's devices, which are those of the scope."""
        sizes = self._local.federation.sizes
        return float(sizes[self.devices].sum() / sizes[self._members].sum())

    @property
    def steps(self) -> Float[Tensor, " device"]:
        """[device], the local steps K that each takes."""
        return self._for_steps(lambda count: count)

    @property
    def effective_steps(self) -> Float[Tensor, " device"]:
        """[device], the plain steps that move as far under a constant gradient: FedNova's ‖a‖₁.

        They differ from `steps` only under SGD with `training.momentum` or `training.proximal`.
        """
        training = self._local.federation.training
        pull = self.learning_rate * training.proximal if training.uses_sgd else 0
        return self._for_steps(lambda count: _distance(count, training.momentum, pull))

    @property
    def learning_rate(self) -> float:
        """The step size η of this round, with the schedule."""
        return self._local.scale * float(self._local.federation.training.learning_rate)

    @property
    def _model(self) -> Tensor:
        return self._local.federation.initial_params

    def _for_steps(self, value: Callable[[int], float]) -> Float[Tensor, " device"]:
        federation = self._local.federation
        counts = map(federation.training.count_steps, federation.sizes[self.devices].tolist(), self.devices)
        return upload(np.array(list(map(value, counts))), federation.device).to(self._model.dtype)

    def _train(
        self, start: Tensor, offset: Tensor | None, proximal: float, *, wants_gradients: bool
    ) -> Trained:
        if not proximal >= 0:
            raise ValueError(f"proximal = {proximal!r} must be a number of 0 or more.")
        starts = self._for_each("start", start)
        offsets = None if offset is None else self._for_each("offset", offset)
        return self._local.train(self.devices, starts, offsets, proximal, wants_gradients)

    def _for_each(self, name: str, given: Tensor) -> Float[Tensor, "device param"]:
        model = self._model
        shape = len(self.devices), model.shape[0]
        if given.shape not in (shape, shape[1:]):
            raise ValueError(
                f"The {name} must have the shape {shape} or {shape[1:]}, not {tuple(given.shape)}."
            )
        given = detached_like(given, model)
        return given if given.ndim == 2 else given.expand(shape)


@functools.lru_cache(maxsize=4096)
def _distance(steps: int, momentum: float, pull: float) -> float:
    """Return how far SGD moves under a gradient of one, in units of its learning rate."""
    distance = velocity = 0.0
    for _ in range(steps):
        velocity = momentum * velocity + 1 - pull * distance
        distance += velocity
    return distance
