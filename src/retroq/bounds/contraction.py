"""How fast a window of replay forgets where it started, and how much noise it lets in.

A window of L transitions with step size η multiplies the error of the weights by Γ_L. With
‖φ‖ ≤ 1 and E[φφᵀ] ⪰ I/κ, each constant C here gives E[Γ_LᵀΓ_L] ⪯ (1 − C/κ)·I.
"""

import math
from typing import Any

import numpy as np
from scipy.optimize import brentq

from retroq.arrays import Floats, numbers
from retroq.checks import count, number


def checked_step(step_size: float) -> float:
    return number("step_size", step_size, 0, 2, strict=True)


def window_product(features: Any, step_size: float) -> Floats:
    """Γ_L = (I − ηφ₁φ₁ᵀ)…(I − ηφ_Lφ_Lᵀ), from the (L, d) features in the order they occurred."""
    rows, eta = numbers("features", features), number("step_size", step_size)
    if rows.ndim != 2:
        raise ValueError(f"features must have shape (L, d), not {rows.shape}")
    product = np.eye(rows.shape[1])
    for row in rows:
        product -= eta * np.outer(product @ row, row)
    return product


def agarwal_constant(step_size: float, window: int) -> float | None:
    """C = ηL (Agarwal et al., ICLR 2022), or None beyond ηL = 1/3, where they prove nothing."""
    constant = checked_step(step_size) * count("window", window)
    return constant if 3 * constant <= 1 + 1e-12 else None


def contraction_constant(step_size: float, window: int, closed_form: bool = False) -> float:
    """C = η(2−η)L/‖B‖², for every η in (0, 2) and every L.

    B is L×L, with 1 on the diagonal and η below it. `closed_form` bounds its norm by the triangle
    inequality, which gives a slightly smaller C.
    """
    eta, length = checked_step(step_size), count("window", window)
    if length == 1:
        return eta * (2 - eta)
    if closed_form:
        squared_norm = (1 + eta / (2 * math.sin(math.pi / (4 * length - 2)))) ** 2
    else:
        squared_norm = 1 - eta + (eta / (2 * math.sin(_frequency(eta, length) / 2))) ** 2
    return eta * (2 - eta) * length / squared_norm


def _frequency(eta: float, length: int) -> float:
    """θ of B's top singular vector, whose partial sums are sin(jθ). This needs no L×L matrix.

    It is the one root of 2·sin(θ/2)·sin(Lθ) = η·cos((L−½)θ) below π/(2L−1).
    """

    def excess(log_theta: float) -> float:
        theta = math.exp(log_theta)
        rising = 2 * math.sin(theta / 2) * math.sin(length * theta)
        return rising / eta - math.cos((length - 0.5) * theta)

    # A little past π/(2L−1) the sign is beyond rounding, and there is still no other root.
    low, high = math.sqrt(eta) / (4 * length), 1.1 * math.pi / (2 * length - 1)
    return math.exp(brentq(excess, math.log(low), math.log(high), xtol=1e-15))


def bias_decay(step_size: float, window: int, kappa: float, windows: int = 1) -> float:
    """A bound on E‖bias‖² after so many independent stationary windows, as a share of its start.

    It takes the place of Lemma 5.
    """
    kappa = kappa if kappa == math.inf else number("kappa", kappa, 1)
    share, windows = contraction_constant(step_size, window) / kappa, count("windows", windows, 0)
    return math.exp(windows * math.log1p(-share)) if share < 1 else float(windows == 0)


def noise_floor(step_size: float, noise: float) -> float:
    """σ·√(η/(2−η)): a bound on the root mean square of the variance term in any one Q(s, a).

    `noise` is σ, the largest standard deviation of a target. The bound holds in reverse order with
    a frozen target that the features can represent, for any number of independent windows.
    """
    eta = checked_step(step_size)
    return number("noise", noise, 0) * math.sqrt(eta / (2 - eta))
