"""Draw a round's channel chunk by chunk, and keep only what each device's chosen port sees."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Complex, Float, Int

from airfed.core.threads import map_threads
from airfed.radio.channels import Channel, draw_checked
from airfed.radio.fading import Fading
from airfed.radio.gains import Chunk, Gains, namespace
from airfed.radio.port_rules import PORT_RULES, Budget, Candidates, PortRule, at_ports, choose_checked

CHUNK_GAINS = 2**20
"""Gains in a chunk (8 MB): within the cache, yet enough to hide the Python around the fading."""
GPU_CHUNK_GAINS = 2**25


@dataclass(frozen=True)
class Selection:
    """Arrays of NumPy, or tensors where they were drawn on a GPU."""

    power: Float[np.ndarray, "device slot"]
    """|ĥ|² at the chosen port. A slot is one subcarrier of one symbol, and carries one parameter."""
    mismatch: Complex[np.ndarray, "device slot"] | None
    """h/ĥ, if the knowledge is imperfect."""
    robust: Bool[np.ndarray, " symbol"]
    """Where the robust rule chose."""
    silenced: Bool[np.ndarray, "symbol device"]
    """Where the chosen port truncates everything although another would not."""


@dataclass(frozen=True)
class Sounding:
    """How the devices find their ports in one round."""

    channel: Channel
    rule: PortRule
    budget: Budget
    path_gains: Float[np.ndarray, " device"] | None = None
    knowledge: float = 1.0
    """r, the correlation between the known and the true scattering."""
    held: bool = False
    """Whether one draw lasts the whole round."""

    def select(self, address: Chunk, slots: int, threads: int = 1) -> Selection:
        """Pick a port for each device and symbol. The result depends on neither chunk size nor threads."""
        if not (isinstance(self.channel, Fading) and type(self.rule) in PORT_RULES.classes.values()):
            address = replace(address, gpu=None)
        width, devices = address.subcarriers, len(address.devices)
        full, symbols = slots // width, -(-slots // width)
        selection = self._blank(address, slots, symbols)
        path_gains = self.path_gains
        if address.gpu is not None and path_gains is not None:
            path_gains = namespace(selection.power).as_tensor(path_gains, device=address.gpu)

        def fill(span: range) -> None:
            chunk = replace(address, symbols=range(1) if self.held else span)
            self._fill(selection, chunk, span, min(width, slots - span.start * width), path_gains)

        room = CHUNK_GAINS if address.gpu is None else GPU_CHUNK_GAINS
        step = max(1, full if self.held else room // (devices * self.channel.ports * width))
        spans = [range(start, min(start + step, full)) for start in range(0, full, step)]
        map_threads(
            fill, spans + [range(full, symbols)] * (symbols > full), threads if address.gpu is None else 1
        )
        return selection

    def _blank(self, address: Chunk, slots: int, symbols: int) -> Selection:
        def empty(shape: tuple[int, ...], dtype: str) -> Any:
            if address.gpu is None:
                return np.empty(shape, dtype)
            import torch

            return torch.empty(shape, dtype=getattr(torch, dtype), device=address.gpu)

        devices = len(address.devices)
        mismatch = empty((devices, slots), "complex64") if self.knowledge < 1 else None
        return Selection(
            empty((devices, slots), "float32"),
            mismatch,
            empty((symbols,), "bool"),
            empty((symbols, devices), "bool"),
        )

    def _fill(
        self, out: Selection, chunk: Chunk, span: range, width: int, path_gains: np.ndarray | None
    ) -> None:
        gains = draw_checked(self.channel, chunk)
        if width < chunk.subcarriers:
            # The idle subcarriers of the last symbol must not sway the choice.
            gains = gains.first_subcarriers(width)
        candidates = Candidates.score(gains, self.budget, chunk, path_gains)
        choice = choose_checked(self.rule, candidates)
        first, symbols = span.start * chunk.subcarriers, slice(span.start, span.stop)
        out.robust[symbols] = choice.robust
        out.silenced[symbols] = (at_ports(candidates.kept, choice.ports) == 0) & (candidates.kept > 0).any(2)

        def write(target: np.ndarray, values: np.ndarray) -> None:
            block = target[:, first : first + len(span) * width].reshape(len(target), len(span), width)
            block[...] = values.swapaxes(0, 1)

        if chunk.gpu is None and not self.held:
            from airfed.kernels import fading

            fading.gather_power(gains.real, gains.imag, choice.ports, out.power, first)
        else:
            write(out.power, _chosen(gains, choice.ports).power)
        if out.mismatch is not None:
            write(
                out.mismatch, self._mismatch(_chosen(gains, choice.ports).as_complex(), chunk, choice.ports)
            )

    def _mismatch(
        self, known: np.ndarray, chunk: Chunk, ports: Int[np.ndarray, "symbol device"]
    ) -> np.ndarray:
        """Return h/ĥ for h = r ĥ + √(1 - r²) n, where the line of sight is known exactly."""
        channel: Any = self.channel
        fresh = chunk.at("unknown")
        unknown = channel.unknown(fresh) if hasattr(channel, "unknown") else fresh.planes(1)
        true = self.knowledge * known
        true += math.sqrt(1 - self.knowledge**2) * unknown.as_complex()[:, :, 0, : known.shape[2]]
        if hasattr(channel, "line_of_sight"):
            true += (1 - self.knowledge) * channel.line_of_sight(chunk.gpu)[ports][..., None]
        return true / (known + (known == 0))


def _chosen(gains: Gains, ports: Int[np.ndarray, "symbol device"]) -> Gains:
    return Gains(at_ports(gains.real, ports), at_ports(gains.imag, ports))
