"""Policies learned from logs of ICU-Sepsis's clinicians, against their true survival.

python benchmarks/sepsis.py [DRAWS] [EPISODES]
"""

import sys
from importlib.metadata import distribution

import numpy as np
from calibration import record, true_values

from retroq.evaluation.off_policy import TableEstimate
from retroq.exact.empirical import empirical_plan
from retroq.learning.planners.pessimism import cautious_plan
from retroq.problems.mdp import MDP


def load():
    """The model and the clinicians' policy. Importing the package would also import Gym."""
    path = distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")
    with np.load(path) as data:
        ends = [713, 714, 715]  # Death, survival, and the state that follows both.
        mdp = MDP.from_arrays(data["tx_mat"], data["r_mat"], 1, start=data["d_0"], terminal=ends)
        clinicians = data["expert_policy"].copy()
    clinicians[ends] = 1
    return mdp, clinicians


def trial(mdp, log, plan):
    whole = plan(log.counts(), 1)
    found = TableEstimate(log, whole.policy, lambda rows: plan(log.counts(rows), 1).policy).estimate
    return mdp.start @ true_values(mdp, whole.policy), found.value, found.low, found.high


def main(draws=20, episodes=20_000):
    mdp, clinicians = load()
    results = {cautious_plan: [], empirical_plan: []}
    for seed in range(draws):
        log = record(mdp, clinicians, episodes, 10_000, np.random.default_rng(seed))
        for plan, rows in results.items():
            rows.append(trial(mdp, log, plan))
    print("| Plan | True survival: mean (least) | Estimate | Covered | Width: mean (most) |")
    print("|---|---|---|---|---|")
    for plan, rows in results.items():
        truth, value, low, high = np.array(rows, float).T
        covered, width = np.count_nonzero((low <= truth) & (truth <= high)), high - low
        print(
            f"| `{plan.__name__}` | {truth.mean():.3f} ({truth.min():.3f}) | {value.mean():.3f} "
            f"| {covered} of {draws} | {width.mean():.3f} ({width.max():.3f}) |"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
