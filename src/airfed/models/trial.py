"""Trying the user's network on a few samples, to learn its facts or to refuse it before its run starts."""

import contextlib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from airfed.core.errors import RunError, SettingError, first_line
from airfed.core.memory import require_memory
from airfed.core.streams import Streams, seeded
from airfed.data.dataset import Dataset, Samples
from airfed.kernels.devices import full_precision
from airfed.models.activations import measure_activations
from airfed.models.buffers import count_changed
from airfed.models.calling import adapted, is_never_read, logits_in
from airfed.models.contents import (
    attributes_of,
    is_generator,
    overlapping,
    shapes_of,
    untrained_names,
    wind_forward,
)
from airfed.models.grouped import Grouped
from airfed.models.one_by_one import OneByOne
from airfed.models.probing import (
    FEW_SAMPLES,
    Build,
    ResultHook,
    fault_of_outputs,
    few_inputs,
    float_type,
    has_form,
    input_type,
    perturb,
    shape_lazy_layers,
    takes_indices,
)
from airfed.models.recognising import Obstacle
from airfed.models.reference import Reference
from airfed.models.speedup_checks import allows_channels_last, allows_threads
from airfed.models.stack import REFERENCE, rewritten
from airfed.models.steps import as_vector, one_torch_thread, trained_parameters
from airfed.models.tracing import trace
from airfed.plugins.blame import blaming
from airfed.training.task import ModelFacts

_BATCH = 4
_MOST_TRACED_BYTES = 40 * 10**6
"""Checking a trace takes more memory than training does, and so large a model gains little from it."""
_COPIES, _COPIES_WITH_A_TRACE, _FROZEN_COPIES = 12, 32, 3
"""How many times its parameters a model's trial takes."""
_RENEWED = 'changes "{}" as it runs, so each device begins each round with a new network'
_SAVED_TYPES = {
    *(torch.float16, torch.float32, torch.float64, torch.complex64),
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
}
"""What the server can average, and a checkpoint can hold."""


def try_out(kind: str, build: Build, dataset: Dataset, batches: Collection[int]) -> ModelFacts:
    """Return the facts of a network that trains as in plain PyTorch. `batches` has the run's batch sizes."""

    def build_seeded(returns_logits: bool = False) -> nn.Module:
        with seeded(0):
            return adapted(build(), dataset.input_names, returns_logits=returns_logits)

    with seeded(0), full_precision(), one_torch_thread(), torch.enable_grad():
        spare = build_seeded()
        _require_memory(kind, spare)
        dtype = input_type(spare, dataset)
        were_integers = dataset.train.inputs.dtype.kind in "iu" or dataset.scaled_bytes
        indexes = were_integers and takes_indices(spare, dataset.input_shape)
        if indexes and dataset.scaled_bytes:
            raise SettingError(
                "data",
                f'has uint8 inputs, which are divided by 255 as pixels, but the model "{kind}" takes them '
                "for whole numbers or indices. Give them as int64, as with x.astype(numpy.int64). If they "
                "are pixels, give them as floats from 0 to 1.",
            )
        returns_logits = _returns_logits(spare, dataset, dtype)
        del spare
        facts = _ModelTrial(kind, lambda: build_seeded(returns_logits), dataset, dtype).facts(batches)
    return replace(
        facts, takes_indices=indexes, input_names=dataset.input_names, returns_logits=returns_logits
    )


def _require_memory(kind: str, network: nn.Module) -> None:
    trained, frozen = _parameter_bytes(network)
    copies = _COPIES if _has_too_many_to_trace(network) else _COPIES_WITH_A_TRACE
    require_memory(
        copies * trained + _FROZEN_COPIES * frozen, f'Trying the model "{kind}"', "Use a smaller one."
    )


def _parameter_bytes(network: nn.Module) -> tuple[int, int]:
    """Return those of the trained and of the frozen ones. A lazy layer has none yet."""
    shaped = [weight for weight in network.parameters() if not nn.parameter.is_lazy(weight)]
    trained = sum(weight.nbytes for weight in shaped if weight.requires_grad)
    return trained, sum(weight.nbytes for weight in shaped) - trained


def _has_too_many_to_trace(network: nn.Module) -> bool:
    return _parameter_bytes(network)[0] > _MOST_TRACED_BYTES


def _returns_logits(network: nn.Module, dataset: Dataset, dtype: torch.dtype) -> bool:
    network.eval()
    # The trial proper tells of any error.
    with contextlib.suppress(Exception), torch.no_grad():
        return logits_in(network(few_inputs(dataset, dtype))) is not None
    return False


def refusal(kind: str, reason: str) -> SettingError:
    return SettingError("model.kind", f'= "{kind}" {reason}')


def refuse_ties(kind: str, network: nn.Module) -> None:
    if names := overlapping(network):
        raise refusal(
            kind,
            'keeps "{}" and "{}" in the same memory, but the link would deliver other values for each. Use '
            "one parameter in both places, as in `second.weight = first.weight` or "
            "`functional.linear(x, first.weight.t())`.".format(*names),
        )


@dataclass
class _ModelTrial:
    kind: str
    build: Build
    dataset: Dataset
    input_type: torch.dtype
    is_lazy: bool = False

    def facts(self, batches: Collection[int]) -> ModelFacts:
        self._check_evaluation(self.build())
        try:
            facts = self._check_training(_BATCH)
        except RunError:
            # It may need a whole batch.
            facts = self._check_training(max(batches, default=_BATCH))
        if 1 in batches:
            self._check_lone_sample()
        return facts

    def _network(self) -> nn.Module:
        """Return a new one, as a run gets it."""
        network = self.build()
        if self.is_lazy:
            with seeded(0):
                shape_lazy_layers(network, self.dataset, self.input_type)
        return network

    def _inputs(self) -> Tensor:
        return few_inputs(self.dataset, self.input_type)

    def _check_evaluation(self, network: nn.Module) -> None:
        self._check_types(network)
        shapes = shapes_of(network)
        network.eval()
        try:
            with blaming(self.kind), torch.no_grad():
                outputs = network(self._inputs())
        except RunError as error:
            if re.search("cuda|nvidia", str(error.__cause__), re.IGNORECASE):
                raise self._refusal(
                    "names a GPU in its `forward`, but every model is first tried on the CPU. Make new "
                    f"tensors on the input's device, as in `.to(x.device)`. Its error was: {error.__cause__}"
                ) from error
            self._refuse_other_layout(network)
            raise
        if not has_form(outputs, len(FEW_SAMPLES), self.dataset.classes):
            self._refuse_other_layout(network)
        self.is_lazy = shapes_of(network) != shapes
        for name, value in network.state_dict().items():
            if nn.parameter.is_lazy(value):
                raise self._refusal(f'never uses its lazy layer "{name}", which so has no shape. Remove it.')
        refuse_ties(self.kind, network)
        self._check_named_inputs(network)
        self._check_outputs(network, self._inputs())

    @torch.no_grad()
    def _check_named_inputs(self, network: nn.Module) -> None:
        """One that is the same everywhere, as a tokeniser's `token_type_ids` may be, can go unread."""
        names = self.dataset.input_names
        for number, name in enumerate(names if len(names) > 1 else ()):
            if np.ptp(self.dataset.train.inputs[:, number]) and is_never_read(network, self._inputs(), name):
                raise self._refusal(f'never reads the input "{name}". Check its spelling, or remove it.')

    def _check_types(self, network: nn.Module) -> None:
        types = {one.dtype for one in network.parameters() if one.is_floating_point() or one.is_complex()}
        if types - {torch.float32, torch.float64}:
            raise self._refusal("must have float32 or float64 parameters. Convert it with `.float()`.")
        for name, value in network.state_dict().items():
            if not torch.is_tensor(value):
                raise self._refusal("has extra state that is not a tensor. Keep it in a buffer.")
            if value.layout != torch.strided or value.dtype not in _SAVED_TYPES:
                raise self._refusal(
                    f'has the buffer "{name}" of {value.dtype} in the layout {value.layout}, which cannot be '
                    "averaged and stored. If it is constant, register it with persistent=False."
                )

    def _refuse_other_layout(self, network: nn.Module) -> None:
        if self.dataset.input_names:
            return
        for code, inputs in _with_channels_first(self.dataset.train.inputs[FEW_SAMPLES]).items():
            with contextlib.suppress(RunError):
                with blaming(self.kind), torch.no_grad():
                    outputs = network(torch.tensor(inputs).to(self.input_type))
                if has_form(outputs, len(inputs), self.dataset.classes):
                    raise self._refusal(
                        f"cannot take inputs of shape {self.dataset.input_shape}, but takes "
                        f"{inputs.shape[1:]}, with the channel axis first. Give the inputs as {code}."
                    )

    def _check_outputs(self, network: nn.Module, inputs: Tensor) -> None:
        with blaming(self.kind):
            fault = fault_of_outputs(network, inputs, self.dataset.classes)
        if fault:
            raise self._refusal(fault)

    def _check_training(self, batch: int) -> ModelFacts:
        reference = Reference.on(self._network, self.dataset, batch, self.input_type)
        network = self._network()
        parameters = sum(weight.numel() for weight in trained_parameters(network))
        if not parameters:
            raise self._refusal("has no parameters to train.")
        autocasts: list[bool] = []
        with ResultHook(lambda _: autocasts.append(torch.is_autocast_enabled("cpu"))):
            self._check_outputs(network, reference.feed.train.inputs[:batch])

        with blaming(self.kind):
            activations = measure_activations(network, reference.feed.train.inputs)
        value_bytes = float_type(network).itemsize
        _, frozen_bytes = _parameter_bytes(network)
        # The checks below build their own, and a large model leaves no room for one more.
        del network

        with blaming(self.kind):
            buffer_values, changing, records = self._follow_state(reference)
            obstacle = _RENEWED.format(records[0]) if records else self._obstacle(batch)
            if obstacle:
                renew = self._network if records else None
                self._refuse_difference(
                    reference.difference(OneByOne([self._network()], reference.feed, changing, renew))
                )
        # All threads share autocast's rounded weights, and each drops them while the others need them.
        needs_one_thread = any(autocasts) or bool(records)
        if obstacle and not needs_one_thread:
            needs_one_thread = not allows_threads(self._network, reference.feed, batch)
        return ModelFacts(
            parameters,
            buffer_values,
            input_type=self.input_type,
            is_lazy=self.is_lazy,
            changing=changing,
            needs_one_thread=needs_one_thread,
            keeps_records=bool(records),
            takes_channels_last=allows_channels_last(self._network, reference.feed, batch),
            value_bytes=value_bytes,
            frozen_bytes=frozen_bytes,
            activations=activations,
            obstacle=obstacle,
        )

    def _follow_state(self, reference: Reference) -> tuple[int, frozenset[str], list[str]]:
        """Return `buffer_values`, `changing` and the records, and refuse state that devices cannot share."""
        network = self._network()
        shapes = shapes_of(network)
        attributes = attributes_of(network)
        start = network.state_dict()
        untrained = {name: start[name].clone() for name in untrained_names(network)}
        reference.train(network, device=0)
        if reshaped := {name for name, _ in shapes.items() ^ shapes_of(network).items()}:
            raise self._refusal(
                f'changes the shape or type of "{min(reshaped)}" in training, so devices cannot share it.'
            )
        buffer_values = count_changed(untrained, [network.state_dict()])
        changing = _changed(untrained, network)
        records = self._records(reference, network, attributes)
        network.eval()
        with torch.no_grad():
            network(self._inputs())
        return buffer_values, changing | _changed(untrained, network), records

    def _records(self, reference: Reference, used: nn.Module, initial: Mapping[str, object]) -> list[str]:
        """Return the attributes that pile up from device to device, and refuse those that act on the numbers.

        `used` has served a device, and had the `initial` attributes before.
        """
        changed = _differing(attributes_of(used), initial)
        if not changed:
            return []
        fresh = self._network()
        acts = not reference.agree(used, fresh)
        # A cache, or the last pass's features, would be the same in both.
        records = _differing(attributes_of(used), initial, attributes_of(fresh))
        if records and not acts:
            try:
                wind_forward(used, records)
                acts = not reference.agree(used, self._network())
            except Exception:  # A counter may be an index.
                acts = True
        if acts or any(is_generator(used, name) for name in records):
            names = " and ".join(f'"{name}"' for name in (records or changed)[:3])
            raise self._refusal(
                f"changes {names} as it runs, outside its state_dict, so one device's results would depend "
                "on those before it. Keep no state in attributes: use `register_buffer`, without "
                "persistent=False, or reset it in each `forward`. Draw random numbers from a global "
                "generator, which airfed seeds."
            )
        return records

    def _obstacle(self, batch: int) -> str | None:
        """Return what keeps the network off the fast path, or None if its trace trains as it does.

        The trace adds in another order. Only float64 and random numbers keep that from flipping a ReLU.
        """
        if self.dataset.input_names:
            return "takes named inputs"
        network = self._network()
        if _has_too_many_to_trace(network):
            return f"has more than {_MOST_TRACED_BYTES / 1e6:g} MB of parameters"
        try:
            traced = trace(network, self.dataset.input_shape, batch)
        except Obstacle as obstacle:
            return str(obstacle)
        stack = rewritten(traced, classifies=bool(self.dataset.classes))
        noise = _noise_like(self.dataset, 2 * batch)
        reference = Reference.on(lambda: self._network().double(), noise, batch, torch.float64)
        perturb(network.double(), 1)
        params = as_vector(trained_parameters(network))
        try:
            difference = reference.difference(Grouped(stack, params, reference.feed, REFERENCE, threads=1))
        except Exception as error:  # The user's code may fail in any way.
            cause = first_line(error)
            return f"cannot be checked against its trace ({cause})"
        return difference and f"gives other numbers than its trace, first in {difference}"

    def _refuse_difference(self, difference: str | None) -> None:
        if difference:
            raise self._refusal(
                f"would not train as in plain PyTorch: after a few steps, {difference} differs. A model must "
                "keep all that changes in its parameters and buffers, train the same parameters in every "
                "step, and draw only from the global generators of PyTorch, NumPy or Python."
            )

    def _check_lone_sample(self) -> None:
        network = self._network()
        try:
            with blaming(self.kind):
                network(self._inputs()[:1])
        except RunError as error:
            raise self._refusal(
                "cannot train on a batch of one sample, but training.batch_size is 1, or the partition "
                "leaves a device with one sample. Use larger batches, fewer devices or a more even "
                "partition, or GroupNorm in place of BatchNorm. The model's error was: "
                f"{error.__cause__}"
            ) from error

    def _refusal(self, reason: str) -> SettingError:
        return refusal(self.kind, reason)


def _with_channels_first(inputs: np.ndarray) -> dict[str, np.ndarray]:
    """Return the ways in which a convolution might take these inputs, each under the code that gives it."""
    ways = {"x[:, None]": inputs[:, None]}
    if inputs.ndim > 2:
        ways["numpy.moveaxis(x, -1, 1)"] = np.moveaxis(inputs, -1, 1)
    return ways


def _changed(before: dict[str, Tensor], network: nn.Module) -> frozenset[str]:
    state = network.state_dict()
    return frozenset(name for name, value in before.items() if not value.equal(state[name]))


def _differing(attributes: Mapping[str, object], *others: Mapping[str, object]) -> list[str]:
    return [name for name, value in attributes.items() if all(value != other.get(name) for other in others)]


def _noise_like(dataset: Dataset, count: int) -> Dataset:
    generator = Streams(0).generator()
    inputs = generator.normal(size=(count, *dataset.input_shape))
    classes = dataset.classes
    targets = generator.integers(classes, size=count) if classes else generator.normal(size=count)
    return replace(dataset, train=Samples(inputs, targets))
