"""The Triton kernels on a machine with no GPU: `interpret` runs them, and `compile` builds them for an H100.

The interpreter accepts code that the compiler refuses, so both are needed. Each takes a process of its own,
since Triton reads TRITON_INTERPRET once.
"""

import collections
import dataclasses
import json
import os
import sys

import numpy as np
import torch

from airfed.core.streams import Streams
from airfed.kernels.arrays import on_host
from airfed.kernels.choice import HOST
from airfed.kernels.gpu.backend import Triton
from airfed.radio.gains import Chunk

CPU = torch.device("cpu")
CONVOLUTIONS = [
    # Channels, rows, columns, filters, the kernel's side, padding.
    (1, 26, 24, 6, 5, 0),
    (6, 8, 8, 16, 5, 0),
    (3, 9, 7, 37, 3, 1),
    (35, 4, 5, 3, 2, 2),
]


def chunk(subcarriers):
    return Chunk(Streams(1).key(), range(70_000, 70_003), np.array([4, 0, 9_999]), subcarriers)


def convolve(backend, channels, rows, columns, filters, side, padding):
    torch.manual_seed(0)
    shapes = (2, 3, channels, rows, columns), (2, filters, channels, side, side), (2, filters)
    device = getattr(backend, "device", CPU)
    inputs = [torch.randn(shape).to(device).requires_grad_() for shape in shapes]
    out = backend.pooled_convolution(*inputs, padding)
    return [out.detach(), *torch.autograd.grad(out, inputs, torch.randn(out.shape).to(device))]


def score(backend, subcarriers):
    gains = HOST.draw_tied_to_first(chunk(subcarriers), np.array([1, 0.5, 0.1]))
    return backend.score_ports(tuple(map(backend.place, gains)), np.float32(0.09))


def leaves(backend):
    tie = np.linspace(1, -0.4, 5)
    factor = np.random.default_rng(0).normal(size=(4, 3)).astype("f4")
    for width in (64, 10):
        yield "gains", backend.draw_tied_to_first(chunk(width), tie)
        yield "gains", backend.draw_mixed(chunk(width), factor)
    for width in (64, 10, 150):
        yield "scores", score(backend, width)
    for sizes in CONVOLUTIONS:
        yield "convolution", convolve(backend, *sizes)


def largest_errors(backend):
    """Return the largest error of each kind of leaf, beside the Numba leaf's largest value."""
    errors = collections.defaultdict(float)
    for (kind, found), (_, expected) in zip(leaves(backend), leaves(HOST), strict=True):
        for one, wanted in zip(map(on_host, found), map(on_host, expected), strict=True):
            errors[kind] = float(np.maximum(errors[kind], abs(one - wanted).max() / abs(wanted).max()))
    return errors


def interpret():
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime.interpreter import InterpretedFunction, interpreter_builder

    # Over half of the time would go into checks for overflow, whose results only a debug build asserts.
    interpreter_builder.options = dataclasses.replace(interpreter_builder.options, sanitize_overflow=False)
    launched = set()
    run = InterpretedFunction.run

    def noting(kernel, *arguments, **options):
        launched.add(kernel.__name__)
        return run(kernel, *arguments, **options)

    InterpretedFunction.run = noting
    backend = Triton(CPU)
    errors = largest_errors(backend)
    return {"errors": errors, "launched": sorted(launched), "notes": sorted(backend.notes)}


def compile_all():
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
    from triton.runtime.jit import JITFunction, mangle_type

    compiled = set()

    def compile_only(kernel, *arguments, grid, warmup, **options):
        given = dict(zip(kernel.params, arguments, strict=True))
        constants = {one.name: value for one, value in given.items() if one.is_constexpr}
        types = {
            one.name: "constexpr" if one.is_constexpr else mangle_type(value) for one, value in given.items()
        }
        binary = triton.compile(ASTSource(kernel, types, constants), GPUTarget("cuda", 90, 32), options)
        if binary.asm["cubin"]:
            compiled.add(kernel.__name__)

    JITFunction.run = compile_only
    backend = Triton(CPU)
    backend._trusts = lambda *_: True
    list(leaves(backend))
    for precision in ("tf32", "ieee"):
        backend._precision = lambda precision=precision: precision
        convolve(backend, *CONVOLUTIONS[1])
    return {"launched": sorted(compiled)}


if __name__ == "__main__":
    print(json.dumps({"interpret": interpret, "compile": compile_all}[sys.argv[1]]()))
