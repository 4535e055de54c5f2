"""The kernels as plain operations on tensors."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from airfed.kernels.arrays import at_ports, by_symbol
from airfed.kernels.backend import Address, Array, Inversion, Planes, PlaneWaves
from airfed.kernels.devices import allows_tf32, upload
from airfed.kernels.plain import gaussians


class Plain:
    """On a GPU, each size is as large as is safe in a few GB. On the CPU it serves as a reference."""

    name = "torch"

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.chunk_gains = 2**20 if device.type == "cpu" else 2**25
        self.room = 1 if device.type == "cpu" else 64
        self.notes: set[str] = set()

    def threads(self, allowed: int) -> int:
        return allowed if self.device.type == "cpu" else 1

    def place(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)

    def number(self, value: float | Tensor) -> float | Tensor:
        return value

    def empty(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        return torch.empty(shape, dtype=getattr(torch, dtype), device=self.device)

    def draw_independent(self, address: Address, modes: int) -> Tensor:
        """Return Gaussians [2, symbol, device, mode, subcarrier], of which every draw is made."""
        return gaussians.draw(address, modes, self.device)

    def draw_tied_to_first(self, address: Address, tie: np.ndarray) -> Planes:
        own, shared = self.place(np.array([np.sqrt(1 - tie * tie), tie], np.float32))[..., None]
        modes = self.draw_independent(address, len(tie))
        real, imag = own * modes + shared * modes[..., :1, :]
        return real, imag

    def draw_mixed(self, address: Address, factor: np.ndarray) -> Planes:
        real, imag = _product(self.place(factor), self.draw_independent(address, factor.shape[1]))
        return real, imag

    def draw_blocks(self, address: Address, blocks: np.ndarray, share: float) -> Planes:
        ports = len(blocks)
        modes = self.draw_independent(address, ports + int(blocks[-1]) + 1)
        centres = modes.index_select(3, self.place(ports + blocks))
        real, imag = math.sqrt(1 - share) * modes[..., :ports, :] + math.sqrt(share) * centres
        return real, imag

    def sum_waves(
        self, waves: PlaneWaves, places: np.ndarray, times: np.ndarray, ports: np.ndarray
    ) -> Planes:
        phases, slopes, shifts = (self.place(part)[:, None] for part in waves)
        place = self.place(places[ports])[..., None]
        time = self.place(times)[:, None, :, None]
        real, imag = torch.zeros((2, *ports.shape, phases.shape[2]), device=self.device)
        count = phases.shape[3]
        # One wave at a time, which bounds the memory.
        for wave in range(count):
            turns = phases[..., wave] + slopes[..., wave] * place + shifts[..., wave] * time
            angle = 2 * math.pi * (turns - turns.round()).float()
            real += angle.cos()
            imag += angle.sin()
        return real / math.sqrt(count), imag / math.sqrt(count)

    def spread_taps(self, taps: Planes, response: tuple[np.ndarray, np.ndarray]) -> Planes:
        x, y = taps
        a, b = map(self.place, response)
        return _product(x, a) - _product(y, b), _product(x, b) + _product(y, a)

    def score_ports(self, gains: Planes, floor: np.float32) -> tuple[Tensor, Tensor]:
        power = _power(*gains)
        keep = power >= float(floor)
        return torch.where(keep, 1 / power, 0).sum(-1), keep.sum(-1)

    def gather_power(self, gains: Planes, ports: np.ndarray, power: Tensor, first_slot: int) -> None:
        chosen = _power(*(at_ports(plane, ports) for plane in gains)).transpose(0, 1).flatten(1)
        power[:, first_slot : first_slot + chosen.shape[1]] = chosen

    def invert(
        self, power: Tensor, floor: np.float32, values: Tensor, weights: Tensor, subcarriers: int
    ) -> Inversion:
        keep = power >= float(floor)
        inverse = torch.where(keep, 1 / power, 0).double()
        sent = weights[:, None] * values * keep
        load = by_symbol(sent.square() * inverse, subcarriers)
        return Inversion(sent.sum(0), by_symbol(inverse, subcarriers), load, keep.sum(1).double())

    def pooled_convolution(self, images: Tensor, weight: Tensor, bias: Tensor | None, padding: int) -> Tensor:
        devices = len(images)
        together = images.transpose(0, 1).flatten(1, 2).contiguous(memory_format=torch.channels_last)
        convolved = functional.conv2d(together, weight.flatten(0, 1), padding=padding, groups=devices)
        # The bias and ReLU commute with the maximum, after which they have a quarter of the work.
        pooled = functional.max_pool2d(convolved, 2)
        if bias is not None:
            pooled = pooled + bias.reshape(-1, 1, 1)
        return pooled.relu().unflatten(1, (devices, -1)).transpose(0, 1)


def _power(real: Array, imag: Array) -> Tensor:
    return real * real + imag * imag


def _product(left: Tensor, right: Tensor) -> Tensor:
    """In float64 where TF32 is allowed, which is meant for training and would change the channel."""
    return (left.double() @ right.double()).float() if allows_tf32() else left @ right
