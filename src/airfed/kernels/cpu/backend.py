"""The backend of the CPU. Its kernels are imported on first use, since Numba is slow to load."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from airfed.kernels.backend import Address, Inversion, Planes, PlaneWaves
from airfed.kernels.cpu.alignment import aligned_floats

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Numba:
    name = "numba"
    chunk_gains = 2**20
    """8 MB: within the last cache, yet enough to hide the Python around the fading."""
    room = 1

    @property
    def notes(self) -> set[str]:
        return set()

    def threads(self, allowed: int) -> int:
        return allowed

    def place(self, array: np.ndarray) -> np.ndarray:
        return array

    def number(self, value: float | Tensor) -> float:
        return float(value)

    def empty(self, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        return np.empty(shape, dtype)

    def draw_tied_to_first(self, address: Address, tie: np.ndarray) -> Planes:
        from airfed.kernels.cpu import fading

        planes = _empty_planes(address, len(tie))
        fading.draw_tied_to_first(*_place_of(address), tie, *planes)
        return planes

    def draw_mixed(self, address: Address, factor: np.ndarray) -> Planes:
        from airfed.kernels.cpu import fading

        planes = _empty_planes(address, len(factor))
        fading.draw_mixed(*_place_of(address), factor, *planes)
        return planes

    def draw_blocks(self, address: Address, blocks: np.ndarray, share: float) -> Planes:
        from airfed.kernels.cpu import fading

        planes = _empty_planes(address, len(blocks))
        fading.draw_blocks(*_place_of(address), blocks, share, *planes)
        return planes

    def sum_waves(
        self, waves: PlaneWaves, places: np.ndarray, times: np.ndarray, ports: np.ndarray
    ) -> Planes:
        from airfed.kernels.cpu.waves import sum_waves

        real, imag = np.empty((2, *ports.shape, waves.phases.shape[1]), np.float32)
        sum_waves(*waves, places, times, ports, real, imag)
        return real, imag

    def spread_taps(self, taps: Planes, response: tuple[np.ndarray, np.ndarray]) -> Planes:
        from airfed.kernels.cpu import fading

        count, subcarriers = response[0].shape
        out = np.empty((2, *taps[0].shape[:-1], subcarriers), np.float32)
        rows = (plane.reshape(-1, count) for plane in taps)
        fading.spread_taps(*rows, *response, *out.reshape(2, -1, subcarriers))
        return out[0], out[1]

    def score_ports(self, gains: Planes, floor: np.float32) -> tuple[np.ndarray, np.ndarray]:
        from airfed.kernels.cpu import fading

        *shape, subcarriers = gains[0].shape
        cost = np.empty(shape, np.float32)
        kept = np.empty(shape, np.int32)
        rows = (plane.reshape(-1, subcarriers) for plane in gains)
        fading.score_ports(*rows, floor, cost.reshape(-1), kept.reshape(-1))
        return cost, kept

    def gather_power(self, gains: Planes, ports: np.ndarray, power: np.ndarray, first_slot: int) -> None:
        from airfed.kernels.cpu import fading

        fading.gather_power(*gains, ports, power, first_slot)

    def invert(
        self, power: Tensor, floor: np.float32, values: Tensor, weights: Tensor, subcarriers: int
    ) -> Inversion:
        import torch

        from airfed.kernels.cpu import fading

        arrays = (tensor.contiguous().numpy() for tensor in (values, weights))
        return Inversion(*map(torch.from_numpy, fading.invert(power.numpy(), floor, *arrays, subcarriers)))

    def pooled_convolution(self, images: Tensor, weight: Tensor, bias: Tensor | None, padding: int) -> Tensor:
        from airfed.kernels.cpu.pooled_convolution import CpuPooledConvolution

        bias = weight.new_zeros(weight.shape[:2]) if bias is None else bias
        return CpuPooledConvolution.apply(images, weight, bias, padding)


def _place_of(address: Address) -> tuple[np.ndarray, int, np.ndarray]:
    return address.key, address.symbols.start, address.devices


def _empty_planes(address: Address, ports: int) -> Planes:
    planes = aligned_floats(2, len(address.symbols), len(address.devices), ports, address.subcarriers)
    return planes[0], planes[1]
