"""What stands in for PyTorch's operators gives PyTorch's results, and is gone afterwards."""

import contextlib
import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from airfed.kernels.cpu import batch_norm, twister, winograd_channels_last
from airfed.kernels.operators.channels_last import CHANNELS_LAST
from airfed.kernels.operators.replacing import replaceable, replaced


@contextlib.contextmanager
def channels_last():
    with replaceable(CHANNELS_LAST), replaced(CHANNELS_LAST):
        yield


def results(layer, images, context):
    """Return the outputs, the gradients and the buffers, for fixed weights on the outputs."""
    layer, images = copy.deepcopy(layer).to(images.dtype), images.clone().requires_grad_()
    with context:
        outputs = layer(images)
        pull = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(1))
        (outputs * pull).sum().backward()
    return [outputs.detach(), images.grad, *(weight.grad for weight in layer.parameters()), *layer.buffers()]


def assert_as_in_float64(layer, images, tolerance=3e-6):
    found = results(layer, images, channels_last())
    for one, wanted in zip(found, results(layer, images.double(), contextlib.nullcontext()), strict=True):
        assert (
            one.shape == wanted.shape and (one - wanted).double().norm() <= tolerance * wanted.double().norm()
        )
    return found[0]


@contextlib.contextmanager
def counting(module, name):
    calls, kernel = [], getattr(module, name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, name, lambda *given: calls.append(name) or kernel(*given))
        yield calls


WIDTHS, SIDES = st.sampled_from([16, 32, 48]), st.integers(2, 9)


@given(WIDTHS, WIDTHS, SIDES, SIDES, st.integers(48, 53), st.booleans())
def test_minimal_filtering_gives_pytorchs_convolution(channels, filters, rows, columns, samples, bias):
    torch.manual_seed(0)
    layer = nn.Conv2d(channels, filters, 3, padding=1, bias=bias)

    with counting(winograd_channels_last, "convolve") as calls:
        outputs = assert_as_in_float64(layer, torch.randn(samples, channels, rows, columns))

    assert len(calls) == 2 and outputs.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(16, 16, 3, stride=2, padding=1),
        nn.Conv2d(16, 16, 3, padding=(1, 0)),
        nn.Conv2d(16, 16, 3, padding=1, dilation=2),
        nn.Conv2d(16, 16, 3, padding=1, groups=2),
        nn.Conv2d(16, 16, (3, 1), padding=1),
        nn.Conv2d(16, 24, 3, padding=1),
        nn.ConvTranspose2d(16, 16, 3, padding=1),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(16, 16, 3, padding=1)),
    ],
    ids=str,
)
def test_any_other_convolution_is_pytorchs(layer):
    with counting(winograd_channels_last, "convolve") as calls:
        assert_as_in_float64(layer, torch.randn(4, 16, 7, 6))

    assert not calls


@pytest.mark.parametrize(("weight", "bias"), [((16, 32, 3, 3), (16,)), ((16, 16, 3, 3), (15,))])
def test_a_wrong_shape_gets_pytorchs_error(weight, bias):
    with channels_last(), pytest.raises(RuntimeError, match="weight of size"):
        functional.conv2d(torch.ones(8, 16, 8, 8), torch.ones(weight), torch.ones(bias), padding=1)


@given(WIDTHS, SIDES, st.integers(3, 20), st.booleans(), st.booleans(), st.sampled_from([0.3, None]))
def test_batch_norm_gives_pytorchs_outputs_gradients_and_statistics(
    channels, side, samples, affine, tracks, momentum
):
    torch.manual_seed(0)
    layer = nn.BatchNorm2d(channels, 0.01, momentum, affine, tracks)
    for weight in layer.parameters():
        nn.init.normal_(weight)
    images = (3 * torch.randn(samples, channels, side, 3) + 1).to(memory_format=torch.channels_last)

    with counting(batch_norm, "normalise") as calls:
        assert_as_in_float64(layer, images)
        assert_as_in_float64(layer.eval(), images)

    assert len(calls) == 2 - tracks


def test_batch_norm_keeps_the_digits_of_values_far_from_zero():
    images = (1_000 + torch.randn(64, 16, 8, 8)).to(memory_format=torch.channels_last)

    assert_as_in_float64(nn.BatchNorm2d(16), images, tolerance=1e-4)


def test_an_operator_is_pytorchs_on_other_threads_and_again_after_an_error():
    images, layer = torch.ones(2, 2, 4, 4), nn.Conv2d(2, 2, 1)

    with pytest.raises(KeyError) as kept, channels_last():
        assert not layer(images).is_contiguous()
        assert ThreadPoolExecutor().submit(layer, images).result().is_contiguous()
        raise KeyError

    assert kept.traceback and layer(images).is_contiguous()


@given(st.lists(st.tuples(st.integers(0, 5_000), st.floats(0, 1)), max_size=4), st.integers(0, 2**63 - 1))
def test_masks_are_pytorchs_own_among_other_draws(draws, seed):
    ours, theirs = (torch.Generator().manual_seed(seed) for _ in range(2))

    for count, probability in draws:
        expected = torch.empty(count).bernoulli_(probability, generator=theirs)
        assert twister._by_vectors((count,), probability, ours).equal(expected)
        assert torch.randn(3, generator=ours).equal(torch.randn(3, generator=theirs))


def test_where_pytorch_draws_masks_in_another_way_its_own_serve(monkeypatch):
    monkeypatch.setattr(twister, "_by_pytorch", lambda shape, *_: torch.full(shape, 7.0))
    monkeypatch.setattr(twister, "_is_pytorchs_way", twister._is_pytorchs_way.__wrapped__)

    assert twister.draw_mask((2,), 0.5, torch.Generator()).tolist() == [7, 7]
