"""Whether a policy was learned from the log that is to assess it, which would overstate it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from retroq.api.run import Run
from retroq.arrays import Floats
from retroq.evaluation.evaluator import Evaluator, Policy
from retroq.learning.history import policy_of
from retroq.learning.trainer import Trainer
from retroq.problems.log import LogData
from retroq.problems.policies import as_probabilities
from retroq.problems.problem import data_hash, row_hashes


def share_seen(policy: Any, chances: Floats, log: LogData, columns: Any) -> float:
    """The share of the log that a run or a policy file may have been learned from."""
    if isinstance(policy, Run) and policy.problem.data == data_hash(log):
        return 1.0
    if isinstance(policy, Run) and (sample := policy.problem.row_hashes) is not None:
        found = np.isin(sample, row_hashes(log)).mean()
        return min(float(found) * policy.steps / len(log), 0.99)
    return _share_counted(_visits(policy, log, columns), chances, log)


def learned_again(run: Run, policy: Policy, evaluator: Evaluator) -> Policy:
    """The run's policy with the means to cross-fit it, if its method gives it again in one pass."""
    log = evaluator.problem
    assert policy.table is not None
    with suppress(ValueError):
        settings = {name: x for name, x in run.request.items() if name in run.settings}
        trainer = Trainer(log, run.method, run.seed or 0, settings)
        if trainer.configuration.one_pass:
            again = policy_of(trainer, trainer.learned(), evaluator)
            if np.array_equal(as_probabilities(again.table, *policy.table.shape), policy.table):
                return replace(again, name=policy.name, baselines=())
    return policy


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


def _share_counted(learned_from: Mapping[str, Floats], chances: Floats, log: LogData) -> float:
    """The share of the log that a policy's own counts make up, or 0 if they cannot be in it."""
    if not learned_from:
        return 0.0
    visits = log.counts().visits
    in_state, of_action = (np.nan_to_num(counts) for counts in learned_from.values())
    if np.any(in_state > visits.sum(axis=1)):
        return 0.0
    chosen = visits[np.arange(len(visits)), chances.argmax(axis=1)]
    share = float(in_state.sum() / visits.sum())
    # A few actions may have been edited since.
    fits = of_action == chosen if share == 1 else of_action <= chosen
    return share if np.average(fits, weights=in_state + 1e-9) > 0.9 else 0.0
