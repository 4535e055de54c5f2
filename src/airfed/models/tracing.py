"""Reading a module as a plain chain of layers, by running it on stand-ins for tensors (torch.fx)."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import fx, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from airfed.core.errors import first_line
from airfed.core.streams import generator_state, seeded
from airfed.models.contents import has_gradient_hooks
from airfed.models.layers import Dropout, Shape, Slot, StackLayer, Weighted
from airfed.models.recognising import READERS, Obstacle
from airfed.models.stack import Stack, shape_after
from airfed.plugins.naming import fingerprint

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_OTHER_BATCHES = (1, 100_003)
"""A network that tells small batches from large ones shows it at one of these."""


def trace(network: nn.Module, input_shape: Shape, batch: int) -> Stack:
    """Return the layers that `network` applies in training, or raise an `Obstacle`.

    Give it a network of its own. A copy would not do, since its closures belong to the original.
    """
    _require_no_hooks(network)
    slots = _slots(network)
    with _watched(network):

        def layers_at(size: int, *, training: bool) -> list[StackLayer]:
            return _Tracer(slots).layers_of(network.train(training), (size, *input_shape))

        layers = layers_at(batch, training=True)
        without_dropout = [layer for layer in layers if not isinstance(layer, Dropout)]
        in_evaluation = layers_at(batch, training=False)
        if any(isinstance(layer, Dropout) for layer in in_evaluation):
            raise Obstacle("keeps its dropout on in evaluation, as `F.dropout` does without `training`")
        if in_evaluation != without_dropout:
            raise Obstacle("differs between training and evaluation in more than its dropout")
        for size in _OTHER_BATCHES:
            if layers_at(size, training=True) != layers or layers_at(size, training=False) != without_dropout:
                raise Obstacle("depends on the size of the batch")
    used = [
        slot for layer in layers if isinstance(layer, Weighted) for slot in (layer.weight, layer.bias) if slot
    ]
    if sorted(used) != list(slots.values()):
        raise Obstacle("uses a parameter twice, or not at all")
    return Stack(tuple(layers), input_shape, tuple(slots.items()))


def is_static(network: nn.Module) -> bool:
    """Tell whether every training pass makes the same calls to PyTorch, and does nothing else."""
    try:
        _require_no_hooks(network)
        with _watched(network):
            _graph_of(network.train(), fx.Tracer())
    except Obstacle:
        return False
    return True


def _graph_of(network: nn.Module, tracer: fx.Tracer) -> fx.Graph:
    # As a child, it is called as in training: with one argument, and through `__call__`.
    parent = nn.Sequential(network)
    try:
        return tracer.trace(parent)
    finally:
        # A trace leaves cycles of references, which would hold the weights until garbage is next collected.
        del parent[0]
        tracer.submodule_paths = None
        tracer.tensor_attrs = {}


def _require_no_hooks(network: nn.Module) -> None:
    on_layers = any(getattr(part, hooks) for part in network.modules() for hooks in _HOOKS)
    on_all_modules = any(getattr(nn.modules.module, f"_global{hooks}") for hooks in _HOOKS)
    if on_layers or on_all_modules or has_gradient_hooks(network):
        raise Obstacle("has hooks, of its own or from a tool such as `weight_norm`")
    if any("forward" in vars(part) for part in network.modules()):
        raise Obstacle("has a `forward` that was replaced or compiled")


def _slots(network: nn.Module) -> dict[str, Slot]:
    """The state must hold nothing but trained weights, each once and all of one type."""
    for part in network.modules():
        if any(True for _ in part.buffers(recurse=False)):
            raise Obstacle(f"has buffers, in {type(part).__name__}")
    parameters = dict(network.named_parameters())
    if not all(weight.requires_grad for weight in parameters.values()):
        raise Obstacle("has frozen parameters")
    if list(network.state_dict()) != list(parameters):
        raise Obstacle("has tied weights, or a state other than its parameters")
    if len({weight.dtype for weight in parameters.values()}) > 1:
        raise Obstacle("has parameters of several types")
    slots = {}
    start = 0
    for name, weight in parameters.items():
        slots[name] = Slot(start, tuple(weight.shape))
        start += weight.numel()
    return slots


class _ParameterGuard(TorchFunctionMode):
    """A trace records nothing of what is done with the real parameters, as `self.parameters()` gives them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = list(tree_leaves((args, kwargs)))
        is_traced = any(isinstance(one, fx.Proxy) for one in given)
        attribute = getattr(getattr(func, "__self__", None), "__name__", None)
        only_looks = attribute in ("device", "dtype", "shape", "ndim", "requires_grad")
        if any(isinstance(one, nn.Parameter) for one in given) and not (is_traced or only_looks):
            raise Obstacle("reads or changes its parameters outside its layers")
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _watched(network: nn.Module) -> Iterator[None]:
    """Trace in here. Whatever Python draws or remembers is an obstacle: a trace would freeze it."""
    try:
        state = fingerprint(network.train())
        with seeded(0), torch.enable_grad():
            undrawn = generator_state()
            with _ParameterGuard():
                yield
            if generator_state() != undrawn:
                raise Obstacle("draws random numbers other than dropout's")
        if fingerprint(network.train()) != state:
            raise Obstacle("changes a value of its own while it runs")
    except Obstacle:
        raise
    except Exception as error:  # The user's code may fail in any way on a stand-in.
        cause = first_line(error)
        raise Obstacle(f"cannot be traced ({cause})") from error


class _StandIn(fx.Proxy):
    """It knows its shape, so that `x.view(len(x), -1)` and its like leave no trace of their own."""

    shape: torch.Size

    def __len__(self) -> int:
        return self.shape[0]

    def size(self, dim: int | None = None) -> torch.Size | int:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return len(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)


class _Tracer(fx.Tracer):
    """Turns each call into a layer as it is made."""

    def __init__(self, slots: Mapping[str, Slot]) -> None:
        super().__init__()
        self._slots = slots
        self._layers: list[StackLayer] = []
        self._latest: fx.Node | None = None
        self._shape: Shape = ()

    def layers_of(self, network: nn.Module, shape: Shape) -> list[StackLayer]:
        self._shape = shape
        *_, output = _graph_of(network, self).nodes
        self._require_chain(output)
        return self._layers

    def call_module(self, m: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        """Go into every module, even one that is made on the spot."""
        return forward(*args, **kwargs)

    def create_arg(self, a: Any) -> Any:
        return super().create_arg(a.item() if isinstance(a, np.generic) else a)

    def proxy(self, node: fx.Node) -> fx.Proxy:
        stand_in = _StandIn(node, self)
        if node.op == "get_attr":
            stand_in.shape = torch.Size(self._argument(node).shape)
            return stand_in
        if node.op != "placeholder":
            self._read(node)
        self._latest = node
        stand_in.shape = torch.Size(self._shape)
        return stand_in

    def _read(self, call: fx.Node) -> None:
        name = f".{call.args[1]}" if call.target is getattr else getattr(call.target, "__name__", call.target)
        if call.target not in READERS:
            raise Obstacle(f"uses `{name}`")
        if not torch.is_grad_enabled():
            raise Obstacle("has a part without a gradient, or with one of its own")
        if any(map(torch.is_autocast_enabled, ("cpu", "cuda"))):
            raise Obstacle("uses autocast")
        self._require_chain(call)
        arguments, keywords = fx.map_arg((call.args[1:], call.kwargs), self._argument)
        try:
            layer = READERS[call.target](self._shape, *arguments, **keywords)
        except TypeError as error:
            raise Obstacle(f"uses `{name}` in a form that is not recognised") from error
        if layer:
            self._layers.append(layer)
            self._shape = (self._shape[0], *shape_after(layer, self._shape[1:]))

    def _require_chain(self, node: fx.Node) -> None:
        if not node.args or node.args[0] is not self._latest:
            raise Obstacle("is not one chain of layers")

    def _argument(self, node: fx.Node) -> Any:
        name = str(node.target).removeprefix("0.")
        if node.op != "get_attr" or name not in self._slots:
            raise Obstacle("has a layer whose weights are not its parameters")
        return self._slots[name]
