"""Draw a round's channel chunk by chunk, and keep only what each device's chosen port sees."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Bool, Complex, Float, Int, Shaped

from airfed.core.threads import map_threads
from airfed.kernels.arrays import at_ports
from airfed.plugins.plugin import unwrap
from airfed.radio.channels import Channel, LineOfSight, OwnScattering, draw_checked, draws_per_port
from airfed.radio.gains import Chunk, Gains
from airfed.radio.port_rules import Budget, Candidates, PortRule, choose_checked


@dataclass(frozen=True)
class Selection:
    """Its arrays are those of the backend that drew them."""

    power: Float[np.ndarray, "device slot"]
    """|ĥ|² at the chosen port. A slot is one subcarrier of one symbol, and carries one parameter."""
    mismatch: Complex[np.ndarray, "device slot"] | None
    """h/ĥ, if the knowledge is imperfect."""
    robust: Bool[np.ndarray, " symbol"]
    """Where the robust rule chose."""
    silenced: Bool[np.ndarray, "symbol device"]
    """Where the chosen port truncates everything although another would not."""

    @classmethod
    def empty(cls, address: Chunk, slots: int, *, with_mismatch: bool) -> Self:
        devices = len(address.devices)
        symbols = math.ceil(slots / address.subcarriers)
        empty = address.backend.empty
        return cls(
            power=empty((devices, slots), "float32"),
            mismatch=empty((devices, slots), "complex64") if with_mismatch else None,
            robust=empty((symbols,), "bool"),
            silenced=empty((symbols, devices), "bool"),
        )


@dataclass(frozen=True)
class _Span:
    """Some symbols of a round, which are worked on at once."""

    symbols: range
    width: int
    """The subcarriers in use. Only a round's last symbol may leave some idle."""
    first_slot: int

    def write(self, target: np.ndarray, values: Shaped[np.ndarray, "symbol device subcarrier"]) -> None:
        """Put values into their slots of `target` [device, slot]. One symbol's values serve for all."""
        slots = target[:, self.first_slot : self.first_slot + len(self.symbols) * self.width]
        slots.reshape(len(target), len(self.symbols), self.width)[...] = values.swapaxes(0, 1)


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
        backend = address.backend
        selection = Selection.empty(address, slots, with_mismatch=self.knowledge < 1)
        path_gains = None if self.path_gains is None else backend.place(self.path_gains)
        rule_key = address.at("port rule").key

        def fill(span: _Span) -> None:
            chunk = replace(address, symbols=range(1) if self.held else span.symbols)
            self._fill(selection, chunk, rule_key, span, path_gains)

        map_threads(fill, self._spans(address, slots), backend.threads(threads))
        return selection

    def trace(self, address: Chunk, symbols: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the known and the true gains of all ports before path loss, and the chosen ports."""
        chunk = replace(address, symbols=range(1 if self.held else symbols))
        gains = draw_checked(self.channel, chunk)
        rule_chunk = address.at("port rule")
        candidates = Candidates.score(gains, self.budget, replace(chunk, key=rule_chunk.key), self.path_gains)
        ports = choose_checked(self.rule, candidates).ports
        known = true = gains.as_complex()
        if self.knowledge < 1:
            each_port = range(known.shape[2])
            true = np.stack(
                [self._true(known[:, :, port], chunk, np.full_like(ports, port)) for port in each_port], 2
            )
        copies = symbols // len(chunk.symbols)
        return known.repeat(copies, 0), true.repeat(copies, 0), ports.repeat(copies, 0)

    def _spans(self, address: Chunk, slots: int) -> list[_Span]:
        width = address.subcarriers
        full_symbols, last_width = divmod(slots, width)
        length = max(1, full_symbols if self.held else self._symbols_in_a_chunk(address))
        spans = []
        for start in range(0, full_symbols, length):
            symbols = range(start, min(start + length, full_symbols))
            spans.append(_Span(symbols, width, start * width))
        if last_width:
            spans.append(_Span(range(full_symbols, full_symbols + 1), last_width, full_symbols * width))
        return spans

    def _symbols_in_a_chunk(self, address: Chunk) -> int:
        ports = len(address.devices) * self.channel.ports
        return address.backend.chunk_gains // (ports * draws_per_port(self.channel, address.subcarriers))

    def _fill(
        self, out: Selection, chunk: Chunk, rule_key: np.ndarray, span: _Span, path_gains: np.ndarray | None
    ) -> None:
        gains = draw_checked(self.channel, chunk)
        if span.width < chunk.subcarriers:
            # The idle subcarriers of the last symbol must not sway the choice.
            gains = gains.first_subcarriers(span.width)
        candidates = Candidates.score(gains, self.budget, replace(chunk, key=rule_key), path_gains)
        choice = choose_checked(self.rule, candidates)

        symbols = slice(span.symbols.start, span.symbols.stop)
        keeps_nothing = at_ports(candidates.kept, choice.ports) == 0
        out.silenced[symbols] = keeps_nothing & (candidates.kept > 0).any(2)
        out.robust[symbols] = choice.robust

        if self.held:
            span.write(out.power, _chosen(gains, choice.ports).power)
        else:
            chunk.backend.gather_power((gains.real, gains.imag), choice.ports, out.power, span.first_slot)
        if out.mismatch is not None:
            known = _chosen(gains, choice.ports).as_complex()
            # A gain of zero is truncated anyway.
            span.write(out.mismatch, self._true(known, chunk, choice.ports) / (known + (known == 0)))

    def _true(self, known: np.ndarray, chunk: Chunk, ports: Int[np.ndarray, "symbol device"]) -> np.ndarray:
        """Return h = r ĥ + √(1 - r²) n at some ports, where the line of sight is known exactly."""
        channel = unwrap(self.channel)
        fresh = chunk.at("unknown")
        unknown = channel.unknown(fresh) if isinstance(channel, OwnScattering) else fresh.planes(1)
        width = known.shape[2]
        true = self.knowledge * known
        true += math.sqrt(1 - self.knowledge**2) * unknown.as_complex()[:, :, 0, :width]
        if isinstance(channel, LineOfSight):
            true += (1 - self.knowledge) * chunk.backend.place(channel.line_of_sight())[ports][..., None]
        return true


def _chosen(gains: Gains, ports: Int[np.ndarray, "symbol device"]) -> Gains:
    return Gains(at_ports(gains.real, ports), at_ports(gains.imag, ports))
