"""Formulas exactly as printed, which are FALSE or are vacuous. They are here to be measured.

Use `retroq.bounds` for the ones that hold.
"""

import math


def theorem1_constant(eta: float, window: int) -> float:
    """Jiang, Li and Xue's Theorem 1. It is negative, and so empty, for every L ≥ 3."""
    return (eta * (4 - 2 * window) - (1 - eta) ** (window - 1) - eta**2 + 1) * window


def plotted_constant(eta: float, window: int) -> float:
    """FALSE. The notebook behind their Figure 1 subtracts η² − 1 where the theorem subtracts η²."""
    return theorem1_constant(eta, window) + window


def lemma2_count(window: int, index: int, order: int) -> int:
    """FALSE. See `retroq.bounds.term_count`."""
    ends = math.comb(window + index - 2, order - 1) + math.comb(window - index, order - 1)
    return ends + math.comb(2 * index - 2, order - 2)


def lemma3_value(eta: float, window: int, index: int) -> float:
    """FALSE. See `retroq.bounds.lemma3_sum`."""
    powers = (1 - eta) ** (window + index - 2) + (1 - eta) ** (window - index)
    return powers + eta**2 * (1 - eta) ** (2 * index - 2) + eta * (2 * window - 2) - 2


def lemma5_decay(eta: float, window: int, kappa: float, windows: int) -> float:
    """FALSE. This is Appendix C.2's form. See `retroq.bounds.bias_decay`."""
    return math.exp(-(eta * (4 - 2 * window) - eta**2 + 1) * windows * window / kappa)


def algorithm1_update(q: float, target: float, step_size: float) -> float:
    """FALSE. Lee and He's Algorithm 1 prints a minus sign where their analysis has a plus."""
    return q - step_size * (target - q)
