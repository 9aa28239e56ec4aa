"""The evidence behind each row of a policy, as columns and in words."""

from typing import Any

import numpy as np

from retroq.arrays import Array, Floats
from retroq.checks import discount
from retroq.evaluation.standard_errors import StandardErrors
from retroq.exact.empirical import empirical_plan
from retroq.problems.counts import Counts
from retroq.problems.labels import Labels, amount, brief
from retroq.problems.policies import as_probabilities

THIN = 10
"""A recommendation with fewer samples than this is called thin."""
_NAMED_ACTIONS = 3


def evidence(counts: Counts, policy: Any, gamma: float) -> dict[str, Array]:
    """(S,) columns for a policy's table. A figure that does not apply is NaN.

    `standard_error` is that of one step of the recommended action, with the values of the next
    states taken to be the empirical optimum's. `lead` is how far the action is ahead of the best
    other one that was tried, on the same terms.
    """
    gamma, visits = discount(gamma), counts.visits
    action, acts = _recommended(counts, policy)
    plan = empirical_plan(counts, gamma)
    errors, chosen = StandardErrors(counts, plan.v, gamma), (np.arange(counts.n_states), action)
    samples = visits[chosen] * acts
    others = np.where(visits > 0, errors.mean, -np.inf)
    others[chosen] = -np.inf
    lead = errors.mean[chosen] - others.max(axis=1)
    return {
        "state_visits": visits.sum(axis=1),
        "action_visits": samples,
        "actions_tried": np.count_nonzero(visits, axis=1),
        "standard_error": np.where(samples > 1, errors.error[chosen], np.nan),
        "lead": np.where((samples > 0) & np.isfinite(lead), lead, np.nan),
    }


def thin_evidence(counts: Counts, policy: Any, actions: Labels) -> list[str]:
    """Short sentences on where the policy rests on little data; none if it nowhere does."""
    action, acts = _recommended(counts, policy)
    visits, states = counts.visits, amount(np.count_nonzero(acts), "state")
    samples = visits[np.arange(counts.n_states), action]
    said = _rare_actions(visits, np.bincount(action[acts], minlength=counts.n_actions), actions)
    if never := np.count_nonzero(acts & (samples == 0)):
        said.append(f"In {never:,} of {states} the policy's action was never tried.")
    if thin := np.count_nonzero(acts & (samples > 0) & (samples < THIN)):
        said.append(f"In {thin:,} of {states} the policy's action has under {THIN} samples.")
    choice = counts.available.sum(axis=1) > 1
    if alone := np.count_nonzero(acts & choice & (np.count_nonzero(visits, axis=1) == 1)):
        said.append(f"In {alone:,} of {states} only one action was tried, so nothing was compared.")
    return said


def _rare_actions(visits: Array, uses: Array, actions: Labels) -> list[str]:
    """The actions that are thin in every state, the most recommended first."""
    totals, most = visits.sum(axis=0), visits.max(axis=0)
    rare = np.flatnonzero((totals > 0) & (most < THIN) & (totals * THIN < totals.max()))
    return [
        f"The evidence for action {brief(actions[a])} is thin: it was taken in {totals[a]:,} of "
        f"{totals.sum():,} steps, and never more than {most[a]} in one state. The policy "
        f"recommends it in {uses[a]:,} of {amount(np.count_nonzero(visits[:, a]), 'state')} "
        "where it was tried."
        for a in rare[np.argsort(-uses[rare], kind="stable")][:_NAMED_ACTIONS].tolist()
    ]


def _recommended(counts: Counts, policy: Any) -> tuple[Array, Array]:
    """Each state's likeliest action, and whether it has one."""
    chances: Floats = as_probabilities(policy, counts.n_states, counts.n_actions)
    return chances.argmax(axis=1), chances.sum(axis=1) > 0
