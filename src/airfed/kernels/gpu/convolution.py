"""A convolution, 2×2 max pooling and ReLU in one pass, for many devices' weights at once, in Triton.

Images are [device, sample, row, column, channel], and weights [device, filter, channel, row, column]. A *tap*
is one value of a filter, counted as [row, column, channel]. No sum uses atomics, so a run repeats bit for
bit.

The sizes are H and W for an image, C for its channels, F for the filters, and K for their side. A tile has
M pixels, N filters or channels, and T taps.
"""

import triton
import triton.language as tl


@triton.jit
def _patches(
    images: tl.tensor,
    pixel: tl.tensor,
    tap: tl.tensor,
    corner: tl.constexpr,
    pixels: tl.tensor,
    H: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
    K: tl.constexpr,
    PAD: tl.constexpr,
) -> tl.tensor:
    """Return the pixel under each tap at one corner of each pooling window."""
    rows: tl.constexpr = (H + 2 * PAD - K + 1) // 2
    columns: tl.constexpr = (W + 2 * PAD - K + 1) // 2
    sample = pixel // (rows * columns)
    top = pixel // columns % rows * 2 + (corner // 2 - PAD)
    left = pixel % columns * 2 + (corner % 2 - PAD)
    down, along = tap // (K * C), tap % (K * C)
    inside = (pixel < pixels) & (tap < K * K * C)
    if PAD > 0:
        inside &= (top + down >= 0) & (top + down < H) & (left + along // C >= 0) & (left + along // C < W)
    return tl.load(images + (((sample * H + top) * W + left) * C + (down * W * C + along)), inside, 0.0)


@triton.jit
def _larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Tell whether b beats a. The first of equals wins, and a NaN always does, so that it is seen."""
    return (b > a) | (b != b)


@triton.jit
def forward(
    images: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    winners: tl.tensor,
    pixels: tl.tensor,
    image_size: tl.tensor,
    H: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
    F: tl.constexpr,
    K: tl.constexpr,
    PAD: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
    T: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Fill `out`, and `winners` with each window's winner (0 to 3), or -1 where ReLU gives zero."""
    device = tl.program_id(1).to(tl.int64)
    pixel = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    output = tl.program_id(2) * N + tl.arange(0, N)[None, :]
    images += device * image_size
    weight += device * (F * C * K * K)
    a, b = tl.zeros([M, N], tl.float32), tl.zeros([M, N], tl.float32)
    c, d = tl.zeros([M, N], tl.float32), tl.zeros([M, N], tl.float32)
    for first in range(0, K * K * C, T):
        tap, across = first + tl.arange(0, T)[:, None], first + tl.arange(0, T)[None, :]
        w = tl.load(
            weight + (output * C + tap % C) * (K * K) + tap // C, (tap < K * K * C) & (output < F), 0.0
        )
        a = tl.dot(_patches(images, pixel, across, 0, pixels, H, W, C, K, PAD), w, a, PRECISION)
        b = tl.dot(_patches(images, pixel, across, 1, pixels, H, W, C, K, PAD), w, b, PRECISION)
        c = tl.dot(_patches(images, pixel, across, 2, pixels, H, W, C, K, PAD), w, c, PRECISION)
        d = tl.dot(_patches(images, pixel, across, 3, pixels, H, W, C, K, PAD), w, d, PRECISION)
    top, upper = tl.where(_larger(a, b), b, a), tl.where(_larger(a, b), 1, 0)
    bottom, lower = tl.where(_larger(c, d), d, c), tl.where(_larger(c, d), 3, 2)
    winner = tl.where(_larger(top, bottom), lower, upper)
    best = tl.where(_larger(top, bottom), bottom, top) + tl.load(bias + device * F + output, output < F, 0.0)
    at = device * pixels * F + (pixel * F + output)
    inside = (pixel < pixels) & (output < F)
    tl.store(out + at, tl.where(best <= 0, 0.0, best), inside)
    tl.store(winners + at, tl.where(best <= 0, -1, winner).to(tl.int8), inside)


@triton.jit
def to_weights(
    images: tl.tensor,
    gradient: tl.tensor,
    winners: tl.tensor,
    partial: tl.tensor,
    pixels: tl.tensor,
    image_size: tl.tensor,
    H: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
    F: tl.constexpr,
    K: tl.constexpr,
    PAD: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
    T: tl.constexpr,
    SPAN: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Fill `partial` [device, span, weight and bias] with the gradient from each span of pooled pixels."""
    taps: tl.constexpr = K * K * C
    tiles: tl.constexpr = (taps + T) // T
    span, device = tl.program_id(0), tl.program_id(1).to(tl.int64)
    tap = tl.program_id(2) % tiles * T + tl.arange(0, T)[:, None]
    output = tl.program_id(2) // tiles * N + tl.arange(0, N)[None, :]
    images += device * image_size
    total = tl.zeros([T, N], tl.float32)
    for first in range(0, SPAN, M):
        pixel = span * SPAN + first + tl.arange(0, M)[:, None]
        across = span * SPAN + first + tl.arange(0, M)[None, :]
        at = device * pixels * F + (pixel * F + output)
        inside = (pixel < pixels) & (output < F)
        g, winner = tl.load(gradient + at, inside, 0.0), tl.load(winners + at, inside, -1)
        for corner in tl.static_range(4):
            # One more tap, whose input is always one, stands for the bias.
            x = tl.where(tap == taps, 1.0, _patches(images, across, tap, corner, pixels, H, W, C, K, PAD))
            total = tl.dot(x, tl.where(winner == corner, g, 0.0), total, PRECISION)
    place = tl.where(tap < taps, (output * C + tap % C) * (K * K) + tap // C, F * taps + output)
    start = (device * tl.num_programs(0) + span) * (F * (taps + 1))
    tl.store(partial + start + place, total, (tap <= taps) & (output < F))


@triton.jit
def to_images(
    weight: tl.tensor,
    gradient: tl.tensor,
    winners: tl.tensor,
    out: tl.tensor,
    pixels: tl.tensor,
    pooled_size: tl.tensor,
    H: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
    F: tl.constexpr,
    K: tl.constexpr,
    PAD: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
    T: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Here the pixels are the images', and the taps count as [row, column, filter]."""
    rows: tl.constexpr = (H + 2 * PAD - K + 1) // 2
    columns: tl.constexpr = (W + 2 * PAD - K + 1) // 2
    device = tl.program_id(1).to(tl.int64)
    pixel = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    channel = tl.program_id(2) * N + tl.arange(0, N)[None, :]
    gradient += device * pooled_size
    winners += device * pooled_size
    weight += device * (F * C * K * K)
    total = tl.zeros([M, N], tl.float32)
    for first in range(0, K * K * F, T):
        tap, across = first + tl.arange(0, T)[:, None], first + tl.arange(0, T)[None, :]
        w = tl.load(
            weight + (tap % F * C + channel) * (K * K) + tap // F, (tap < K * K * F) & (channel < C), 0.0
        )
        y = pixel // W % H + PAD - across // (F * K)
        x = pixel % W + PAD - across // F % K
        inside = (
            (pixel < pixels) & (across < K * K * F) & (y >= 0) & (y < 2 * rows) & (x >= 0) & (x < 2 * columns)
        )
        at = ((pixel // (H * W) * rows + (y >> 1)) * columns + (x >> 1)) * F + across % F
        won = tl.load(winners + at, inside, -1) == (y & 1) * 2 + (x & 1)
        total = tl.dot(tl.where(won, tl.load(gradient + at, inside, 0.0), 0.0), w, total, PRECISION)
    tl.store(out + device * pixels * C + (pixel * C + channel), total, (pixel < pixels) & (channel < C))
