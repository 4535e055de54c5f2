"""The steps of a round, which a network puts in order."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from airfed.algorithms.cohort import Cohort, LocalRound
from airfed.algorithms.settings import Training
from airfed.kernels.arrays import is_tensor, on_host
from airfed.links.base import Around, Link, traits_of
from airfed.links.computing import Senders
from airfed.links.delivery import Delivery, in_type_of
from airfed.links.round import Round, checked_ids, fitted
from airfed.links.state import replace_entries
from airfed.links.uplink import charge_buffers, send_up
from airfed.networks.fleet import FleetRound
from airfed.networks.uploads import Upload, share_band
from airfed.plugins.plugin import with_settings

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.models.trainer import Scalar

DEVICE_MODELS = "device-models"
"""Where a network keeps a model for each device, [device, parameter], which are then evaluated too."""
_ALGORITHM = "algorithm"
_OPTIMISER = "server-optimiser"


class _OneReceiver(NamedTuple):
    cohort: Cohort
    algorithms_round: Round
    round_: Round
    """It is held so that no other round gets its id."""


@dataclass(frozen=True)
class Parts:
    """The experiment's algorithm and link, as the four steps of one receiver. A network gets it each round.

    Each step keeps its state in the round that it is given. So a receiver in a scope of its own, from
    `round_.scope("cell-0", members)`, has its own algorithm's state, link's memory and optimiser.

    Example:
        >>> import airfed
        >>> def largest_half(parts, model, round_):
        ...     devices = parts.participants(round_)
        ...     devices = devices[parts.samples[devices].argsort()[len(devices) // 2 :]]
        ...     round_.record(heaviest=parts.weights(devices).max())
        ...     received = parts.broadcast(model, devices, round_)
        ...     messages = parts.train(received, devices, round_)
        ...     delivery = parts.upload(messages, devices, round_)
        ...     return parts.step(model, delivery, devices, round_)
        >>> changes = {"network": largest_half, "cases": {}, "seed": 0, "rounds": 1}
        >>> round(airfed.run("quickstart", changes, progress=False).runs[0].rows[0]["heaviest"], 2)
        0.1
    """

    _training: Training = field(repr=False)
    _link: Link = field(repr=False)
    _local: LocalRound = field(repr=False)
    _buffer_values: int = field(repr=False)
    _fleet: FleetRound = field(repr=False)
    _around: Around = field(default=Around(), repr=False)
    _receivers: dict[tuple[int, bytes], _OneReceiver] = field(default_factory=dict, repr=False)
    _views: list[tuple[Tensor, int]] = field(default_factory=list, repr=False)
    """Each broadcast that awaits its training, with PyTorch's count of the changes to it."""

    @property
    def samples(self) -> Int[np.ndarray, " device"]:
        """[device], how many samples each of all devices holds, by id."""
        return self._local.federation.sizes.copy()

    def weights(self, devices: Int[np.ndarray, " device"]) -> Float[Tensor, " device"]:
        """Return each one's share of these devices' samples.

        Args:
            devices: [device], their ids.
        """
        federation = self._local.federation
        return in_type_of(federation.initial_params, federation.weights(checked_ids(devices)))

    def participants(self, round_: Round) -> Int[np.ndarray, " device"]:
        """Return the ids of those of a scope's devices that `training.participation` draws for this round.

        A device whose battery is empty is never drawn.

        Args:
            round_: The receiver's scope. The draw is among all devices, so a cell may get none.
        """
        federation = self._local.federation
        count = len(federation.sizes)
        if self._training.count_participants(count) == count:
            return self._fleet.charged(round_.devices)
        able = self._fleet.charged(np.arange(count))
        drawn = able[self._training.participants(len(able), federation.streams, round_.index)]
        return drawn if len(round_.devices) == count else np.intersect1d(drawn, round_.devices)

    def broadcast(
        self, model: Float[Tensor, " param"], devices: Int[np.ndarray, " device"], round_: Round
    ) -> Float[Tensor, "device value"]:
        """Return what each device gets over `link.downlink`, which by default is free and has no errors.

        The server sends the model, unless the algorithm adds to it. The rows may be views of one vector, so
        to change them, make a new tensor.

        Args:
            model: [parameter], the receiver's.
            devices: [device], the ids of its devices.
            round_: The receiver's scope.
        """
        cohort, scope, _ = self._receiver(devices, round_)
        with self._on_batteries(round_):
            sent = self._training.algorithm.broadcast(model, scope)
            _require_shape("The algorithm's broadcast", sent, None)
            rows = self._send_down(sent.clone(), cohort.devices, round_)
        if not (rows.is_inference() or rows.stride(0)):
            self._views.append((rows, rows._version))
        return rows

    def begin(self, devices: Int[np.ndarray, " device"], round_: Round) -> Float[np.ndarray, " device"]:
        """Let devices start to compute in the background, and return the `round_.now` when each is done.

        It is for asynchronous networks. `train` takes their results in this or any later round, and waits
        only for what is left of their time. Each round pays for the computing that falls into it.

        Args:
            devices: [device], their ids.
            round_: The scope at whose present time they start.

        Example:
            >>> import airfed
            >>> def fastest_alone(parts, model, round_):
            ...     first = parts.begin(round_.devices, round_).argmin(keepdims=True)
            ...     messages = parts.train(model[None], first, round_)
            ...     return parts.step(model, parts.upload(messages, first, round_), first, round_)
            >>> changes = {"network": fastest_alone, "cases": {}, "seed": 0, "rounds": 1}
            >>> airfed.run("quickstart", changes | {"link.processor": {}}, progress=False).runs[0].status
            'completed'
        """
        return self._fleet.begin(checked_ids(devices), round_)

    def train(
        self, received: Float[Tensor, "device value"], devices: Int[np.ndarray, " device"], round_: Round
    ) -> Float[Tensor, "device message"]:
        """Let the devices do their half of the algorithm, and return their messages.

        With a `link.processor`, the round waits for their computing.

        Args:
            received: [device, value], what each starts from. The rows may differ.
            devices: [device], the id behind each row.
            round_: The receiver's scope.
        """
        algorithm = self._training.algorithm
        cohort, scope, _ = self._receiver(devices, round_)
        trainings = self._local.trainings
        with self._on_batteries(round_):
            messages = algorithm.train(received, cohort, scope)
            self._fleet.compute(cohort.devices, self._local.trainings - trainings, round_)
        self._require_unchanged_views()
        self._views[:] = [view for view in self._views if view[0] is not received]
        size = algorithm.message_size(self._parameters)
        _require_shape("The algorithm's messages, by its message_size,", messages, len(devices), size)
        return messages

    def upload(
        self, messages: Float[Tensor, "device message"], devices: Int[np.ndarray, " device"], round_: Round
    ) -> Delivery:
        """Send the messages over the experiment's link, weighted by the devices' samples.

        Any `attack` and `training.aggregator` take effect here.

        Args:
            messages: [device, value], from `train`.
            devices: [device], the id behind each row.
            round_: The receiver's scope. It can upload once in a round.
        """
        return self._upload(Upload(messages, devices, round_), band_share=1.0)

    def upload_all(
        self, uploads: Sequence[Upload], round_: Round, band: Literal["separate", "shared", "apart"]
    ) -> list[Delivery]:
        """Do `upload` for several receivers that have one band between them, and return each one's delivery.

        Args:
            uploads: Each receiver's. Its scope needs a `receiver` of its own.
            round_: The round that made their scopes.
            band: With "separate" they take turns, or under `ofdma` each has a share of the band.
                With "shared" all send at once, and each hears the others' devices. With "apart" all send at
                once, too far from each other to be heard.

        Example:
            >>> import airfed
            >>> from airfed import extend
            >>> def two_cells(parts, model, round_):
            ...     uploads = []
            ...     for name, devices in (("even", round_.devices[::2]), ("odd", round_.devices[1::2])):
            ...         cell = round_.scope(name, devices, receiver=name, start=0)
            ...         messages = parts.train(parts.broadcast(model, devices, cell), devices, cell)
            ...         uploads.append(extend.Upload(messages, devices, cell))
            ...     even, odd = parts.upload_all(uploads, round_, "shared")
            ...     return model + (even.update + odd.update) / 2
            >>> changes = {"network": two_cells, "cases": {}, "seed": 0, "rounds": 1}
            >>> [row] = airfed.run("quickstart", changes, progress=False).runs[0].rows
            >>> row["odd/interference_variance"] > 0
            True
        """
        link = traits_of(self._link)
        if band == "shared" and link.radio and self._buffer_values:
            raise ValueError("The model's buffers are digital packets, which cannot share a band.")
        return share_band(self._upload, uploads, link, round_, band)

    def _upload(self, sent: Upload, band_share: float) -> Delivery:
        messages, devices, round_, own_weights = sent
        devices = self._receiver(devices, round_).cohort.devices
        weights = self._local.federation.weights(devices, own_weights)
        computing = self._fleet.take(round_)
        start = round_.elapsed
        with self._on_batteries(round_):
            energy_left = self._fleet.energy_left()
            senders = Senders(computing, energy_left, self._buffer_values, band_share, self._around)
            delivery = send_up(self._link, messages, weights, devices, round_, senders)
            if computing:
                self._fleet.charge_the_rest(computing, delivery.costs, start, round_)
        self._local.keep_arrived(devices, delivery.arrived)
        return delivery

    def step(
        self,
        model: Float[Tensor, " param"],
        delivery: Delivery,
        devices: Int[np.ndarray, " device"],
        round_: Round,
    ) -> Float[Tensor, " param"]:
        """Return the receiver's next model, by its half of the algorithm and `training.server`.

        Args:
            model: [parameter], the receiver's.
            delivery: From `upload`.
            devices: [device], the ids that were to send.
            round_: The receiver's scope.
        """
        training = self._training
        if training.algorithm.needs_rows and delivery.rows is None:
            raise ValueError("The algorithm needs each device's own message, but the delivery has no `rows`.")
        cohort, scope, _ = self._receiver(devices, round_)
        update = training.algorithm.update(delivery, cohort, scope)
        _require_shape("The algorithm's update", update, self._parameters)
        optimiser = round_.state.at(_OPTIMISER)
        step, kept = training.server.step(in_type_of(model, update), optimiser.data)
        replace_entries(optimiser, kept)
        return model.add(step, alpha=training.server_learning_rate)

    def _send_down(self, sent: Tensor, devices: np.ndarray, round_: Round) -> Tensor:
        traits = traits_of(self._link)
        if not (traits.radio and traits.hardware.downlink):
            return sent.expand(len(devices), -1)
        listeners = np.union1d(self._fleet.charged(round_.devices), devices)
        scope = round_.scope("downlink", listeners)
        # The interferers disturb the receiver, and not the devices.
        link = fitted(with_settings(traits.radio.settings, interferers=()), round_)
        rows = traits.hardware.downlink.transmit(sent, devices, link, scope)
        _require_shape("What the downlink delivers", rows, len(devices), len(sent))
        if self._buffer_values and (send := getattr(traits.hardware.downlink, "send_buffers", None)):
            send(self._buffer_values, sent, link, scope)
        return in_type_of(sent, rows)

    @contextlib.contextmanager
    def _on_batteries(self, round_: Round) -> Iterator[None]:
        """Elsewhere a cost's ids may stand for other senders, such as edge servers."""
        known = len(round_.costs)
        yield
        self._fleet.drawn += round_.costs[known:]

    @property
    def _parameters(self) -> int:
        return self._local.federation.initial_params.shape[0]

    def _receiver(self, devices: Any, round_: Round) -> _OneReceiver:
        """Its four steps share one, which spares a small model a tenth of its round."""
        ids = devices if devices is round_.devices else on_host(devices)
        key = id(round_), ids.dtype.char.encode() + ids.tobytes()
        if key not in self._receivers:
            scope = round_.scope(_ALGORITHM, ids)
            members = round_.devices.tolist()
            is_own = ids is round_.devices or set(members).issuperset(ids.tolist())
            if not (len(ids) and is_own and max(members) < len(self._local.federation.sizes)):
                raise ValueError(
                    f"A receiver needs one or more of its scope's devices, which must be the experiment's. "
                    f"It got {ids} in a scope of {round_.devices}."
                )
            cohort = Cohort(scope.devices, round_.devices, self._local)
            self._receivers[key] = _OneReceiver(cohort, scope, round_)
        return self._receivers[key]

    def _require_unchanged_views(self) -> None:
        if any(rows._version != version and len(rows) > 1 for rows, version in self._views):
            raise ValueError(
                "The rows of a broadcast share their memory, so changing one in place changed them all. "
                "Write received + noise, or change received.clone()."
            )


def finish(parts: Parts, round_: Round) -> Scalar | None:
    """End the round's training, and return its mean loss.

    The buffers of all devices are averaged, so those that a network sent by another way must be paid for too.
    """
    local = parts._local
    if parts._buffer_values and local.buffers_unsent:
        with parts._on_batteries(round_):
            charge_buffers(round_.costs, np.array(sorted(local.buffers_unsent)), parts._buffer_values, round_)
    parts._fleet.finish(round_)
    return local.finish()


def _require_shape(what: str, given: Any, *shape: int | None) -> None:
    """None stands for any length."""
    found = given.shape if is_tensor(given) else None
    if found == shape or (found is not None and shape == (None,) and len(found) == 1):
        return
    wanted = "a vector" if shape == (None,) else f"of the shape {shape}"
    got = f"a {type(given).__name__}" if found is None else f"of the shape {tuple(found)}"
    raise ValueError(f"{what} must be a tensor that is {wanted}. It is {got}.")
