"""How much better one policy seems than another, with a 95% interval. This is no guarantee."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from retroq.evaluation.estimate import Estimate

PRACTICE = "current practice"


class Check(NamedTuple):
    """An assumption that the log was tested for."""

    name: str
    passed: bool
    text: str


class Baseline(NamedTuple):
    """Another policy's gain over current practice, on held-out episodes where it was learned."""

    name: str
    value: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Gain:
    """In discounted reward for each episode, so a saving of costs is above 0.

    Where the figures are None, `reason` says why.
    """

    value: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None
    against: str = PRACTICE
    method: str = ""
    checks: tuple[Check, ...] = ()
    baselines: tuple[Baseline, ...] = ()


def overlap_check(lacking: str | None) -> Check:
    enough = "The log took the policy's actions often enough, in the states that it comes to."
    return Check("overlap", not lacking, lacking or enough)


def first_failure(checks: Sequence[Check]) -> str | None:
    return next((check.text for check in checks if not check.passed), None)


def difference(own: Estimate, other: Estimate, against: str) -> Gain:
    """Of two estimates whose errors are unrelated, or go together."""
    if own.value is None or other.value is None:
        return Gain(reason=own.reason or other.reason, against=against)
    assert own.low is not None and own.high is not None
    assert other.low is not None and other.high is not None
    value = own.value - other.value
    down = math.hypot(own.value - own.low, other.high - other.value)
    up = math.hypot(own.high - own.value, other.value - other.low)
    return Gain(value, value - down, value + up, against=against)
