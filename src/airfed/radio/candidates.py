"""What a port rule chooses from, and what it returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from airfed.kernels.arrays import namespace
from airfed.radio.gains import Chunk, Gains

if TYPE_CHECKING:
    from torch import Tensor


def power_floor(threshold: float) -> np.float32:
    """Return τ² in the precision of the gains, so that a rule and the link truncate the same subcarriers."""
    return np.float32(threshold**2)


@dataclass(frozen=True)
class Budget:
    """What turns channel gains into noise at the server. A port rule finds it in `candidates.budget`.

    Example:
        >>> import numpy as np
        >>> from airfed.extend import Budget
        >>> budget = Budget(threshold=0.1, max_power=1.0, noise_power=0.01, peak=1.0)
        >>> budget.relative_noise(np.array([[50.0, 200.0]])).tolist()  # The costlier device decides.
        [1.0]
    """

    threshold: float
    """The smallest magnitude τ of a gain that a device inverts."""
    max_power: float
    """The limit P on one device's symbol, in watts. With complex packing it is half of that."""
    noise_power: float
    """The noise N0 on one subcarrier, in watts."""
    peak: float | Tensor
    """β, the largest magnitude among the round's updates. The user's own rule gets a float."""

    @property
    def floor(self) -> np.float32:
        """τ², in the precision of the gains."""
        return power_floor(self.threshold)

    def relative_noise(self, cost: Float[np.ndarray, "symbol device"]) -> Float[np.ndarray, " symbol"]:
        """Return N0/(2γ²β²) = max_m S_m N0/(2P), for the largest γ of FAir-FL's eq. (14).

        Args:
            cost: [symbol, device], the cost S of inverting each device's chosen port.
        """
        xp = namespace(cost)
        return xp.asarray(xp.amax(cost, 1), dtype=xp.float64) * (self.noise_power / (2 * self.max_power))


@dataclass(frozen=True)
class Candidates:
    """What a port rule chooses from: every port of every device, for a chunk of symbols.

    Where one choice lasts longer than a symbol, the first axis counts the choices: the soundings, or the one
    choice of a round whose channel stays. A run makes the candidates, and a rule must not change them.

    Example:
        >>> import numpy as np
        >>> from airfed.extend import Accuracy, Budget, Candidates, Chunk, Gains, Robust, Streams
        >>> gains = Gains.of(np.array([[[[0.5, 0.5], [1.0, 0.01]]]]))  # Two ports, with two subcarriers each.
        >>> chunk = Chunk(Streams(0).key(), symbols=range(1), devices=np.arange(1), subcarriers=2)
        >>> budget = Budget(threshold=0.1, max_power=1e-3, noise_power=1e-8, peak=1.0)
        >>> candidates = Candidates.score(gains, budget, chunk, path_gains=None)
        >>> candidates.cost.tolist(), candidates.kept.tolist()
        ([[[8.0, 1.0]]], [[[2, 1]]])
        >>> Robust().choose(candidates).ports.item(), Accuracy().choose(candidates).ports.item()
        (1, 0)
    """

    gains: Gains
    """[symbol, device, port, subcarrier], the gains as the devices know them, before path loss."""
    cost: Float[np.ndarray, "symbol device port"]
    """[symbol, device, port], the cost S of inversion: the sum of 1/|h|² over the subcarriers that reach the
    threshold, divided by the device's path gain.
    """
    kept: Int[np.ndarray, "symbol device port"]
    """[symbol, device, port], how many subcarriers reach the threshold."""
    budget: Budget
    """The link's `threshold`, its `max_power` and `noise_power` in watts, and the `peak`: the largest
    magnitude among the round's updates.
    """
    chunk: Chunk
    """The symbols and the devices' ids. `chunk.uniforms()` is the rule's own randomness."""
    memory: Shaped[np.ndarray, "device ..."] | None = None
    """[device, ...], for a rule with a `first_memory`: what its choice before this one returned."""
    _crosstalk: Callable[[range], np.ndarray] | None = field(default=None, repr=False)
    """Gives some symbols' known power gains to all other receivers, over the device's own path gain."""

    @property
    def leakage(self) -> Float[np.ndarray, "symbol device port"]:
        """[symbol, device, port], the power that reaches the other receivers of a shared band, if each kept
        subcarrier reaches the device's own with a power of one. It is zero where the band is not shared.
        """
        if self._crosstalk is None:
            return namespace(self.cost).zeros_like(self.cost)
        power = self.gains.power
        crosstalk = self._crosstalk(self.chunk.symbols)[..., : power.shape[3]]
        return (crosstalk / np.where(power >= self.budget.floor, power, np.inf)).sum(axis=3)

    @classmethod
    def score(cls, gains: Gains, budget: Budget, chunk: Chunk, path_gains: np.ndarray | None) -> Candidates:
        """Return the candidates for some gains, with the cost and the kept subcarriers of each port.

        Args:
            gains: [symbol, device, port, subcarrier], before path loss.
            budget: It gives the threshold.
            chunk: The symbols and devices to which the gains belong.
            path_gains: [device], each one's mean power gain as a ratio. None stands for one.
        """
        cost, kept = chunk.backend.score_ports((gains.real, gains.imag), budget.floor)
        return cls(gains, cost if path_gains is None else cost / path_gains[:, None], kept, budget, chunk)


@dataclass(frozen=True)
class Choice:
    """The ports that a rule has picked. A rule without a memory may return the bare array instead.

    Example:
        >>> from airfed import testing
        >>> from airfed.extend import Choice
        >>> class InTurn:
        ...     def first_memory(self, ports):
        ...         return 0
        ...
        ...     def choose(self, candidates):  # With a memory, it sees one symbol at a time.
        ...         ports = (candidates.memory + 1) % candidates.cost.shape[2]
        ...         return Choice(ports[None], memory=ports)
        >>> testing.check_port_rule(InTurn)
    """

    ports: Int[np.ndarray, "symbol device"]
    """[symbol, device], the chosen ports as whole numbers, counted from zero."""
    robust: Bool[np.ndarray, " symbol"] | bool = False
    """[symbol], or one value for all: whether the robust rule chose. It gives the metric `robust_share`."""
    memory: Shaped[np.ndarray, "device ..."] | None = None
    """[device, ...], what a rule with a `first_memory` gets at its next choice, in this round or a later one.
    Its shape and type must be those of `candidates.memory`.
    """
