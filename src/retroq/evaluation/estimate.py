"""What a policy seems to be worth, with a 95% interval. This is no guarantee."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """From a log or from fresh episodes, as `method` says. What is None, `reason` explains."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    behaviour_value: float | None = None
    """The value of choosing actions as the log did, carried on past any cut-off."""
    behaviour_low: float | None = None
    behaviour_high: float | None = None
    method: str = ""
    reason: str | None = None
    behaviour_reason: str | None = None
    unsupported: float | None = None
    """The discounted chance that the policy meets something that the log never continues."""
