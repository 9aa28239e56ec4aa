"""Steps that `auto` needs to stay within 5% of optimal, beside Q-learning tuned per problem.

Q-learning gets the best of a grid, chosen on some seeds and scored on others. The second table is
the error to Q* from i.i.d. samples, beside the statistical limit.
"""

import itertools
from functools import cache

import numpy as np
import problems

import retroq as rq
from retroq.learning.trainer import Trainer, curve_steps

BUDGET = 1_000_000
STEP_SIZES = [0.1, 0.5, 1.0, "rescaled", "polynomial"]
EXPLORATIONS = [0.01, 0.1, 0.3, 1.0]
CHOOSING, SCORING = range(100, 105), range(21)


class Judge:
    def __init__(self, mdp, share=0.05):
        self.mdp, self.best = mdp, rq.solve(mdp)
        self.enough = self.best.value - share * abs(self.best.value)
        self.is_good = cache(self._is_good)

    def _is_good(self, policy):
        values, starts = rq.evaluate(self.mdp, np.frombuffer(policy, np.int64)), self.mdp.start > 0
        return self.mdp.start[starts] @ values[starts] >= self.enough

    def steps(self, method, seed, settings, budget=BUDGET):
        """The first point from which every later policy is good, or twice the budget."""
        trainer, snapshots = Trainer(self.mdp, method, seed, settings), []
        for point in [20, 32, 50, 64, 80, *curve_steps(0, budget)]:
            list(trainer.advance_to(point))
            snapshots.append((point, trainer.learner.snapshot()))
        first = 2 * budget
        for point, learned in reversed(snapshots):
            if not self.is_good(learned().policy.astype(np.int64).tobytes()):
                break
            first = point
        return first

    def typical(self, method, seeds, settings, budget=BUDGET):
        return float(np.median([self.steps(method, seed, settings, budget) for seed in seeds]))

    def tuned_q(self, step_sizes=STEP_SIZES, budget=BUDGET):
        low, high = self.best.v.min(), self.best.v.max()
        starts = sorted({0.0, float(low), float(high), float(high + abs(high))})
        grid = [
            {"step_size": step_size, "exploration": exploration, "initial": initial}
            for step_size, exploration, initial in itertools.product(
                step_sizes, EXPLORATIONS, starts
            )
        ]
        return min(grid, key=lambda settings: self.typical("q", CHOOSING, settings, budget))


def exploring():
    print(
        "| Problem | Tuned on | `auto` | Tuned `q` | Ratio | Its step size, ε and initial value |"
    )
    print("|---|---|---|---|---|---|")
    for tuned, group in (("yes", problems.tuning()), ("no", problems.held_out())):
        ratios = []
        for name, mdp in group.items():
            judge = Judge(mdp)
            settings = judge.tuned_q()
            ours, theirs = judge.typical("auto", SCORING, {}), judge.typical("q", SCORING, settings)
            ratios.append(ours / theirs)
            chosen = "{step_size}, {exploration:g}, {initial:.3g}".format(**settings)
            print(
                f"| {name} | {tuned} | {ours:,.0f} | {theirs:,.0f} | {ratios[-1]:.2f} |",
                chosen,
                "|",
                flush=True,
            )
        print(f"| Geometric mean | {tuned} | | | {np.exp(np.log(ratios).mean()):.2f} | |")


def limit(mdp, samples, seed):
    """The error of the empirical model, sampled and solved without the learner."""
    rng = np.random.default_rng(seed)
    pairs = mdp.available.size
    visits = rng.multinomial(samples, np.full(pairs, 1 / pairs))
    rows = np.split(mdp.probabilities, mdp.offsets[1:-1])
    seen = np.concatenate(
        [rng.multinomial(n, row) / n for n, row in zip(visits, rows, strict=True)]
    )
    q = np.zeros(mdp.available.shape)
    for _ in range(3000):
        goals = mdp.rewards + mdp.gamma * ~mdp.terminated * q.max(axis=1)[mdp.successors]
        q = np.add.reduceat(seen * goals, mdp.offsets[:-1]).reshape(q.shape)
    return q


def independent(samples=10**7):
    print(
        "\n| Largest error after 10⁷ i.i.d. samples | Limit | `auto` | `periodic` | `q` |",
        "|---|---|---|---|---|",
        sep="\n",
    )
    for name, mdp in (
        ("FrozenLake 8×8", rq.load("FrozenLake8x8-v1")),
        ("Garnet 50×5", rq.garnet(gamma=0.99)),
    ):
        best = rq.solve(mdp).q
        tables = [[limit(mdp, samples, seed) for seed in SCORING]]
        for method in ("auto", "periodic", "q"):
            tables.append(
                [rq.learn(mdp, method, sampling="iid", steps=samples, seed=k).q for k in SCORING]
            )
        errors = (np.median(np.abs(np.array(table) - best).max(axis=(1, 2))) for table in tables)
        print(f"| {name} | " + " | ".join(f"{error:.4f}" for error in errors) + " |")


if __name__ == "__main__":
    exploring()
    independent()
