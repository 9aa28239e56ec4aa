"""A policy on the columns of a table, which can score rows that the log never held."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from retroq.arrays import Array, Floats, Ints
from retroq.functions.fitted_q import Behaviour, FittedQ
from retroq.functions.policy_tree import Split, Tree, decide
from retroq.functions.regression import Form
from retroq.functions.terms import Factor
from retroq.problems.columns import Column
from retroq.problems.labels import Labels


@dataclass(frozen=True, eq=False)
class ColumnPolicy:
    """It follows `tree` if it has one. Otherwise it takes the first action of the best score."""

    columns: Sequence[Column]
    """Their names and kinds, with no values."""
    q: FittedQ
    behaviour: Behaviour
    tree: Tree | None = None
    is_usual: bool = False
    """Whether an action's score is its log-odds in the log. If not, it is Q where supported."""

    kind = "column_policy"
    weights = None

    def __call__(self, observation: Sequence[Column]) -> Floats:
        """(actions, states): Q, whether supported or not."""
        return self.q(observation)

    def values(self, columns: Sequence[Column]) -> Floats:
        """(actions, states): Q, with -inf for an action that the log seldom took in such states."""
        return np.where(self.behaviour.supports(columns), self.q(columns), -np.inf)

    def choose(self, columns: Sequence[Column]) -> Ints:
        if self.tree is not None:
            return decide(self.tree, columns)
        return (self.behaviour.odds if self.is_usual else self.values)(columns).argmax(axis=0)

    def saved(self) -> tuple[dict[str, Any], dict[str, Array]]:
        forms = {name: getattr(self.q, name) for name in _FORMS} | {"odds": self.behaviour.odds}
        forms = {name: form for name, form in forms.items() if form}
        description = {
            "columns": [vars(column) for column in self.columns],
            "terms": {name: form.terms for name, form in forms.items()},
            "gamma": self.q.gamma,
            "floor": self.behaviour.floor,
            "tree": self.tree,
            "is_usual": self.is_usual,
        }
        return description, {name: form.weights for name, form in forms.items()}


_FORMS = ("reward", "ending", "onward")


def load(
    description: dict[str, Any], arrays: dict[str, Array], actions: Labels, own: object
) -> ColumnPolicy:
    def tree_of(node: Any) -> Tree:
        if isinstance(node, int):
            return range(len(actions))[node]
        return Split(Factor(*node[0]), tree_of(node[1]), tree_of(node[2]))

    forms = {}
    for name, terms in description["terms"].items():
        forms[name] = Form([tuple(Factor(*f) for f in term) for term in terms], arrays[name])
        if arrays[name].shape != (len(actions), len(terms)):
            raise TypeError(f"the weights of {name} do not fit its terms")
    return ColumnPolicy(
        [Column(**column) for column in description["columns"]],
        FittedQ(forms["reward"], forms.get("ending"), forms.get("onward"), description["gamma"]),
        Behaviour(forms["odds"], description["floor"]),
        None if description["tree"] is None else tree_of(description["tree"]),
        description["is_usual"],
    )
