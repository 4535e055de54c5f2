"""Draw a round's channel chunk by chunk, and keep only what each device's chosen port sees."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Bool, Complex, Float, Int, Shaped

from airfed.core.threads import map_threads
from airfed.kernels.arrays import at_ports
from airfed.radio.candidates import Budget, Candidates, Choice
from airfed.radio.channels import draws_per_port
from airfed.radio.csi import ChannelEstimator, chosen
from airfed.radio.gains import Chunk, Gains
from airfed.radio.port_rules import PortRule, choose_in_order
from airfed.radio.synchronisation import Misalignment
from airfed.radio.waves import Waves


@dataclass
class Selection:
    """Its arrays are those of the backend that drew them."""

    power: Float[np.ndarray, "device slot"]
    """|ĥ|² at the chosen port. A slot is one subcarrier of one symbol."""
    mismatch: Complex[np.ndarray, "device slot"] | None
    """h/ĥ, turned by any error of synchronisation. None stands for one."""
    ports: Int[np.ndarray, "look device"]
    robust: Bool[np.ndarray, " look"]
    """Where the robust rule chose."""
    silenced: Bool[np.ndarray, "look device"]
    """Where the chosen port truncates everything although another would not."""
    memory: Shaped[np.ndarray, "device ..."] | None
    """What the rule remembers after its latest choice."""
    path_gains: Float[np.ndarray, " device"] | None = None
    """What `power` leaves out. None stands for one."""
    noise_gain: Float[np.ndarray, " slot"] | None = None
    """The factor on the noise's power, from a combiner that the devices do not make up for."""
    gains: Complex[np.ndarray, "device slot"] | None = None
    """ĥ itself, where its phase matters."""
    total_power: Float[np.ndarray, "device slot"] | None = None
    """The true ‖h‖² at all of an array's antennas, on the scale of `power`."""

    def note(self, looks: range, candidates: Candidates, choice: Choice) -> None:
        rows = slice(looks.start, looks.stop)
        keeps_nothing = at_ports(candidates.kept, choice.ports) == 0
        self.silenced[rows] = keeps_nothing & (candidates.kept > 0).any(2)
        self.robust[rows] = choice.robust
        self.ports[rows] = choice.ports
        self.memory = choice.memory


@dataclass(frozen=True)
class Span:
    """Some symbols of a round, which are worked on at once."""

    symbols: range
    width: int
    """The subcarriers in use. Only a round's last symbol may leave some idle."""
    first_slot: int

    @classmethod
    def covering(cls, slots: int, width: int, length: int, first: int = 0) -> list[Self]:
        """Return spans of up to `length` symbols, from the symbol `first` to the last of so many slots."""
        full_symbols, last_width = divmod(slots, width)
        spans = []
        for start in range(first, full_symbols, length):
            symbols = range(start, min(start + length, full_symbols))
            spans.append(cls(symbols, width, start * width))
        if last_width:
            spans.append(cls(range(full_symbols, full_symbols + 1), last_width, full_symbols * width))
        return spans

    def write(self, target: np.ndarray, values: Shaped[np.ndarray, "#symbol device subcarrier"]) -> None:
        """Put values into their slots of `target` [device, slot]."""
        slots = target[:, self.first_slot : self.first_slot + len(self.symbols) * self.width]
        in_use = values[..., : self.width]
        slots.reshape(len(target), len(self.symbols), self.width)[...] = in_use.swapaxes(0, 1)


@dataclass(frozen=True)
class _Chosen:
    """A port rule that repeats a choice."""

    ports: Int[np.ndarray, "look device"]
    needs_plain_gains = True

    def choose(self, candidates: Candidates) -> Choice:
        looks = candidates.chunk.symbols
        return Choice(self.ports[looks.start : looks.stop])


@dataclass(frozen=True)
class PortFinder:
    """How the devices find their ports for one transmission."""

    estimator: ChannelEstimator
    rule: PortRule
    budget: Budget
    address: Chunk
    """Of the fading. Its symbols do not matter."""
    path_gains: Float[np.ndarray, " device"] | None = None
    misalignment: Misalignment | None = None
    memory: Shaped[np.ndarray, "device ..."] | None = None
    """What the rule remembers from before, if it is one that does."""
    neighbours: tuple["PortFinder", ...] = ()
    """The same devices' finders toward the other receivers of a shared band."""
    keeps_phase: bool = False
    keeps_total_power: bool = False
    """Whether an array's selection has its `total_power`."""

    def select(self, slots: int, threads: int = 1) -> Selection:
        """Pick a port for each device and look. The result depends on neither chunk size nor threads."""
        estimator = self.estimator
        backend = self.address.backend
        gains = len(self.address.devices) * estimator.channel.ports * slots
        # For so few, a hand-over to other threads costs what it saves.
        threads = 1 if gains <= backend.chunk_gains else backend.threads(threads)
        selection = self._empty(slots)
        lasts = estimator.held or estimator.timeline.sounding or isinstance(estimator.channel, Waves)
        if lasts:
            self._select_then_send(selection, slots, threads)
        else:
            self._select_for_each_symbol(selection, slots, threads)
        return selection

    def through(
        self, ports: Int[np.ndarray, "look device"], slots: int, threads: int
    ) -> Complex[np.ndarray, "device slot"]:
        """Return the true gains with their path loss, at ports that were chosen for another receiver."""
        found = replace(self, rule=_Chosen(ports), memory=None, keeps_phase=True).select(slots, threads)
        assert found.gains is not None
        # A line of sight has the same phase toward every receiver, unlike a real path.
        [turns] = self.address.for_run().at("path phase").uniforms()
        paths = np.exp(2j * np.pi * turns) * np.sqrt(self.mean_gains)
        found.gains *= paths.astype(np.complex64)[:, None]
        return found.gains if found.mismatch is None else found.gains * found.mismatch

    @property
    def mean_gains(self) -> Float[np.ndarray, " device"]:
        return np.ones(len(self.address.devices)) if self.path_gains is None else self.path_gains

    def trace(self, symbols: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the known and the true gains of all ports before path loss, and the chosen ports."""
        selection = self._empty(symbols * self.address.subcarriers)
        gains = self._look(selection, range(len(selection.ports)), self.address.subcarriers)
        looks = np.arange(symbols) // self.estimator.symbols_in_a_look(symbols)
        known = gains.as_complex()[looks]
        ports = selection.ports[looks]
        chunk = self._data_chunk(range(symbols))
        true = np.empty_like(known)
        for port in range(known.shape[2]):
            true[:, :, port] = self.estimator.true_gains(chunk, known[:, :, port], np.full_like(ports, port))
        if self.misalignment:
            true *= self.misalignment.turns(chunk)[:, :, None]
        return known, true, ports

    def first_look(self) -> Gains:
        """Return what the devices know of their ports as the transmission begins."""
        return self.estimator.known(self._look_chunk(self.address, range(1)))

    def _empty(self, slots: int) -> Selection:
        devices = len(self.address.devices)
        symbols = math.ceil(slots / self.address.subcarriers)
        looks = math.ceil(symbols / self.estimator.symbols_in_a_look(symbols))
        is_matched = self.estimator.is_exact and not self.misalignment
        empty = self.address.backend.empty
        return Selection(
            power=empty((devices, slots), "float32"),
            mismatch=None if is_matched else empty((devices, slots), "complex64"),
            ports=empty((looks, devices), "int64"),
            robust=empty((looks,), "bool"),
            silenced=empty((looks, devices), "bool"),
            memory=self.memory,
            path_gains=self.path_gains,
            gains=empty((devices, slots), "complex64") if self.keeps_phase else None,
        )

    def _select_for_each_symbol(self, out: Selection, slots: int, threads: int) -> None:
        """One pass, in which the gains never leave the cache."""

        def fill(span: Span) -> None:
            gains = self._look(out, span.symbols, span.width)
            ports = out.ports[span.symbols.start : span.symbols.stop]
            self.address.backend.gather_power((gains.real, gains.imag), ports, out.power, span.first_slot)
            if out.mismatch is not None or out.gains is not None:
                self._write_phases(out, span, chosen(gains, ports).as_complex(), ports)

        self._in_order_if_needed(fill, self._spans(slots, self.estimator.channel.ports), threads)

    def _select_then_send(self, out: Selection, slots: int, threads: int) -> None:
        """Two passes, since a choice may last longer than any chunk."""
        address = self.address
        channel = self.estimator.channel
        width = min(address.subcarriers, slots)
        every = self.estimator.symbols_in_a_look(math.ceil(slots / address.subcarriers))
        known = address.backend.empty((*out.ports.shape, width), "complex64")
        power = address.backend.empty((*out.ports.shape, width), "float32")

        def look(span: Span) -> None:
            looks = slice(span.symbols.start, span.symbols.stop)
            gains = chosen(self._look(out, span.symbols, width), out.ports[looks])
            known[looks] = gains.as_complex()
            power[looks] = gains.power

        def send(span: Span) -> None:
            looks = address.backend.place(np.array(span.symbols) // every)
            span.write(out.power, power[looks])
            if out.mismatch is not None or out.gains is not None:
                self._write_phases(out, span, known[looks], out.ports[looks])

        self._in_order_if_needed(look, self._spans(len(known) * address.subcarriers, channel.ports), threads)
        # Other channels draw all their ports to give one. Several arrays are at work for each of its gains.
        at_once = 4 if isinstance(channel, Waves) or self.estimator.held else max(4, channel.ports)
        map_threads(send, self._spans(slots, at_once), threads)

    def _in_order_if_needed(self, work: Callable[[Span], None], spans: list[Span], threads: int) -> None:
        map_threads(work, spans, threads if self.memory is None else 1)

    def _spans(self, slots: int, ports: int) -> list[Span]:
        address = self.address
        width = address.subcarriers
        gains_in_a_symbol = len(address.devices) * ports * draws_per_port(self.estimator.channel, width)
        return Span.covering(slots, width, max(1, address.backend.chunk_gains // gains_in_a_symbol))

    def _look(self, out: Selection, looks: range, width: int) -> Gains:
        """Note the rule's choices at some looks, and return the known gains of all ports."""
        gains = self.estimator.known(self._look_chunk(self.address, looks))
        if width < self.address.subcarriers:
            # Idle subcarriers must not sway the choice.
            gains = gains.first_subcarriers(width)
        path_gains = None if self.path_gains is None else self.address.backend.place(self.path_gains)
        candidates = Candidates.score(
            gains, self.budget, self._look_chunk(self._rules_address, looks), path_gains
        )
        if self.neighbours:
            candidates = replace(candidates, _crosstalk=self._crosstalk)
        out.note(looks, candidates, choose_in_order(self.rule, candidates, out.memory))
        return gains

    def _crosstalk(self, looks: range) -> Float[np.ndarray, "look device port subcarrier"]:
        def toward(other: PortFinder) -> np.ndarray:
            ratios = (other.mean_gains / self.mean_gains).astype(np.float32)
            return (
                other.estimator.known(other._look_chunk(other.address, looks)).power * ratios[:, None, None]
            )

        return functools.reduce(np.add, map(toward, self.neighbours))

    def _write_phases(self, out: Selection, span: Span, known: np.ndarray, ports: np.ndarray) -> None:
        if out.gains is not None:
            span.write(out.gains, known)
        if out.mismatch is not None:
            span.write(out.mismatch, self._mismatch(span, known, ports))

    def _mismatch(self, span: Span, known: np.ndarray, ports: np.ndarray) -> np.ndarray:
        chunk = self._data_chunk(span.symbols)
        true = self.estimator.true_gains(chunk, known, ports)
        # A gain of zero is truncated anyway.
        divisor = known + (known == 0)
        # Unlike h/ĥ, this is exactly one where h = ĥ.
        mismatch = 1 + (true - known) / divisor
        if self.misalignment:
            return mismatch * self.misalignment.turns(chunk)[..., : known.shape[2]]
        return mismatch

    @functools.cached_property
    def _rules_address(self) -> Chunk:
        return self.address.at("port rule")

    def _look_chunk(self, address: Chunk, looks: range) -> Chunk:
        return replace(address, symbols=looks, clock=self.estimator.timeline.looks)

    def _data_chunk(self, symbols: range) -> Chunk:
        return replace(self.address, symbols=symbols, clock=self.estimator.timeline.data)
