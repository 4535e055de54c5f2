"""The backend of a GPU: plain PyTorch, with Triton in the places where that is slow.

Before a kernel first serves for some sizes, it is checked against plain PyTorch on the CPU, on a small case
of those sizes.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from airfed.kernels.backend import Address, Planes
from airfed.kernels.devices import allows_tf32
from airfed.kernels.first_use import failure_of, require_close
from airfed.kernels.plain.backend import Plain

_REFERENCE = Plain(torch.device("cpu"))
_TOLERANCE = 1e-5
_LANES = 16
_TRIAL_SAMPLES = 3


@dataclass(frozen=True)
class _Trial:
    """The address of a check."""

    subcarriers: int
    key: np.ndarray = field(default_factory=lambda: np.random.SeedSequence(0).generate_state(4))
    symbols: range = range(5, 8)
    devices: np.ndarray = field(default_factory=lambda: np.array([0, 7, 3]))


class Triton(Plain):
    name = "triton"

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._failures: dict[Hashable, str | None] = {}

    def _trusts(self, kernel: str, sizes: Hashable, check: Callable[[], None]) -> bool:
        if (kernel, sizes) not in self._failures:
            self._failures[kernel, sizes] = failure_of(check, f"The Triton kernel for {kernel}")
        if note := self._failures[kernel, sizes]:
            self.notes.add(note)
        return not note

    def draw_independent(self, address: Address, modes: int) -> Tensor:
        def draw(address: Address) -> Tensor:
            from airfed.kernels.gpu import fading

            return fading.draw_independent(address, modes, self.device)

        def check() -> None:
            trial = _Trial(address.subcarriers)
            require_close([draw(trial)], [_REFERENCE.draw_independent(trial, modes)], _TOLERANCE)

        if self._trusts("Gaussians", (modes, address.subcarriers), check):
            return draw(address)
        return super().draw_independent(address, modes)

    def draw_tied_to_first(self, address: Address, tie: np.ndarray) -> Planes:
        def draw(address: Address, tie: np.ndarray) -> Planes:
            from airfed.kernels.gpu import fading

            real, imag = fading.draw_tied_to_first(address, tie, self.device)
            return real, imag

        def check() -> None:
            trial = _Trial(address.subcarriers), np.linspace(1, -0.3, len(tie))
            require_close(draw(*trial), _REFERENCE.draw_tied_to_first(*trial), _TOLERANCE)

        fills_the_lanes = address.subcarriers % _LANES == 0
        if fills_the_lanes and self._trusts("correlated ports", (len(tie), address.subcarriers), check):
            return draw(address, tie)
        return super().draw_tied_to_first(address, tie)

    def score_ports(self, gains: Planes, floor: np.float32) -> tuple[Tensor, Tensor]:
        def score(real: Tensor, imag: Tensor, floor: np.float32) -> tuple[Tensor, Tensor]:
            from airfed.kernels.gpu import fading

            return fading.score_ports(real, imag, float(floor))

        def check() -> None:
            # No power of whole numbers lies near this floor, so rounding cannot change a count.
            (real, imag), floor = _whole_numbers(2, 3, 3, 5, width), np.float32(1.5)
            found = score(real.to(self.device), imag.to(self.device), floor)
            require_close(found, _REFERENCE.score_ports((real, imag), floor), _TOLERANCE)

        width = gains[0].shape[-1]
        if self._trusts("the ports' scores", width, check):
            return score(*gains, floor)
        return super().score_ports(gains, floor)

    def pooled_convolution(self, images: Tensor, weight: Tensor, bias: Tensor | None, padding: int) -> Tensor:
        precision = self._precision()

        def convolve(images: Tensor, weight: Tensor, bias: Tensor, padding: int) -> Tensor:
            from airfed.kernels.gpu.pooled_convolution import GpuPooledConvolution

            channels_last = images.movedim(2, -1)
            return GpuPooledConvolution.apply(channels_last, weight, bias, padding, precision).movedim(-1, 2)

        def check() -> None:
            shapes = (2, _TRIAL_SAMPLES, *images.shape[2:]), (2, *weight.shape[1:]), (2, weight.shape[1])
            trial = [_whole_numbers(*shape) for shape in shapes]
            found = _with_gradients(convolve, [one.to(self.device) for one in trial], padding)
            expected = _with_gradients(
                _REFERENCE.pooled_convolution, [one.double() for one in trial], padding
            )
            require_close(found, expected, _TOLERANCE)

        fits = weight.dtype == torch.float32 and weight.shape[3] == weight.shape[4]
        sizes = images.shape[2:], weight.shape[1:], padding, precision
        if fits and self._trusts("convolutions", sizes, check):
            return convolve(
                images, weight, weight.new_zeros(weight.shape[:2]) if bias is None else bias, padding
            )
        return super().pooled_convolution(images, weight, bias, padding)

    def _precision(self) -> str:
        """Three passes on the matrix units are as exact as float32. They came with Ampere."""
        if self.device.type == "cuda" and torch.cuda.get_device_capability(self.device) < (8, 0):
            return "ieee"
        return "tf32" if allows_tf32() else "tf32x3"


def _whole_numbers(*shape: int) -> Tensor:
    """Their sums are exact in any order, so both sides of a check agree on every winner."""
    return torch.from_numpy(np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32))


@torch.enable_grad()
def _with_gradients(convolve: Callable[..., Tensor], inputs: list[Tensor], padding: int) -> list[Tensor]:
    out = convolve(*(one.requires_grad_() for one in inputs), padding)
    pull = _whole_numbers(*out.shape).to(out)
    return [out.detach(), *torch.autograd.grad((out * pull).sum(), inputs)]
