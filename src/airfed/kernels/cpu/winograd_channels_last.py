"""3×3 convolutions of PyTorch's channels-last tensors, by the minimal filtering of `winograd.py`.

Here a vector runs along the channels of one pixel. A *block* of windows is transformed at a time, and each
of the 16 spots is then one matrix product. The stride and the padding are one.
"""

from typing import Any, NamedTuple

import numpy as np

from airfed.kernels.cpu.convolution import FOUR
from airfed.kernels.cpu.gaussians import aligned
from airfed.kernels.cpu.tiles import (
    HAS_WIDE_REGISTERS,
    LANES,
    add_outer,
    add_tile,
    items_at,
    store_tile,
    times,
    vectors_at,
    zero_tile,
)
from airfed.kernels.cpu.vectors import bare_inline, bare_part, inline, leaf, like, load, prefetch, store
from airfed.kernels.cpu.winograd import SPOTS, of_inputs, of_kernel, of_products

_BLOCK = 48
"""The windows that are transformed at a time: whole tiles on any processor, and few enough for the cache."""
_WINDOWS = tuple(range(8 if HAS_WIDE_REGISTERS else 6))
_CHANNELS = tuple(range(8 if HAS_WIDE_REGISTERS else 4))
"""The rows of a tile, in the convolution and in the gradient of its weights."""
_LINE = 16
"""The floats in a line of the cache."""
_ONE, _TWO = (0,), (0, 1)


class Spots(NamedTuple):
    """A block's transformed windows, as [spot, window, channel] in a flat array."""

    values: np.ndarray
    per_spot: int
    per_window: int


@inline
def _spots(channels: int) -> Spots:
    """Odd numbers of lines, so that neither windows nor spots compete for the same sets of the cache."""
    per_window = channels | _LINE
    per_spot = _BLOCK * per_window | _LINE
    return Spots(aligned(SPOTS * per_spot, np.float32), per_spot, per_window)


@inline
def _kernels(channels: int, filters: int) -> np.ndarray:
    return aligned(SPOTS * (channels * filters + _LINE), np.float32).reshape(SPOTS, -1)


@bare_inline
def _panel(filters: int) -> int:
    """Return the filters in the columns of a tile. Transformed kernels are [spot, panel, channel, filter]."""
    return LANES if filters % (2 * LANES) else 2 * LANES


@bare_inline
def _place(channel: int, number: int, channels: int, filters: int) -> int:
    """Return where a vector of filters is among the transformed kernels of a spot."""
    panel = _panel(filters)
    return number // panel * panel * channels + channel * panel + number % panel


@bare_part
def _transform_kernels(weights: np.ndarray, spare: np.ndarray, kernels: np.ndarray) -> None:
    """Fill `kernels` [spot, value] from weights [filter, channel, row, column] of any strides."""
    filters, channels, _, _ = weights.shape
    per_spot = kernels.shape[1]
    column, across = times((0, 3, 6), LANES), times(FOUR, per_spot)
    for number in range(0, filters, LANES):
        for channel in range(channels):
            for lane in range(LANES):
                kernel = weights[number + lane, channel]
                for tap in range(9):
                    spare[tap * LANES + lane] = kernel[tap // 3, tap % 3]
            left = of_kernel(*vectors_at(spare, 0, column))
            middle = of_kernel(*vectors_at(spare, LANES, column))
            right = of_kernel(*vectors_at(spare, 2 * LANES, column))
            to = _place(channel, number, channels, filters)
            for i in range(4):
                row = of_kernel(left[i], middle[i], right[i])
                store_tile(kernels, to + 4 * i * per_spot, across, _ONE, row)


@bare_inline
def _back_to_kernel(u0: Any, u1: Any, u2: Any, u3: Any) -> Any:
    """The transpose of `of_kernel`."""
    mean = np.float32(0.5) * (u1 + u2)
    return u0 + mean, np.float32(0.5) * (u1 - u2), mean + u3


@bare_part
def _gather_gradient(kernels: np.ndarray, gradient: np.ndarray) -> None:
    """Fill `gradient` [row, column, channel, filter] from that of the transformed kernels."""
    _, _, channels, filters = gradient.shape
    tap, per_spot = channels * filters, kernels.shape[1]
    column, across = times((0, 3, 6), tap), times(FOUR, per_spot)
    for channel in range(channels):
        for number in range(0, filters, LANES):
            at, to = _place(channel, number, channels, filters), channel * filters + number
            a = _back_to_kernel(*vectors_at(kernels, at, across))
            b = _back_to_kernel(*vectors_at(kernels, at + 4 * per_spot, across))
            c = _back_to_kernel(*vectors_at(kernels, at + 8 * per_spot, across))
            d = _back_to_kernel(*vectors_at(kernels, at + 12 * per_spot, across))
            for j in range(3):
                store_tile(gradient, to + j * tap, column, _ONE, _back_to_kernel(a[j], b[j], c[j], d[j]))


@bare_inline
def _count_windows(images: np.ndarray) -> int:
    samples, height, width, _ = images.shape
    return samples * ((height + 1) // 2) * ((width + 1) // 2)


@bare_inline
def _corner(images: np.ndarray, window: int) -> tuple[int, int, int]:
    """Return the sample, the row and the column of a window's first output."""
    _, height, width, _ = images.shape
    above, column = divmod(window, (width + 1) // 2)
    sample, row = divmod(above, (height + 1) // 2)
    return sample, 2 * row, 2 * column


@bare_inline
def _next_corner(images: np.ndarray, sample: int, row: int, column: int) -> tuple[int, int, int]:
    _, height, width, _ = images.shape
    if column + 2 < width:
        return sample, row, column + 2
    return (sample, row + 2, 0) if row + 2 < height else (sample + 1, 0, 0)


@bare_inline
def _pixel(images: np.ndarray, at: int, is_inside: bool) -> Any:
    return load(images, at, LANES) if is_inside else like(load(images, 0, LANES), 0)


@bare_inline
def _input_row(images: np.ndarray, at: int, column: int, is_inside: bool) -> Any:
    """Transform the four pixels of a row that begin one to the left of `at`."""
    _, _, width, right = images.shape
    return of_inputs(
        _pixel(images, at - right, is_inside and column > 0),
        _pixel(images, at, is_inside),
        _pixel(images, at + right, is_inside and column + 1 < width),
        _pixel(images, at + 2 * right, is_inside and column + 2 < width),
    )


@bare_part
def _transform_inputs(images: np.ndarray, first: int, count: int, spots: Spots) -> None:
    _, height, width, channels = images.shape
    down, downwards = width * channels, times(FOUR, 4 * spots.per_spot)
    sample, row, column = _corner(images, first)
    for window in range(count):
        start = (sample * height + row) * down + column * channels
        for channel in range(0, channels, LANES):
            at, to = start + channel, window * spots.per_window + channel
            a = _input_row(images, at - down, column, row > 0)
            b = _input_row(images, at, column, True)
            c = _input_row(images, at + down, column, row + 1 < height)
            d = _input_row(images, at + 2 * down, column, row + 2 < height)
            for j in range(4):
                store_tile(
                    spots.values, to + j * spots.per_spot, downwards, _ONE, of_inputs(a[j], b[j], c[j], d[j])
                )
        sample, row, column = _next_corner(images, sample, row, column)


@bare_inline
def _back_to_products(y0: Any, y1: Any) -> Any:
    """The transpose of `of_products`."""
    return y0, y0 + y1, y0 - y1, 0 - y1


@bare_part
def _transform_gradients(gradients: np.ndarray, first: int, count: int, spots: Spots) -> None:
    _, height, width, filters = gradients.shape
    down, downwards = width * filters, times(FOUR, 4 * spots.per_spot)
    sample, row, column = _corner(gradients, first)
    for window in range(count):
        start = (sample * height + row) * down + column * filters
        has_right, has_lower = column + 1 < width, row + 1 < height
        for number in range(0, filters, LANES):
            at, to = start + number, window * spots.per_window + number
            a = _back_to_products(load(gradients, at, LANES), _pixel(gradients, at + filters, has_right))
            b = _back_to_products(
                _pixel(gradients, at + down, has_lower),
                _pixel(gradients, at + down + filters, has_lower and has_right),
            )
            for j in range(4):
                store_tile(
                    spots.values, to + j * spots.per_spot, downwards, _ONE, _back_to_products(a[j], b[j])
                )
        sample, row, column = _next_corner(gradients, sample, row, column)


@bare_part
def _transform_products(spots: Spots, first: int, count: int, out: np.ndarray) -> None:
    _, height, width, filters = out.shape
    down, across = width * filters, times(FOUR, spots.per_spot)
    sample, row, column = _corner(out, first)
    for window in range(count):
        start = (sample * height + row) * down + column * filters
        for number in range(0, filters, LANES):
            at = window * spots.per_window + number
            a = of_products(*vectors_at(spots.values, at, across))
            b = of_products(*vectors_at(spots.values, at + 4 * spots.per_spot, across))
            c = of_products(*vectors_at(spots.values, at + 8 * spots.per_spot, across))
            d = of_products(*vectors_at(spots.values, at + 12 * spots.per_spot, across))
            for j in range(2):
                if column + j < width:
                    top, bottom = of_products(a[j], b[j], c[j], d[j])
                    store(out, start + j * filters + number, top)
                    if row + 1 < height:
                        store(out, start + down + j * filters + number, bottom)
        sample, row, column = _next_corner(out, sample, row, column)


@bare_part
def _prefetch(images: np.ndarray, first: int, count: int, spot: int) -> None:
    """Fetch a sixteenth of the pixels of some windows, while the processor multiplies a spot."""
    _, _, width, channels = images.shape
    share = count * channels // 4
    start = (4 * first + width) * channels + spot * share
    for at in range(start, start + share, _LINE):
        prefetch(images, at)


@bare_part
def _multiply(
    columns: Any, spot: int, inputs: Spots, kernels: Any, count: int, shape: Any, products: Spots
) -> None:
    """The last tile may reach past `count` windows, but not past the block."""
    channels, filters = shape
    panel, packed = len(columns) * LANES, times(columns, LANES)
    rows = times(_WINDOWS, inputs.per_window)
    for number in range(0, filters, panel):
        kernel = spot * kernels.shape[1] + number * channels
        for window in range(0, count, len(_WINDOWS)):
            at = spot * inputs.per_spot + window * inputs.per_window
            sums = zero_tile(kernels, rows, packed)
            for channel in range(channels):
                vectors = vectors_at(kernels, kernel + channel * panel, packed)
                sums = add_outer(sums, items_at(inputs.values, at + channel, rows), vectors)
            to = spot * products.per_spot + window * products.per_window + number
            store_tile(products.values, to, times(_WINDOWS, products.per_window), packed, sums)


@leaf
def convolve(images: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` [sample, row, column, filter] from `images` [sample, row, column, channel]."""
    windows, shape = _count_windows(images), (images.shape[3], out.shape[3])
    kernels, inputs, products = _kernels(*shape), _spots(shape[0]), _spots(shape[1])
    _transform_kernels(weights, products.values, kernels)
    for first in range(0, windows, _BLOCK):
        count = min(_BLOCK, windows - first)
        _transform_inputs(images, first, count, inputs)
        for spot in range(SPOTS):
            _prefetch(images, first + _BLOCK, _BLOCK, spot)
            _prefetch(out, first, _BLOCK, spot)
            if _panel(shape[1]) == LANES:
                _multiply(_ONE, spot, inputs, kernels, count, shape, products)
            else:
                _multiply(_TWO, spot, inputs, kernels, count, shape, products)
        _transform_products(products, first, count, out)


@bare_part
def _correlate(
    columns: Any, spot: int, inputs: Spots, pulls: Spots, count: int, shape: Any, kernels: Any
) -> None:
    channels, filters = shape
    panel, packed = len(columns) * LANES, times(columns, LANES)
    for number in range(0, filters, panel):
        pull = spot * pulls.per_spot + number
        for channel in range(0, channels, len(_CHANNELS)):
            at = spot * inputs.per_spot + channel
            sums = zero_tile(kernels, _CHANNELS, packed)
            for window in range(count):
                numbers = items_at(inputs.values, at + window * inputs.per_window, _CHANNELS)
                vectors = vectors_at(pulls.values, pull + window * pulls.per_window, packed)
                sums = add_outer(sums, numbers, vectors)
            to = spot * kernels.shape[1] + number * channels + channel * panel
            add_tile(kernels, to, times(_CHANNELS, panel), packed, sums)


@leaf
def correlate(images: np.ndarray, gradients: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the gradient of the weights, from the `gradients` of the outputs."""
    windows, shape = _count_windows(images), (images.shape[3], gradients.shape[3])
    kernels, inputs, pulls = _kernels(*shape), _spots(shape[0]), _spots(shape[1])
    kernels[:] = 0
    for first in range(0, windows, _BLOCK):
        count = min(_BLOCK, windows - first)
        _transform_inputs(images, first, count, inputs)
        _transform_gradients(gradients, first, count, pulls)
        for spot in range(SPOTS):
            _prefetch(images, first + _BLOCK, _BLOCK, spot)
            _prefetch(gradients, first + _BLOCK, _BLOCK, spot)
            if _panel(shape[1]) == LANES:
                _correlate(_ONE, spot, inputs, pulls, count, shape, kernels)
            else:
                _correlate(_TWO, spot, inputs, pulls, count, shape, kernels)
    _gather_gradient(kernels, out)
