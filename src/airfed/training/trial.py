"""Trying the user's network on a few samples, so that what would stop its run is refused before it starts."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from airfed.core.errors import RunError, SettingError
from airfed.data.dataset import Dataset
from airfed.data.scaled_bytes import RefuseAsIndices
from airfed.plugins.blame import blaming
from airfed.training.layouts import with_channels_first

_SAMPLES = [0, -1, 0]
_SAVED_TYPES = {
    *(torch.float16, torch.float32, torch.float64, torch.complex64),
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
}
"""What the server can average, and a checkpoint can hold."""


@dataclass(frozen=True)
class Trial:
    kind: str
    network: nn.Module
    dataset: Dataset
    input_type: torch.dtype

    def check_evaluation(self) -> None:
        """The pass also gives lazy layers their shapes."""
        self._check_types()
        self.network.cpu().eval()
        inputs = self._inputs()
        watch = RefuseAsIndices(inputs, self.kind) if self.dataset.scaled_bytes else contextlib.nullcontext()
        try:
            with blaming(self.kind), torch.no_grad(), watch:
                outputs = self.network(inputs)
        except RunError as error:
            if re.search("cuda|nvidia", str(error.__cause__), re.IGNORECASE):
                raise self._refusal(
                    "names a GPU in its `forward`, but every model is first tried on the CPU. Make new "
                    f"tensors on the input's device, as in `.to(x.device)`. Its error was: {error.__cause__}"
                ) from error
            self._refuse_other_layout()
            raise
        if not self._has_form(outputs):
            self._refuse_other_layout()
        self._check_outputs(outputs, "")
        for name, value in self.network.state_dict().items():
            if nn.parameter.is_lazy(value):
                raise self._refusal(f'never uses its lazy layer "{name}", which so has no shape. Remove it.')

    def check_training(self, *, with_lone_samples: bool = False) -> list[str]:
        """Return notes on a network that trains, but not as it was meant to."""
        shapes = self._buffer_shapes()
        with self._training():
            try:
                with blaming(self.kind):
                    outputs = self.network(self._inputs())
            except RunError:
                # It may need a whole batch. If not, its run fails and shows the traceback.
                return []
            scores = self._check_outputs(outputs, " in training mode")
            self._require_same_buffers(shapes)
            if not scores.requires_grad:
                raise self._refusal("returns outputs without a gradient, as after detach() or argmax().")
            if with_lone_samples:
                self._check_lone_sample()
        return self._notes_on_last_layer(scores)

    def _inputs(self, arranged: np.ndarray | None = None) -> Tensor:
        samples = self.dataset.train.inputs[_SAMPLES] if arranged is None else arranged
        return torch.tensor(samples).to(self.input_type)

    def _check_types(self) -> None:
        types = {weight.dtype for weight in self.network.parameters()}
        if types - {torch.float32, torch.float64}:
            raise self._refusal("must have float32 or float64 parameters.")
        for name, value in self.network.state_dict().items():
            if not torch.is_tensor(value):
                raise self._refusal("has extra state that is not a tensor. Keep it in a buffer.")
            if value.layout != torch.strided or value.dtype not in _SAVED_TYPES:
                raise self._refusal(
                    f'has the buffer "{name}" of {value.dtype} in the layout {value.layout}, which cannot be '
                    "averaged and stored. If it is constant, register it with persistent=False."
                )

    def _refuse_other_layout(self) -> None:
        for code, inputs in with_channels_first(self.dataset.train.inputs[_SAMPLES]).items():
            with contextlib.suppress(RunError):
                with blaming(self.kind), torch.no_grad():
                    outputs = self.network(self._inputs(inputs))
                if self._has_form(outputs):
                    raise self._refusal(
                        f"cannot take inputs of shape {self.dataset.input_shape}, but takes "
                        f"{inputs.shape[1:]}, with the channel axis first. Give the inputs as {code}."
                    )

    def _has_form(self, outputs: object) -> bool:
        if not (isinstance(outputs, Tensor) and outputs.shape[:1] == (len(_SAMPLES),)):
            return False
        return outputs.ndim == 2 if self.dataset.classes else outputs.shape[1:] in ((), (1,))

    def _check_outputs(self, outputs: object, when: str) -> Tensor:
        classes = self.dataset.classes
        if isinstance(outputs, Tensor) and self._has_form(outputs):
            if not outputs.is_floating_point():
                raise self._refusal(f"must return real floats, but returns {outputs.dtype}{when}.")
            if not classes or outputs.shape[1] >= classes:
                return outputs
        wanted = "[batch] or [batch, 1], since the task is regression"
        if classes:
            wanted = f"[batch, {classes}], with a score for each class"
        found = list(outputs.shape) if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
        reason = f"must return one tensor {wanted}. For {len(_SAMPLES)} samples it returns {found}{when}."
        if classes and found in ([len(_SAMPLES)], [len(_SAMPLES), 1]):
            reason += ' If the targets are no classes, write data.task = "regression".'
        raise self._refusal(reason)

    @contextlib.contextmanager
    def _training(self) -> Iterator[None]:
        """The user's function may give the same network again, so its statistics are put back."""
        before = [
            (module, name, buffer, buffer.clone())
            for module in self.network.modules()
            for name, buffer in module.named_buffers(recurse=False)
        ]
        self.network.train()
        try:
            with torch.enable_grad():
                yield
        finally:
            self.network.eval()
            for module, name, buffer, values in before:
                buffer.data = values
                setattr(module, name, buffer)

    def _buffer_shapes(self) -> dict[str, torch.Size]:
        return {name: buffer.shape for name, buffer in self.network.named_buffers()}

    def _require_same_buffers(self, shapes: dict[str, torch.Size]) -> None:
        for name, shape in self._buffer_shapes().items():
            if name in shapes and shape != shapes[name]:
                raise self._refusal(
                    f'changes the shape of its buffer "{name}" in training, so devices cannot share it.'
                )

    def _check_lone_sample(self) -> None:
        try:
            with blaming(self.kind):
                self.network(self._inputs()[:1])
        except RunError as error:
            raise self._refusal(
                "cannot train on a batch of one sample, but training.batch_size is 1, or the partition "
                "leaves a device with one sample. Use larger batches, fewer devices or a more even "
                "partition, or GroupNorm in place of BatchNorm. The model's error was: "
                f"{error.__cause__}"
            ) from error

    def _notes_on_last_layer(self, scores: Tensor) -> list[str]:
        if not self.dataset.classes or scores.shape[1] < 2:
            return []
        values = scores.detach()
        sums_to_one = torch.allclose(values.sum(dim=1).float(), torch.ones(len(values)))
        if sums_to_one and (values >= 0).all():
            ending = "a softmax"
        elif scores.grad_fn and scores.grad_fn.name().startswith("Sigmoid"):
            ending = "a sigmoid"
        else:
            return []
        return [
            f'The model "{self.kind}" ends in {ending}, but the loss applies a softmax of its own. So it '
            "will learn slowly, or not at all. Remove its last layer."
        ]

    def _refusal(self, reason: str) -> SettingError:
        return SettingError("model.kind", f'= "{self.kind}" {reason}')
