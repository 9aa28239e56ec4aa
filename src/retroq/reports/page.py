"""The page of one run."""

import math

import numpy as np

from retroq.evaluation.evidence import THIN
from retroq.problems.labels import amount, brief
from retroq.reports import summary, views
from retroq.reports.commands import command_of
from retroq.reports.markup import Html, article, bullets, facts, joined, section, small, table, tag
from retroq.reports.summary import states_to_show
from retroq.reports.svg import draw_charts, draw_map
from retroq.reports.text import figure, shown
from retroq.run import RunData

_MOST_ROWS = 20
_FEWEST_CHARTED = 5
"""With fewer states, a chart adds nothing to their table."""
_EVIDENCE = {
    "state_visits": "Visits",
    "action_visits": "Samples of this action",
    "actions_tried": "Actions tried",
    "lead": "Lead over the next",
    "standard_error": "Standard error",
}


def title_of(run: RunData) -> str:
    how = {"solve": "the exact solution", "given": "a given policy"}.get(run.method, run.method)
    return f"{brief(run.problem.name)}: {how}"


def report_of(run: RunData) -> Html:
    command, drawn = command_of(run), views.policy_map(run)
    settings = [(name, shown(value)) for name, value in run.settings.items()]
    many = run.policy is not None and np.count_nonzero(run.policy >= 0) >= _FEWEST_CHARTED
    profiles = draw_charts(views.profiles(run) if many and not drawn else [])
    evidence, policy = ([_by_action(run), profiles], []) if run.evidence else ([], [profiles])
    return article(
        title_of(run),
        answer(run),
        facts(summary.worth(run)),
        small(" ".join(summary.caveats(run))),
        bullets(run.notes),
        section("Learning curve", draw_charts(views.curves(run))),
        section("Evidence", *evidence),
        section("Policy", draw_map(drawn) if drawn else _by_state(run), *policy),
        section("Certificate", _certificate(run)),
        section("Settings", facts(summary.about(run) + settings)),
        section("To repeat it", tag("pre", command) if command else Html()),
    )


def answer(run: RunData) -> str:
    said = _worth(run)
    if run.stopped == "certified" and run.certificate:
        said += f" The samples alone prove it within {figure(run.certificate.gap, 3)} of optimal,"
        said += f" with probability {figure(1 - run.certificate.delta, 12)}."
    elif run.stopped == "budget":
        said += " The samples ran out before the gap that was asked for was proven."
    elif run.stopped == "unfinished":
        said += " The run was stopped before its end."
    return said


def _worth(run: RunData) -> str:
    estimate, value, optimal = run.estimate, run.value, run.optimal_value
    if value is not None:
        worth = f"The policy is worth {figure(value, 4)} from the start"
        if optimal is None:
            return f"{worth}."
        if not (gap := summary.shortfall(value, optimal)):
            return f"{worth}, and no policy is worth more."
        return f"{worth}, which is {figure(gap, 3)} below the optimum of {figure(optimal, 4)}."
    if estimate is None or estimate.value is None:
        reason = estimate.reason if estimate else "The notes below say why."
        return f"The worth of the policy is unknown. {reason}"
    rows = dict(summary.estimate_rows(estimate))
    said = f"The policy is estimated to be worth {rows['Estimate']}."
    if estimate.behaviour_value is None or estimate.low is None or estimate.high is None:
        return said
    said += f" The logged behaviour is worth {figure(estimate.behaviour_value, 4)}"
    assert estimate.behaviour_low is not None and estimate.behaviour_high is not None
    if estimate.low > estimate.behaviour_high:
        return f"{said}, which is clearly less."
    if estimate.high < estimate.behaviour_low:
        return f"{said}, which is clearly more."
    return f"{said}. The two intervals overlap, so the log does not show which is better."


def _by_action(run: RunData) -> Html:
    assert run.policy is not None
    acting = run.policy >= 0
    chosen, samples = run.policy[acting], run.evidence["action_visits"][acting]
    states, behind, thin = (
        np.bincount(chosen, weights, len(run.actions)).astype(np.int64)
        for weights in (None, samples, samples < THIN)
    )
    rows = [
        (brief(run.actions[a]), f"{states[a]:,}", f"{behind[a]:,}", f"{thin[a]:,}")
        for a in np.argsort(-states, kind="stable")[:_MOST_ROWS].tolist()
    ]
    header = "Action", "States that choose it", "Its samples there", f"States with under {THIN}"
    more = len(run.actions) - len(rows)
    return joined(
        [table(header, rows), small(f"And {amount(more, 'more action')}." if more else "")]
    )


def _by_state(run: RunData) -> Html:
    if run.policy is None or run.q is None or run.states is None:
        return Html()
    states, total = states_to_show(run, _MOST_ROWS)
    columns = {name: run.evidence[key] for key, name in _EVIDENCE.items() if key in run.evidence}
    rows = [
        (
            brief(run.states[state]),
            brief(run.actions[run.policy[state]]),
            _cell(run.q[state, run.policy[state]]),
            *(_cell(column[state].item()) for column in columns.values()),
        )
        for state in states.tolist()
    ]
    which = "The most visited" if run.evidence else "The first"
    rest = f"{which} of {total:,} states, with some for each action; policy.csv has them all. "
    rest *= total > len(rows)
    own = "Q is the learner's own figure." * (run.method != "solve")
    return joined([table(("State", "Action", "Q", *columns), rows), small(rest + own)])


def _cell(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return "" if math.isnan(value) else figure(value, 4)


def _certificate(run: RunData) -> Html:
    if (certificate := run.certificate) is None:
        return Html()
    claim = (
        f"With probability {figure(1 - certificate.delta, 12)}, the policy is worth at least "
        f"{figure(certificate.lower, 4)} and no policy is worth more than "
        f"{figure(certificate.upper, 4)}. This rests on the samples and on these assumptions:"
    )
    return joined([tag("p", claim), bullets(certificate.assumptions)])
