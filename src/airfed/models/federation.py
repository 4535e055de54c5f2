"""The devices, their data and their local training."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from airfed.core.streams import Streams
from airfed.data.dataset import Dataset, Shares
from airfed.kernels.devices import upload
from airfed.models.catalogue import Model
from airfed.models.choice import choose_trainer
from airfed.models.personal import Personal, Tables
from airfed.models.quadratic import Quadratic
from airfed.models.trainer import Assignment, Scalar, Trained
from airfed.training.settings import LocalTraining
from airfed.training.task import ModelFacts


class Federation:
    """What the loop knows of the devices. A `Trainer` does their work."""

    def __init__(
        self,
        dataset: Dataset,
        shares: Shares,
        model: Model,
        facts: ModelFacts,
        training: LocalTraining,
        streams: Streams,
        threads: int,
        device: str = "cpu",
    ) -> None:
        self.dataset = dataset
        self.shares = shares
        self.training = training
        self.streams = streams
        self.threads = threads
        self.trainer, self.trainer_reason = choose_trainer(
            dataset, shares, model, facts, training, streams, threads, torch.device(device)
        )
        self.personal = Personal(training.personal, self.trainer) if training.personal else None
        self.initial_params = self._shared(self.trainer.initial_params)
        """The model as algorithms and links see it: the trained parameters that are not personal."""
        self.device = self.initial_params.device
        """Least squares stays on the CPU, whatever was asked for."""
        self.sizes = np.array([len(share) for share in shares])
        """The samples on each of all devices."""
        self._parameters = len(self.initial_params)
        self._weights_of_all = self.weights(np.arange(len(shares)))
        self._all_devices = np.arange(len(shares)).tobytes()

    def weights(
        self, devices: Int[np.ndarray, " device"], sizes: np.ndarray | None = None
    ) -> Float[Tensor, " device"]:
        """Return each one's share ρ_m of the data of `devices`, or of other `sizes`."""
        sizes = self.sizes[devices] if sizes is None else sizes
        return upload(sizes / sizes.sum(), self.device)

    def train(
        self,
        starts: Float[Tensor, "device param"],
        index: int,
        devices: Int[np.ndarray, " device"],
        scale: float = 1,
        offsets: Float[Tensor, "device param"] | None = None,
        repeat: int = 0,
        *,
        proximal: float = 0,
        wants_gradients: bool = False,
        tables: Tables | None = None,
    ) -> Trained:
        """Take the local steps of round `index` on any `devices`, in any order. `scale` is the schedule's.

        A device begins at its row of `starts`, which is also FedProx's anchor. Its row of `offsets` is added
        to each gradient, before the proximal term, weight decay and momentum. Both may be any view, such as
        an expanded one, and are only read. The server's buffers change only in `merge_buffers`. Each `repeat`
        within a round has batches of its own. `tables` hold the personal layers.
        """
        # The kernels check no index.
        shape = len(devices), self._parameters
        if starts.shape != shape or (offsets is not None and offsets.shape != shape):
            raise ValueError(f"The starts and the offsets must be [device, param], here {list(shape)}.")
        if offsets is not None:
            offsets = offsets.to(starts)
        rate = scale * float(self.training.learning_rate)
        streams = self.streams.at("batches", index, *(("again", repeat) if repeat else ()))
        weights = self._weights_of_all if devices.tobytes() == self._all_devices else self.weights(devices)
        assignment = Assignment(devices, weights, rate, streams, self.training, proximal, wants_gradients)
        if self.personal is None:
            return self.trainer.train(starts, assignment, offsets)
        assert tables
        starts, buffers = self.personal.models(starts, devices, tables)
        offsets = None if offsets is None else self.personal.with_zeros(offsets)
        trained = self.trainer.train(starts, replace(assignment, own_buffers=buffers), offsets)
        return self.personal.keep(starts, trained, devices, tables)

    def merge_buffers(self, buffers: list[dict[str, Tensor]], sizes: Int[np.ndarray, " device"]) -> None:
        """Average the devices' buffers by their numbers of samples."""
        samples = upload(sizes, self.device).double()
        self.trainer.merge_buffers(buffers, samples / samples.sum().clamp_min(1))

    def scores(self, params: Float[Tensor, " param"]) -> Mapping[str, Scalar]:
        """Return the accuracy and the loss of a model without personal layers."""
        trainer = self.trainer
        if isinstance(trainer, Quadratic):
            return trainer.scores(params)
        return trainer.feed.scores(trainer.predict(params, trainer.feed.test.inputs))

    def state(self, params: Float[Tensor, " param"]) -> dict[str, np.ndarray]:
        """Return the state dictionary without frozen weights. Personal layers have their initial values."""
        whole = self.personal.with_initial(params) if self.personal else params
        return {name: value.cpu().contiguous().numpy() for name, value in self.trainer.state(whole).items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> Float[Tensor, " param"]:
        """Take up what `state` gave, and return the model."""
        tensors = {name: torch.tensor(array, device=self.device) for name, array in state.items()}
        return self._shared(self.trainer.restore(tensors))

    def _shared(self, whole: Tensor) -> Tensor:
        return self.personal.shared(whole) if self.personal else whole
