"""The channel's kernels in Triton. A row is one symbol of one device.

A loop whose length is known only at run time uses `while`, since Triton's interpreter refuses such a `range`.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from airfed.kernels.backend import Address
from airfed.kernels.devices import upload
from airfed.kernels.gpu.gaussians import LANES, next_gaussian, threefry

_DRAWN_ROWS = 8
_SCORED_PORTS = 32
_SCORED_BAND = 64


@triton.jit
def _rows_and_lanes(ROWS: tl.constexpr) -> tuple[tl.tensor, ...]:
    return tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, LANES)[None, :]


@triton.jit(do_not_specialize=["start", "devices", "rows", "count"])
def _draw(
    key: tl.tensor,
    start: tl.tensor,
    ids: tl.tensor,
    devices: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    real: tl.tensor,
    imag: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    row, lane = _rows_and_lanes(ROWS)
    a, b, c, d = threefry(key, start + row // devices, tl.load(ids + row % devices), lane)
    at = row.to(tl.int64) * count + lane
    first = 0
    while first < count:
        x, y, a, b, c, d = next_gaussian(a, b, c, d)
        inside = (row < rows) & (first + lane < count)
        tl.store(real + at + first, x, inside)
        tl.store(imag + at + first, y, inside)
        first += LANES


@triton.jit(do_not_specialize=["start", "devices", "rows", "ports"])
def _draw_tied(
    key: tl.tensor,
    start: tl.tensor,
    ids: tl.tensor,
    devices: tl.tensor,
    rows: tl.tensor,
    ties: tl.tensor,
    ports: tl.tensor,
    real: tl.tensor,
    imag: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row, lane = _rows_and_lanes(ROWS)
    a, b, c, d = threefry(key, start + row // devices, tl.load(ids + row % devices), lane)
    head = row.to(tl.int64) * ports * WIDTH + lane
    inside = (row < rows) & (lane >= 0)
    port = 0
    while port < ports:
        own, shared = tl.load(ties + port), tl.load(ties + ports + port)
        for first in range(0, WIDTH, LANES):
            x, y, a, b, c, d = next_gaussian(a, b, c, d)
            if port > 0:
                x = shared * tl.load(real + head + first, inside) + own * x
                y = shared * tl.load(imag + head + first, inside) + own * y
            tl.store(real + head + port * WIDTH + first, x, inside)
            tl.store(imag + head + port * WIDTH + first, y, inside)
        if port == 0:
            tl.debug_barrier()  # The later ports read this one back.
        port += 1


@triton.jit(do_not_specialize=["ports"])
def _score(
    real: tl.tensor,
    imag: tl.tensor,
    floor: tl.tensor,
    cost: tl.tensor,
    kept: tl.tensor,
    ports: tl.tensor,
    WIDTH: tl.constexpr,
    PORTS: tl.constexpr,
    BAND: tl.constexpr,
) -> None:
    port = tl.program_id(0).to(tl.int64) * PORTS + tl.arange(0, PORTS)
    total = tl.zeros([PORTS], tl.float32)
    count = tl.zeros([PORTS], tl.int32)
    for first in range(0, WIDTH, BAND):
        f = first + tl.arange(0, BAND)[None, :]
        at = port[:, None] * WIDTH + f
        inside = (port[:, None] < ports) & (f < WIDTH)
        x, y = tl.load(real + at, inside, 1.0), tl.load(imag + at, inside, 0.0)
        power = x * x + y * y
        keep = inside & (power >= floor)
        total += tl.sum(tl.where(keep, 1 / power, 0.0), 1)
        count += tl.sum(keep.to(tl.int32), 1)
    tl.store(cost + port, total, port < ports)
    tl.store(kept + port, count, port < ports)


def _launch(address: Address, ports: int, device: torch.device) -> tuple[Tensor, tuple[int], tuple]:
    """Return room for the planes, the grid, and the arguments that say where each row is drawn."""
    devices = len(address.devices)
    rows = len(address.symbols) * devices
    shape = 2, len(address.symbols), devices, ports, address.subcarriers
    key = upload(address.key.view(np.int32), device)
    ids = upload(address.devices.astype(np.int32), device)
    planes = torch.empty(shape, dtype=torch.float32, device=device)
    return planes, (triton.cdiv(rows, _DRAWN_ROWS),), (key, address.symbols.start, ids, devices, rows)


def draw_independent(address: Address, modes: int, device: torch.device) -> Tensor:
    planes, grid, rows = _launch(address, modes, device)
    _draw[grid](*rows, modes * address.subcarriers, *planes, _DRAWN_ROWS)
    return planes


def draw_tied_to_first(address: Address, tie: np.ndarray, device: torch.device) -> Tensor:
    """The subcarriers must fill whole vectors."""
    planes, grid, rows = _launch(address, len(tie), device)
    ties = upload(np.array([np.sqrt(1 - tie * tie), tie], np.float32), device)
    _draw_tied[grid](*rows, ties, len(tie), *planes, address.subcarriers, _DRAWN_ROWS)
    return planes


def score_ports(real: Tensor, imag: Tensor, floor: float) -> tuple[Tensor, Tensor]:
    *shape, width = real.shape
    cost = real.new_empty(shape)
    kept = real.new_empty(shape, dtype=torch.int32)
    grid = (triton.cdiv(cost.numel(), _SCORED_PORTS),)
    planes = real.contiguous(), imag.contiguous()
    # PyTorch rounds both squares, and must find the same subcarriers above the floor afterwards.
    _score[grid](
        *planes, floor, cost, kept, cost.numel(), width, _SCORED_PORTS, _SCORED_BAND, enable_fp_fusion=False
    )
    return cost, kept
