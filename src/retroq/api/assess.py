"""The worth of a policy that already exists: a run's, or one that a user wrote."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from retroq.api.matching import Matched, matched
from retroq.api.run import Run, load_run
from retroq.arrays import Floats, Ints
from retroq.checks import count, given, refuse
from retroq.evaluation.certificate import CertificateRequest, NoCertificate
from retroq.evaluation.episodes import estimate_by_playing
from retroq.evaluation.evidence import thin_evidence
from retroq.exact.evaluate import evaluate, moot_states
from retroq.exact.solve import solve, start_value
from retroq.exact.system import System
from retroq.functions.learned import Learned
from retroq.io.load import load, source_of
from retroq.problems.env import LiveEnv
from retroq.problems.labels import amount
from retroq.problems.log import LogData
from retroq.problems.mdp import MDP
from retroq.problems.policies import uniform
from retroq.problems.problem import Problem
from retroq.problems.simulator import Simulator
from retroq.reports.text import sentence
from retroq.run import Known, ProblemInfo, choose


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
    fit = None if loaded.states is None else matched(policy, loaded, reading.get("columns"))
    if isinstance(loaded, MDP):
        assert fit is not None
        findings = _on_model(loaded, fit.chances)
    elif isinstance(loaded, LogData):
        assert fit is not None
        findings = _on_log(fit, CertificateRequest.of(loaded, terms), run, subject)
    else:
        act = _actor(policy, fit.chances if fit else None, loaded, seed)
        episodes = None if episodes is None else count("episodes", episodes, 2)
        findings = Known(estimate=estimate_by_playing(loaded, act, seed, episodes))
    return Run(subject, Learned(), findings, "given", source=source_of(problem, reading))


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


def _on_model(mdp: MDP, chances: Floats) -> Known:
    silent = ~chances.any(axis=1)
    chances[silent] = uniform(mdp.available)[silent]
    notes = list(mdp.notes)
    if missing := np.count_nonzero(silent & ~moot_states(mdp, System.of(mdp))):
        where = amount(missing, "state")
        notes.append(f"The policy names no action in {where}, and acts at random there.")
    value = start_value(mdp, evaluate(mdp, chances))
    try:
        return Known(value, solve(mdp).value, notes=tuple(notes))
    except ValueError as error:
        return Known(value, notes=(*notes, f"No optimal value: {error}."))


def _on_log(
    fit: Matched, promise: CertificateRequest, source: Run | None, subject: ProblemInfo
) -> Known:
    """`source` is the run that learned the policy, if that is known."""
    from retroq.evaluation.off_policy import estimate_policy  # SciPy is slow to import.

    log, chances = fit.problem, fit.chances
    assert isinstance(log, LogData)
    counts = log.counts()
    notes = [*log.notes, *fit.notes, *thin_evidence(counts, chances, log.actions)]
    estimate = estimate_policy(log, chances)
    if source and source.problem.data == subject.data:
        learned = matched(source, log).chances
        unchanged = source.gamma == log.gamma and np.array_equal(chances, learned)
        if unchanged and source.estimate:
            estimate = source.estimate
        else:
            notes.append(
                "This policy comes from a run on the same log, so the estimate flatters it. Use "
                "another log, or the estimate of `learn`."
            )
    elif source and _may_contain(log, counts.visits, source):
        notes.insert(
            0,
            "The estimate may be flattered: this log has as many samples of every state as the "
            "run's had, so it may include the rows that the policy was learned from. If so, judge "
            "the policy on the new rows alone, or use the estimate of `learn` on the whole log.",
        )
    try:
        certificate = promise.certify(counts, chances, log.gamma)
    except NoCertificate as reason:
        certificate = None
        notes.append(sentence(reason))
    return Known(estimate=estimate, certificate=certificate, notes=tuple(notes))


def _may_contain(log: LogData, visits: Ints, run: Run) -> bool:
    """Whether the log's counts cover those of the log that the run learned from."""
    if not run.evidence or run.states is None or run.policy is None:
        return False
    in_state, of_action = run.evidence["state_visits"], run.evidence["action_visits"]
    own = np.flatnonzero(of_action)
    states = [log.states.find(run.states[state]) for state in own.tolist()]
    actions = [log.actions.find(run.actions[action]) for action in run.policy[own].tolist()]
    if None in states or None in actions:
        return False
    rows = visits[np.array(states, int)]
    chosen = rows[np.arange(len(own)), np.array(actions, int)]
    return bool(np.all(rows.sum(axis=1) >= in_state[own]) and np.all(chosen >= of_action[own]))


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


def solved(mdp: MDP, tolerance: float, source: Mapping[str, Any]) -> Run:
    best = solve(mdp, tolerance)
    note = f"The optimal values are proven to within {best.error_bound:.1e}."
    value = start_value(mdp, evaluate(mdp, best.policy))
    findings = Known(value, best.value, notes=(*mdp.notes, note))
    settings = {"tolerance": tolerance, "error_bound": best.error_bound}
    return Run(
        ProblemInfo.of(mdp),
        Learned(best.q, best.policy),
        findings,
        "solve",
        settings,
        source=source,
    )
