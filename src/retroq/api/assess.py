"""The worth of a policy that already exists: a run's, or one that a user wrote."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from retroq.api.matching import Matched, matched
from retroq.api.run import Run, load_run
from retroq.arrays import Floats
from retroq.checks import count, given, refuse
from retroq.evaluation.certificate import CertificateRequest
from retroq.evaluation.evaluator import Evaluation, Evaluator, Findings, Policy
from retroq.exact.evaluate import moot_states
from retroq.exact.solve import Solution
from retroq.exact.system import System
from retroq.functions.learned import Learned, choose
from retroq.io.folders import inputs_of
from retroq.io.load import load, source_of
from retroq.problems.env import LiveEnv
from retroq.problems.info import ProblemInfo
from retroq.problems.labels import amount
from retroq.problems.log import LogData
from retroq.problems.mdp import MDP
from retroq.problems.policies import uniform
from retroq.problems.problem import Problem
from retroq.problems.simulator import Simulator


def assess(
    policy: Any,
    problem: Any,
    gamma: float | None = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    delta: float | None = None,
    reward_range: tuple[float, float] | None = None,
    return_range: tuple[float, float] | None = None,
    **reading: Any,
) -> Run:
    """Judge a policy on any problem: exactly on a model, from a log, or by playing `episodes`.

    `policy` is a run, a run's folder, a policy file or a dict from state to action, which are
    matched to the problem by their labels; or (S,) action indices or (S, A) probabilities.
    `reading` goes to `load`. A run's gamma fills in for a problem that is not yet loaded.
    """
    policy, run = _opened(policy)
    if run and gamma is None and not isinstance(problem, Problem):
        gamma = run.gamma
    loaded = load(problem, gamma, **reading)
    subject, seed = ProblemInfo.of(loaded), count("seed", seed, 0, 2**64)
    terms = given(delta=delta, reward_range=reward_range, return_range=return_range)
    if not isinstance(loaded, LogData):
        refuse(terms, "applies only to a log, from which a given policy can be certified")
    if isinstance(loaded, MDP | LogData):
        refuse({"episodes": episodes}, "applies only to a live env or a simulator")
    episodes = None if episodes is None else count("episodes", episodes, 2)
    fit = None if loaded.states is None else matched(policy, loaded, reading.get("columns"))
    if fit is None or not isinstance(loaded, MDP | LogData):
        table = fit.chances if fit else None
        act = _actor(policy, table, cast(Any, loaded), seed)
        played = Evaluator(loaded).estimate(Policy(table, lambda: act, seed), episodes)
        findings = Findings(estimate=played)
    elif isinstance(loaded, MDP):
        findings = _on_model(loaded, fit.chances)
    else:
        seen = _share_seen(fit, _visits(run or policy, loaded, reading.get("columns")))
        findings = _on_log(fit, CertificateRequest.of(loaded, terms), run, subject, seen)
    inputs = (*inputs_of(problem, reading), *([str(policy)] if isinstance(policy, Path) else []))
    source = source_of(problem, reading)
    return Run(subject, Learned(), findings, "given", source=source, inputs=inputs)


def _opened(policy: Any) -> tuple[Any, Run | None]:
    """The policy, and the run that it came from if that is known."""
    if not isinstance(policy, str | os.PathLike):
        return policy, policy if isinstance(policy, Run) else None
    path = Path(policy).expanduser()
    if path.is_dir() or path.name == "run.json":
        return (run := load_run(path)), run
    if not path.exists():
        raise ValueError(f"there is no run or policy file at {path}")
    with suppress(ValueError):
        return path, load_run(path.parent) if path.name == "policy.csv" else None
    return path, None


def _on_model(mdp: MDP, chances: Floats) -> Findings:
    silent, notes = ~chances.any(axis=1), []
    chances[silent] = uniform(mdp.available)[silent]
    if missing := np.count_nonzero(silent & ~moot_states(mdp, System.of(mdp))):
        where = amount(missing, "state")
        notes.append(f"The policy names no action in {where}, and acts at random there.")
    evaluator = Evaluator(mdp)
    findings = Evaluation(evaluator, Policy(chances), notes)
    findings.value = evaluator.value(chances)  # A policy that does not fit is refused now.
    return findings


def _on_log(
    fit: Matched, request: CertificateRequest, source: Run | None, subject: ProblemInfo, seen: float
) -> Findings:
    """`source` is the run that learned the policy, if that is known."""
    log = cast(LogData, fit.problem)
    is_own_log = source is not None and source.problem.data == subject.data
    policy = Policy(fit.chances, samples=log.counts, seen=max(seen, is_own_log))
    findings = Evaluation(Evaluator(log, request), policy, fit.notes)
    is_same = source and is_own_log and np.array_equal(fit.chances, matched(source, log).chances)
    if source and is_same and source.estimate and source.gamma == log.gamma:
        findings.estimate = source.estimate
    return findings


def _visits(policy: Any, log: LogData, columns: Any) -> Mapping[str, Floats]:
    """The counts that a policy was learned from, for each state of the log, if it tells them."""
    if isinstance(policy, Path):
        from retroq.io.policies import read_visits

        return read_visits(policy, log.states, columns)
    if not (isinstance(policy, Run) and policy.evidence and policy.states is not None):
        return {}
    own = [-1 if (index := policy.states.find(state)) is None else index for state in log.states]
    names = "state_visits", "action_visits"
    return {name: np.append(policy.evidence[name], np.nan)[own] for name in names}


def _share_seen(fit: Matched, learned_from: Mapping[str, Floats]) -> float:
    """The share of the log that a policy's own counts make up, or 0 if they cannot be in it."""
    if not learned_from:
        return 0.0
    visits = cast(LogData, fit.problem).counts().visits
    in_state, of_action = (np.nan_to_num(counts) for counts in learned_from.values())
    if np.any(in_state > visits.sum(axis=1)):
        return 0.0
    chosen = visits[np.arange(len(visits)), fit.chances.argmax(axis=1)]
    share = float(in_state.sum() / visits.sum())
    # A few actions may have been edited since.
    fits = of_action == chosen if share == 1 else of_action <= chosen
    return share if np.average(fits, weights=in_state + 1e-9) > 0.9 else 0.0


def _actor(
    policy: Any, chances: Floats | None, problem: LiveEnv | Simulator, seed: int
) -> Callable[[Any, Any], int]:
    same_actions = isinstance(policy, Run) and policy.actions == problem.actions
    if same_actions and (
        policy.learned.function if chances is None else policy.states == problem.states
    ):
        return partial(choose, policy.problem, policy.learned)
    if chances is None:
        raise ValueError(
            f"{problem.name} has continuous states, so it needs a run that was learned with "
            "features or a network, and with the same actions"
        )
    rng, states, space = np.random.default_rng(seed), problem.states, problem.space
    assert states is not None

    def sample(observation: Any, mask: Any) -> int:
        row = chances[states.index(space.label(observation) if space else observation)]
        row = row if mask is None else row * (np.asarray(mask) != 0)
        if not row.any():
            raise ValueError(f"the policy names no available action in state {observation!r}")
        return int(np.searchsorted(row.cumsum(), rng.random() * row.sum(), side="right"))

    return sample


def solved(mdp: MDP, tolerance: float | None, source: Mapping[str, Any]) -> Run:
    """A model's exact solution, as a run that can be saved, shown and assessed."""
    evaluator = Evaluator(mdp, tolerance=tolerance)
    if not isinstance(best := evaluator.optimum, Solution):
        raise best or ValueError(f"{mdp.name} is not a model")
    note = f"The optimal values are proven to within {best.error_bound:.1e}."
    findings = Evaluation(evaluator, Policy(best.policy), [note])
    settings = given(tolerance=tolerance, error_bound=best.error_bound)
    learned = Learned(best.q, best.policy)
    return Run(ProblemInfo.of(mdp), learned, findings, "solve", settings, source=source)
