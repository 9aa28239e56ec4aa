"""An estimate with each episode's influence on it, from which paired intervals follow."""

import math
from dataclasses import dataclass

import numpy as np

from retroq.arrays import Floats


@dataclass(frozen=True, eq=False)
class Value:
    value: float
    influences: Floats
    """Of each episode. They add up to 0."""
    horizon: float = 0.0
    """The discounted number of steps."""
    reason: str | None = None
    """Why the log does not show this value."""
    slack: float = 0.0
    """A further margin, for errors that the influences leave out."""

    def __sub__(self, other: "Value") -> "Value":
        gained, reason = self.value - other.value, self.reason or other.reason
        slack = math.hypot(self.slack, other.slack)
        return Value(gained, self.influences - other.influences, self.horizon, reason, slack)

    def margins(self) -> tuple[float, float]:
        """95%, below and above. They widen if a few episodes carry the error, or skew it."""
        from scipy.special import stdtrit

        if not (largest := float(np.abs(self.influences).max())):
            return self.slack, self.slack
        x, n = self.influences / largest, len(self.influences)
        variance = float(np.sum(x * x))
        freedom = min(max(2 * variance**2 / np.sum(x**4), 3), max(n - 1, 1))
        t, skew = float(stdtrit(freedom, 0.975)), 1.45 * float(np.sum(x**3)) / variance**1.5
        error = largest * math.sqrt(variance * n / max(n - 1, 1))
        down, up = (math.hypot(error * (t + max(x, 0)), self.slack) for x in (-skew, skew))
        return down, up
