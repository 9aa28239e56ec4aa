"""All that the bounds say of one problem, or of plain numbers, as a record of plain values."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from retroq.arrays import Floats
from retroq.bounds.advice import advise
from retroq.bounds.chain import MOST_STATES, Chain
from retroq.bounds.contraction import agarwal_constant, bias_decay, contraction_constant
from retroq.bounds.markov import NoLongRun
from retroq.bounds.matrices import policy_of
from retroq.bounds.periodic import Periodic, Plan, sample_orders
from retroq.checks import count, number
from retroq.exact.solve import solve
from retroq.problems.log import LogData
from retroq.problems.mdp import MDP

Record = dict[str, Any]
_STEP_SIZE, _WINDOW = 0.1, 16


def of_model(
    mdp: MDP,
    epsilon: float,
    *,
    step_size: float | None = None,
    window: int | None = None,
    floor: float | None = None,
    gap: int | None = None,
    exploration: float = 1.0,
    restart: float = 0.0,
    features: Any = None,
) -> Record:
    """Where a part of the theory does not apply to the model, a note says why."""
    floor = None if floor is None else number("floor", floor, 0, strict=True)
    gap = None if gap is None else count("gap", gap, 0)
    record: Record = {"problem": mdp.name, "gamma": mdp.gamma, "notes": []}
    record["replay"] = of_window(step_size or _STEP_SIZE, window or _WINDOW, None)
    if mdp.n_states > MOST_STATES:
        record["notes"].append(f"No κ or advice: they are found for up to {MOST_STATES:,} states.")
    else:
        try:
            chain = Chain(mdp, features, _behaviour(mdp, exploration), restart)
            record |= _of_chain(chain, step_size, window, floor, gap)
            record["replay"]["exploration"] = exploration
        except NoLongRun as reason:
            record["notes"].append(f"No κ or advice: {reason}.")
    if mdp.gamma < 1:
        record["periodic"] = of_periodic(Periodic.of(mdp), epsilon)
    else:
        record["notes"].append("The bounds on periodic Q-learning need gamma below 1.")
    return record


def _behaviour(mdp: MDP, exploration: float) -> Floats:
    """A random action with this chance, and otherwise an optimal one."""
    uniform = policy_of(mdp, None)
    if number("exploration", exploration, 0, 1) == 1:
        return uniform
    return exploration * uniform + (1 - exploration) * policy_of(mdp, solve(mdp).policy)


def of_log(log: LogData, epsilon: float, step_size: float | None, window: int | None) -> Record:
    """For the pairs that the log tried, as often as it tried them."""
    visits = log.counts().visits
    visits = visits[visits > 0]
    least, greatest = float(visits.min() / len(log)), float(visits.max() / len(log))
    note = "The sizes, rewards and κ are estimates from the log's rows. Advice needs a model."
    record: Record = {"problem": log.name, "gamma": log.gamma, "notes": [note]}
    record["replay"] = of_window(step_size or _STEP_SIZE, window or _WINDOW, 1 / least)
    if log.gamma < 1:
        theory = Periodic(len(visits), log.gamma, np.abs(log.reward).max() or 1.0, least, greatest)
        record["periodic"] = of_periodic(theory, epsilon)
    return record


def of_periodic(bounds: Periodic, epsilon: float) -> Record:
    relative = number("epsilon", epsilon, 0, strict=True) / bounds.reward_bound
    has_orders = 0 < relative < 1
    return {
        **asdict(bounds),
        "epsilon": epsilon,
        "step_size": list(bounds.step_size),
        "q": _of_plan(bounds.plan(epsilon)),
        "policy": _of_plan(bounds.policy_plan(epsilon)),
        "log10_orders": sample_orders(bounds.pairs, relative, bounds.gamma) if has_orders else None,
    }


def _of_plan(plan: Plan) -> Record:
    return {**asdict(plan), "samples": plan.samples, "log10_samples": math.log10(plan.samples)}


def of_window(step_size: float, window: int, kappa: float | None, scale: float = 1.0) -> Record:
    """`scale` is the largest ‖φ‖², where that is above 1."""
    eta = step_size * scale
    return {
        "kappa": kappa,
        "step_size": step_size,
        "window": window,
        "constant": contraction_constant(eta, window),
        "closed_form": contraction_constant(eta, window, closed_form=True),
        "agarwal": agarwal_constant(eta, window),
        "bound": None if kappa is None else bias_decay(eta, window, _at_least_one(kappa * scale)),
        "exact": None,
    }


def _at_least_one(kappa: float) -> float:
    """Rounding may leave a κ of 1 just below it."""
    return 1.0 if math.isclose(kappa, 1) else kappa


def _of_chain(
    chain: Chain, step_size: float | None, window: int | None, floor: float | None, gap: int | None
) -> Record:
    """The advice, and the bounds for the given settings or else the advised ones."""
    record: Record = {"advice": None, "notes": []}
    try:
        advice = advise(chain, floor, gap)
        record["advice"] = asdict(advice)
        step_size, window = step_size or advice.step_size, window or advice.window
    except ValueError as error:
        record["notes"].append(f"No advice: {error}.")
    step_size, window = step_size or _STEP_SIZE / chain.scale, window or _WINDOW
    chain.bound(step_size, window)  # Refuses a step that is too long for these features.
    record["replay"] = of_window(step_size, window, chain.kappa, chain.scale)
    if window <= chain.longest_exact // 4:
        record["replay"]["exact"] = chain.contraction(step_size, window)
    return record
