"""Which device each of Flower's nodes is. Their ids are random, and differ from run to run."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from flwr.app import ConfigRecord, Context, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from airfed.core.errors import InputError

USE_STABLE_ID = "Write ClientApp(mods=[airfed.flower.stable_id]), with any other mods after it."
_TAG = "airfed"
_ROLL_CALL = "airfed-roll-call"


def stable_id(
    message: Message, context: Context, call_next: Callable[[Message, Context], Message]
) -> Message:
    """Tell `OverLink` the `partition-id` of each client, so that it is the same device in every run.

    This is a client mod, which Flower calls around each of the client's functions. Put it first among the
    mods, since it also answers the server's roll call, which is not meant for the others.

    Args:
        message: What the server sent.
        context: The node's context. Its `node_config` must hold a `partition-id`, counted from 0.
        call_next: The next mod, or the client's own function.

    Example:
        >>> from flwr.clientapp import ClientApp
        >>> from airfed.flower import stable_id
        >>> client = ClientApp(mods=[stable_id])
    """
    tag = ConfigRecord({"device": _partition_id(context)})
    if _ROLL_CALL in message.content:
        return Message(RecordDict({_TAG: tag}), reply_to=message)
    reply = call_next(message, context)
    if not reply.has_error():
        reply.content[_TAG] = tag
    return reply


def _partition_id(context: Context) -> int:
    fix = "Start each SuperNode with a number of its own, counted from 0: --node-config 'partition-id=0'."
    if "partition-id" not in context.node_config:
        raise InputError(f"stable_id needs a partition-id in the node's config, which has none. {fix}")
    given = context.node_config["partition-id"]
    digits = str(given).removesuffix(".0")
    if not digits.isdecimal():
        raise InputError(f"stable_id cannot take partition-id = {given!r} for the number of a device. {fix}")
    return int(digits)


def is_tagged(reply: Message) -> bool:
    return not reply.has_error() and _TAG in reply.content


class Roster:
    """What one run has learnt about its nodes."""

    def __init__(self) -> None:
        self._devices: dict[int, int] = {}
        self._made_up: dict[int, int] = {}
        self._called: set[int] = set()

    def by_stable_id(self, replies: Sequence[Message]) -> dict[int, Message]:
        """Return tagged replies in the order of their devices."""
        by_device = {int(reply.content[_TAG]["device"]): reply for reply in replies}
        if len(by_device) < len(replies) or any(device < 0 for device in by_device):
            raise InputError("Each node needs a partition-id of its own, counted from 0.")
        self._devices |= {reply.metadata.src_node_id: device for device, reply in by_device.items()}
        return dict(sorted(by_device.items()))

    def by_first_reply(self, replies: Sequence[Message]) -> dict[int, Message]:
        """Return replies without tags, with their nodes numbered as they first replied."""
        by_node = {reply.metadata.src_node_id: reply for reply in replies}
        for node in sorted(by_node):
            self._made_up.setdefault(node, len(self._made_up))
        return dict(sorted((self._made_up[node], reply) for node, reply in by_node.items()))

    def strangers(self, grid: Grid) -> list[int]:
        """Return the nodes that have not told their partition-id."""
        return [node for node in grid.get_node_ids() if node not in self._devices]

    def call_roll(self, grid: Grid, timeout: float | None) -> None:
        """Ask each new node for its partition-id. Nobody trains."""
        # To a client without `stable_id` the call is a faulty message, so one node must answer first.
        if not (self._devices or self._called):
            self._call(grid, self.strangers(grid)[:1], timeout)
        if self._devices:
            self._call(grid, [node for node in self.strangers(grid) if node not in self._called], timeout)

    def _call(self, grid: Grid, nodes: list[int], timeout: float | None) -> None:
        if not nodes:
            return
        self._called.update(nodes)
        # Flower runs a mod only around a function that the client has, and each client can train.
        calls = [Message(RecordDict({_ROLL_CALL: ConfigRecord()}), node, MessageType.TRAIN) for node in nodes]
        replies = grid.send_and_receive(calls, timeout=timeout)
        self.by_stable_id([reply for reply in replies if is_tagged(reply)])

    def place(self, node: int) -> tuple[float, int]:
        """Return a key that sorts nodes by their devices, and strangers last."""
        return self._devices.get(node, math.inf), node


class OrderedGrid:
    """A grid that lists its nodes by device, so that the same draws sample the same devices."""

    def __init__(self, grid: Grid, roster: Roster) -> None:
        self._grid = grid
        self._roster = roster

    def get_node_ids(self) -> list[int]:
        return sorted(self._grid.get_node_ids(), key=self._roster.place)

    def __getattr__(self, name: str) -> Any:
        # Through `object`, or a copy that has no grid yet would ask itself without end.
        return getattr(object.__getattribute__(self, "_grid"), name)
