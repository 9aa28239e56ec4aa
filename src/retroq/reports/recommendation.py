"""What a gain means for a decision, in plain words and under the user's own names."""

import re
from typing import NamedTuple

from retroq.evaluation.estimate import Estimate
from retroq.evaluation.gain import PRACTICE, Gain
from retroq.problems.labels import brief
from retroq.reports.rule import tree_of
from retroq.reports.text import to_precision
from retroq.run import RunData

REFUTED = "The log fails a check that this rests on."


class Recommendation(NamedTuple):
    verdict: str
    """better, worse, unclear (the interval holds 0) or withheld."""
    headline: str
    finding: str
    """The gain with its interval, or why there is none."""
    reading: str = ""
    """What the figures are."""


def recommendation(run: RunData) -> Recommendation | None:
    """For a run on a log. Those saved before gains were estimated have none."""
    if run.problem.kind != "log" or (gain := run.gain) is None:
        return None
    if gain.low is None or gain.high is None:
        unknown = f"this log cannot show whether the policy beats {_rival(gain)}"
        return Recommendation("withheld", f"No recommendation: {unknown}.", gain.reason or "")
    verdict = "better" if gain.low > 0 else "worse" if gain.high < 0 else "unclear"
    return Recommendation(
        verdict, _headline(run, gain, verdict), _finding(run, gain), _reading(run)
    )


def _headline(run: RunData, gain: Gain, verdict: str) -> str:
    if gain.against != PRACTICE:
        how = {"better": "does better than", "worse": "does worse than"}
        return f"The policy {how.get(verdict, 'was not shown to differ from')} {_rival(gain)}."
    if verdict == "better":
        if isinstance(action := tree_of(run), int):
            return f"Adopt this policy: always choose {brief(run.actions[action])}."
        return "Adopt this policy: it does better than current practice."
    if verdict == "worse":
        return "Keep current practice: this policy does worse."
    if run.method == "given" or any((other.low or 0) > 0 for other in gain.baselines):
        return "Keep current practice: this policy was not shown to beat it."
    return "Keep current practice: nothing was shown to beat it."


def _rival(gain: Gain) -> str:
    return re.sub("^always ", "always choosing ", gain.against)


def _finding(run: RunData, gain: Gain) -> str:
    assert gain.low is not None and gain.high is not None
    words, estimate, each = run.problem.naming, run.estimate or Estimate(), for_each(run)
    change = f"{_change(run, gain)}."
    is_plain = words.reward.lower() == ("cost" if words.is_cost else "reward")
    name = "" if is_plain else f" in {brief(words.reward)}"
    if gain.against != PRACTICE or estimate.value is None or estimate.behaviour_value is None:
        return f"The estimated difference{name} {each} is {change}"
    own, now = (
        to_precision(sign_of(run) * value, gain.high - gain.low)
        for value in (estimate.value, estimate.behaviour_value)
    )
    verb = "cost" if words.is_cost else "earn"
    return f"The policy is estimated to {verb} {own}{name} {each}, against {now} now: {change}"


def _change(run: RunData, gain: Gain) -> str:
    """Such as "a saving of 5.9 (95% interval 4.1 to 7.7)", with no negative number."""
    assert gain.value is not None and gain.low is not None and gain.high is not None
    is_cost, width = run.problem.naming.is_cost, gain.high - gain.low
    nouns = ("a saving", "an extra cost") if is_cost else ("a gain", "a loss")

    def size(value: float) -> str:
        return to_precision(abs(value), width)

    def worded(value: float) -> str:
        return f"{nouns[value < 0]} of {size(value)}"

    if gain.low < 0 <= gain.high:
        interval = f"from {worded(gain.low)} to {worded(gain.high)}"
    else:
        interval = " to ".join(map(size, sorted([gain.low, gain.high], key=abs)))
    return f"{worded(gain.value)} (95% interval {interval})"


def _reading(run: RunData) -> str:
    said = "This is an estimate, not a guarantee."
    if run.gamma == 0 or _is_one_decision(run):
        return said
    said += " It adds up all future steps"
    if run.gamma == 1:
        return f"{said}."
    return f"{said}, and counts each {run.gamma!r} times as much as the one before."


def _is_one_decision(run: RunData) -> bool:
    return run.profile is not None and run.profile.episodes == run.profile.rows


def for_each(run: RunData) -> str:
    """What a value is the mean over, such as "for each customer" from the column customer_id."""
    if run.gamma == 0 and _is_one_decision(run):
        return "for each decision"
    if run.profile and run.profile.episodes is None:
        return "from an average logged state"
    unit = re.sub(r"(?i:(^|[ _.-])id)$|(?<=[a-z])I[dD]$", "", run.problem.naming.unit)
    return f"for each {brief(unit or 'episode')}"


def sign_of(run: RunData) -> int:
    """What turns a reward into the user's own figure."""
    return -1 if run.problem.naming.is_cost else 1


def is_refuted(run: RunData) -> bool:
    """Whether the log fails a check that the value of every policy rests on."""
    checks = run.gain.checks if run.gain else ()
    return any(not check.passed and check.name != "overlap" for check in checks)


def credible_estimate(run: RunData) -> Estimate | None:
    """The run's estimate, without its figures if the log refutes what they assume."""
    if run.estimate and is_refuted(run):
        return Estimate(reason=REFUTED, behaviour_reason=REFUTED)
    return run.estimate
