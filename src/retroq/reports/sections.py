"""What follows the recommendation from a log, for the terminal and for pages alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from retroq.evaluation.gain import PRACTICE, Baseline, Gain
from retroq.evaluation.profile import Profile
from retroq.problems.labels import amount, brief, some
from retroq.reports.markup import Bar, CaptionedTable
from retroq.reports.recommendation import for_each, is_refuted
from retroq.reports.rule import Line, rule_of
from retroq.reports.text import percent, to_precision
from retroq.run import RunData

_MOST_ACTIONS, _MOST_DRIVERS, _LONGEST = 12, 8, 100
_GLOSSARY = {
    "fitted Q": "Fitted Q takes the action with the best predicted outcome.",
    "the usual action": "The usual action is the one that the log took most in rows like this one.",
}


class Section(NamedTuple):
    title: str
    lead: str = ""
    table: CaptionedTable | None = None
    rule: Sequence[Line] = ()
    note: str = ""


def sections(run: RunData) -> list[Section]:
    """How the policy decides, what would change, and the baselines."""
    gain, profile = run.gain, run.profile
    if gain is None or run.problem.kind != "log":
        return []
    mix = _mix(run, profile) if profile else None
    found = list(filter(None, [_rule(run), mix, _baselines(run, gain)]))
    if found and gain.against == PRACTICE and not (gain.low or 0) > 0:
        caution = f"What follows describes the policy, and is no advice to use it. {found[0].lead}"
        found[0] = found[0]._replace(lead=caution.rstrip())
    return found


def _rule(run: RunData) -> Section | None:
    if rule := rule_of(run):
        missing = "A missing cell meets no condition, so it goes on to the next Otherwise."
        return Section("The rule", rule=rule, note=missing * (len(rule) > 1))
    if not (run.profile and (drivers := run.profile.drivers)):
        return None
    columns, most = run.problem.columns, drivers[0][1]
    rows = [
        (brief(columns[index].name, _LONGEST), Bar(percent(share), 0, share / most))
        for index, share in drivers[:_MOST_DRIVERS]
    ]
    said = "The share of the policy's choices that change when a column is shuffled among the rows."
    if rest := len(columns) - len(rows):
        each = "less" if len(drivers) > len(rows) else "none"
        said += f" Shuffling {'the' if rest == 1 else 'any'} other column changes {each}."
    table = CaptionedTable(("Column", "Choices that depend on it"), rows, said)
    return Section("What drives the policy", table=table)


def _mix(run: RunData, profile: Profile) -> Section:
    logged, chosen = profile.logged, profile.chosen
    order = np.argsort(-np.maximum(logged, chosen), kind="stable")
    shown, rest = order[:_MOST_ACTIONS].tolist(), order[_MOST_ACTIONS:]
    shares = [(brief(profile.actions[a], _LONGEST), logged[a], chosen[a]) for a in shown]
    if len(rest):
        shares.append((amount(len(rest), "other action"), logged[rest].sum(), chosen[rest].sum()))
    if (silent := 1 - chosen.sum()) > 1e-5:
        shares.append(("(no action)", 0.0, silent))
    rows = [
        (name, Bar(percent(before), 0, before, is_muted=True), Bar(percent(after), 0, after))
        for name, before, after in shares
    ]
    header = brief(run.problem.naming.action), "Now", "With the policy"
    lead = f"The policy chooses differently in {percent(profile.changed)} of the log's "
    note = "These are shares of the logged rows. The mix may shift once the policy takes effect."
    table = CaptionedTable(header, rows, note * (run.gamma > 0))
    return Section("What would change", f"{lead}{amount(profile.rows, 'row')}.", table)


def _baselines(run: RunData, gain: Gain) -> Section | None:
    if is_refuted(run) or len(gain.baselines) < 2:
        return None
    # The policy's own gain also allows for its having been chosen among these.
    own = Baseline(f"This policy ({gain.baselines[0].name})", gain.value, gain.low, gain.high)
    others = sorted(gain.baselines[1:], key=lambda x: np.inf if x.value is None else -x.value)
    ends = [end for x in (own, *others) for end in (x.low, x.high) if end is not None]
    least, span = min([0.0, *ends]), float(np.ptp([0.0, *ends])) or 1.0
    width = next((x.high - x.low for x in (own, *others) if x.high and x.low), span)

    def cell(x: Baseline) -> Bar | str:
        if x.value is None or x.low is None or x.high is None:
            return "the log cannot tell"
        value, low, high = (to_precision(end, width, "+") for end in (x.value, x.low, x.high))
        start, stop, point, zero = ((end - least) / span for end in (x.low, x.high, x.value, 0))
        return Bar(f"{value} ({low} to {high})", start, stop, point, zero, is_muted=x is not own)

    noun = "Saving" if run.problem.naming.is_cost else "Gain"
    names = {x.name for x in gain.baselines}
    said = [
        f"Current practice is at 0, and more is better. Each {noun.lower()} has its 95% interval, "
        "and is measured on rows that the policy was not learned from.",
        *(meaning for name, meaning in _GLOSSARY.items() if name in names),
    ]
    rows = [(x.name[0].upper() + x.name[1:], cell(x)) for x in (own, *others)]
    table = CaptionedTable(("Policy", f"{noun} {for_each(run)}"), rows, " ".join(said))
    return Section("Other policies that were tried", table=table)


def assumption(run: RunData) -> str:
    """What any conclusion from a log rests on."""
    names = [column.name for column in run.problem.columns]
    listed = f" ({some(names, 8)})" if names and names != ["state"] else ""
    return (
        f"All of this assumes that the recorded state{listed} holds everything that the logged "
        "choices and their outcomes depended on. A log can refute that, but never prove it."
    )


def checks(run: RunData) -> list[tuple[str, str]]:
    """The outcome and the finding of each, failures first."""
    ordered = sorted(run.gain.checks if run.gain else (), key=lambda check: check.passed)
    return [("Passed" if check.passed else "Failed", check.text) for check in ordered]
