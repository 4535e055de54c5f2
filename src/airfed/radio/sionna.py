"""The tapped delay lines of 3GPP TR 38.901, drawn by Sionna."""

import functools
import importlib.util
import threading
from typing import Any, Literal, Self

import numpy as np
from jaxtyping import Complex, Float
from pydantic import model_validator

from airfed.core import units
from airfed.core.errors import SettingError
from airfed.radio.correlation import jakes_factor
from airfed.radio.fading import Aperture, ChannelModel, PortCount, spread
from airfed.radio.gains import Chunk, Gains
from airfed.radio.spectra import Profile, responses

_BLOCK = 32
"""Symbols in one call of Sionna. Blocks start at fixed symbols, so that the chunks do not matter."""
_ONE_GENERATOR = threading.Lock()


class SionnaTdl(ChannelModel):
    """A tapped delay line of 3GPP TR 38.901, drawn by Sionna, with Jakes correlation between the ports."""

    kind: Literal["sionna"] = "sionna"
    ports: PortCount = 1
    """Number U of ports. One port is a fixed antenna."""
    aperture: Aperture = 0.5
    """Length W of the antenna, in wavelengths."""
    profile: Literal["A", "B", "C"] = "A"
    """The standard's table of delays and powers: TDL-A, TDL-B or TDL-C. None has a line of sight."""
    delay_spread: units.Delay = units.typed("300 ns")
    """The root mean square delay spread, to which the profile's delays are scaled."""

    @model_validator(mode="after")
    def _check_installed(self) -> Self:
        # The ray tracer, installed alone, also makes a package called sionna.
        if not (importlib.util.find_spec("sionna") and importlib.util.find_spec("sionna.phy")):
            raise SettingError("kind", "= \"sionna\" needs the extra of that name: pip install '.[sionna]'.")
        return self

    def draw(self, chunk: Chunk) -> Gains:
        # Sionna correlates antennas by a Cholesky factor, which gives dense ports wrong powers.
        return Gains.of(self._draw(chunk, jakes_factor(self.ports, self.aperture)))

    def unknown(self, chunk: Chunk) -> Gains:
        return self._draw(chunk, np.ones((1, 1), np.float32))

    def mixing_as_heard(self, dwell: float) -> Float[np.ndarray, "port mode"]:
        """As that of `Fading`. Nothing moves here."""
        return jakes_factor(self.ports, self.aperture)

    def delay_profile(self) -> Profile:
        with _ONE_GENERATOR:
            model = _model(self.profile, float(self.delay_spread), 1)
        return model.delays.numpy().astype(float), model.mean_powers.numpy().astype(float)

    def scattering(self, chunk: Chunk) -> Gains:
        return self.draw(chunk)

    def _draw(self, chunk: Chunk, factor: np.ndarray) -> Gains:
        first, skip = divmod(chunk.symbols.start, _BLOCK)
        blocks, key = range(first, (chunk.symbols.stop - 1) // _BLOCK + 1), tuple(chunk.key.tolist())
        with _ONE_GENERATOR:
            model = _model(self.profile, float(self.delay_spread), factor.shape[1])
            drawn = [
                np.concatenate([_taps(model, (*key, m, b)) for b in blocks]) for m in chunk.devices.tolist()
            ]
        taps = np.einsum("uk,mnkl->nmul", factor, np.array(drawn)[:, skip : skip + len(chunk.symbols)])
        delays = model.delays.numpy().astype(float)
        response = responses((delays, np.ones_like(delays)), chunk.subcarriers, chunk.spacing)
        return spread(Gains.of(taps), Gains.of(response), chunk.backend)


@functools.lru_cache(maxsize=4)
def _model(profile: str, delay_spread: float, modes: int) -> Any:
    import torch

    # Its import seeds PyTorch's global generators at random, on the CPU and on every GPU.
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        from sionna.phy.channel.tr38901 import TDL

    # Nothing moves, so the carrier has no effect.
    return TDL(profile, delay_spread, 3.5e9, num_rx_ant=modes, precision="single", device="cpu")


@functools.lru_cache(maxsize=256)
def _taps(model: Any, address: tuple[int, ...]) -> Complex[np.ndarray, "symbol mode tap"]:
    generator = model.torch_rng
    before = generator.get_state()
    generator.manual_seed(int(np.random.SeedSequence(address).generate_state(1, np.uint64)[0]))
    try:
        return model(_BLOCK, 1, 1.0)[0][:, 0, :, 0, 0, :, 0].numpy()
    finally:
        generator.set_state(before)
