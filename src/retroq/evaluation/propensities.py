"""The chance that each logged action had: as the log states it, or as its states predict it."""

import math
from typing import NamedTuple

import numpy as np

from retroq.arrays import Floats
from retroq.evaluation.gain import Check
from retroq.problems.labels import brief
from retroq.problems.log import LogData

_UNEXPLAINED = 0.25
"""The standard deviation of the weights' logarithms from which the state misses a cause."""


class Propensities(NamedTuple):
    chances: Floats
    weights: Floats
    """They make the rows look as if the actions had depended on the state alone."""
    checks: tuple[Check, ...] = ()


def propensities(log: LogData, behaviour: Floats) -> Propensities:
    """`behaviour` is the (S, A) chances that the states predict."""
    predicted = np.maximum(behaviour[log.state, log.action].astype(np.float64), 1 / len(log))
    if log.propensity is None:
        return Propensities(predicted, np.ones(len(log)))
    readings = {"": log.propensity}
    for action in (1, 0) if log.n_actions == 2 and log.propensity.max() < 1 else ():
        said = f" It was read as the chance of {brief(log.actions[action])}, in every row."
        readings[said] = np.where(log.action == action, log.propensity, 1 - log.propensity)
    for said, chances in readings.items():
        if _is_calibrated(log, behaviour, weights := predicted / chances):
            text = "The logged propensities agree with how often each action was taken."
            if np.log(weights).std() > _UNEXPLAINED:
                text += " The state does not explain them, so each row is weighted by its own."
            return Propensities(chances, weights, (Check("propensity", True, text + said),))
    text = (
        "The logged propensities do not match how often the actions were taken. Each must be the "
        "chance of the action in its row, and every action must have had some chance."
    )
    return Propensities(predicted, np.ones(len(log)), (Check("propensity", False, text),))


def _is_calibrated(log: LogData, behaviour: Floats, weights: Floats) -> bool:
    """True propensities make each action's weights add up to its predicted chances."""
    expected = np.bincount(log.state, minlength=log.n_states) @ behaviour
    total, squares = (np.bincount(log.action, x, log.n_actions) for x in (weights, weights**2))
    pairs = [*zip(total, squares, expected, strict=True), (total.sum(), squares.sum(), len(log))]
    return all(
        abs(found - due) <= max(4.5 * math.sqrt(variance + due), 0.1 * due)
        for found, variance, due in pairs
        if due >= len(log) / 10
    )


def varies_within_pairs(log: LogData) -> bool:
    """Whether the logged propensity shows a cause of the choices that the state leaves out."""
    if log.propensity is None:
        return False
    pairs = np.unique(log.pairs(), return_inverse=True)[1]
    logs = np.log(log.propensity)
    return bool((logs - (np.bincount(pairs, logs) / np.bincount(pairs))[pairs]).std() > 0.05)
