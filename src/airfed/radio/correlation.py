"""The correlation between the ports of a fluid antenna. Lengths are in wavelengths."""

import functools

import numpy as np
from jaxtyping import Complex, Float, Int
from numpy.typing import ArrayLike


def port_places(
    ports: int, aperture: float, rows: int = 1, height: float = 0
) -> Complex[np.ndarray, " port"]:
    """Return x + jy of ports that are evenly spread on a line, or row by row on a plane."""
    return (np.linspace(0, aperture, ports // rows) + 1j * np.linspace(0, height, rows)[:, None]).ravel()


def ray(places: Complex[np.ndarray, " port"], angle: ArrayLike) -> Complex[np.ndarray, "*ray port"]:
    """Return the phase on each port of a plane wave from `angle`, counted from the x axis."""
    return np.exp(2j * np.pi * (np.exp(-1j * np.asarray(angle, float))[..., None] * places).real)


@functools.lru_cache(maxsize=32)
def correlation_with_first(ports: int, aperture: float) -> Float[np.ndarray, " port"]:
    """Return μ_u = J0(2πW (u - 1)/(U - 1)); FAir-FL, eq. (2). A single port has μ = 1."""
    from scipy.special import j0

    return j0(2 * np.pi * np.linspace(0, aperture, ports))


@functools.lru_cache(maxsize=32)
def jakes_factor(
    ports: int, aperture: float, rows: int = 1, height: float = 0
) -> Float[np.ndarray, "port mode"]:
    from scipy.special import j0

    places = port_places(ports, aperture, rows, height)
    return factor_of(j0(2 * np.pi * np.abs(places[:, None] - places)))


def factor_of(covariance: Float[np.ndarray, "port port"]) -> Float[np.ndarray, "port mode"]:
    """Return A with A A' = R, from R's eigenvalues: R is singular for dense ports, so Cholesky fails."""
    powers, modes = np.linalg.eigh(covariance)
    # Weaker modes change R by less than float32 resolves, and each one dropped saves a draw.
    strong = powers > 1e-8 * powers[-1]
    factor = (modes[:, strong] * np.sqrt(powers[strong]))[:, ::-1]
    # LAPACK leaves each mode's sign open.
    return np.ascontiguousarray(factor * np.where(factor[0] < 0, -1, 1), np.float32)


@functools.lru_cache(maxsize=32)
def blocks_like_jakes(ports: int, aperture: float, correlation: float) -> Int[np.ndarray, " port"]:
    """Return each port's block. A block of L ports has the eigenvalue 1 + (L - 1) `correlation`.

    There is a block for each eigenvalue of Jakes's R above U/100, and each port joins the block that is
    furthest below its eigenvalue.
    """
    powers = (jakes_factor(ports, aperture).astype(float) ** 2).sum(axis=0)
    dominant = powers[powers >= min(ports / 100, powers[0] / 2)]
    sizes = np.ones(len(dominant), int)
    for _ in range(ports - len(dominant)):
        sizes[np.argmax(dominant - (sizes - 1) * correlation)] += 1
    return np.repeat(np.arange(len(sizes)), sizes)
