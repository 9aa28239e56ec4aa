"""A policy as a small decision tree, fitted to the actions and the stakes that Q implies."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from retroq.arrays import Floats, Ints
from retroq.functions.terms import Factor, Splitter, additive_groups
from retroq.problems.columns import Column

_LEAF_SHARE = 0.005
_WORTH_A_SPLIT = 0.005
"""Of what the greedy policy gains over the best single action."""


class Split(NamedTuple):
    condition: Factor
    yes: "Tree"
    no: "Tree"


Tree = Split | int
"""A leaf is the index of an action."""


def decide(tree: Tree, columns: Sequence[Column]) -> Ints:
    if not isinstance(tree, Split):
        return np.full(len(columns[0].values), tree)
    holds = tree.condition.of(columns)
    return np.where(holds, decide(tree.yes, columns), decide(tree.no, columns))


def fit_tree(columns: Sequence[Column], used: set[int], q: Floats, depth: int) -> Tree:
    """`q` is (actions, states) and finite. The tree splits only on the columns in `used`."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    best = q.argmax(axis=0)
    advantages = q - q.max(axis=0)
    factors = [t[0] for group in additive_groups(columns) for t in group if t[0].column in used]
    if not factors or (best == best[0]).all():
        return int(advantages.sum(axis=1).argmax())
    splitter, ranked = Splitter(factors, columns), np.sort(advantages, axis=0)
    stakes, least = -ranked[-2], -_WORTH_A_SPLIT * advantages.sum(axis=1).max()
    options = {"max_depth": depth, "min_samples_leaf": _LEAF_SHARE, "random_state": 0}
    outputs = advantages.clip(np.quantile(ranked[-2], 0.1), 0).T
    grown = (
        DecisionTreeClassifier(**options).fit(splitter.matrix, best, stakes + 1e-9 * stakes.max()),
        DecisionTreeRegressor(**options).fit(splitter.matrix, outputs / (stakes.max() or 1)),
    )

    def pruned(tree: Any, node: int, rows: Ints) -> tuple[float, Tree]:
        """A subtree with each leaf's best action, and its total advantage less its splits' cost."""
        totals = advantages[:, rows].sum(axis=1)
        leaf = float(totals.max()), int(totals.argmax())
        if tree.children_left[node] < 0:
            return leaf
        right = splitter.matrix[rows, tree.feature[node]] > tree.threshold[node]
        above, yes = pruned(tree, tree.children_right[node], rows[right])
        below, no = pruned(tree, tree.children_left[node], rows[~right])
        if above + below - least <= leaf[0]:
            return leaf
        return above + below - least, Split(splitter.condition(tree, node), yes, no)

    return max((pruned(x.tree_, 0, np.arange(len(best))) for x in grown), key=lambda x: x[0])[1]
