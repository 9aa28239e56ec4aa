"""Sparse Bayesian regression of an outcome on a table's columns and the action.

A fit is a sum of blocks of terms. A block is shared by all actions, or belongs to one. It enters
only if the residuals call for it, which keeps useless columns out, and is then shrunk by a ridge
penalty that maximises the marginal likelihood (MacKay, 1992). Interactions enter as products of
two columns, and as the rules of shallow trees that are fitted to the residuals, as in boosting.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, expit

from retroq.arrays import Array, Floats, Ints
from retroq.functions.terms import Splitter, Term, additive_groups, features
from retroq.problems.columns import Column

SHARED = -1
_ROUNDS, _MOST_CROSSED = 8, 10
_MOST_WEIGHTS = 300
_TREE_ROWS, _TREE_ACTIONS, _LEAF_ROWS = 12_000, 8, 30
_RULE_CHI_SQUARE = 16.0
"""A tree tries many splits, so a rule needs four standard errors."""
_CHUNK = 16_384


@dataclass(frozen=True, eq=False)
class Form:
    """A linear function of some terms for each action. The first term is the constant."""

    terms: Sequence[Term]
    weights: Floats
    """(actions, terms)."""

    def __call__(self, columns: Sequence[Column]) -> Floats:
        """(actions, states)."""
        found = np.empty((len(self.weights), len(columns[0].values)))
        for span in chunks(found.shape[1]):
            found[:, span] = self.weights @ features(self.terms, [c.take(span) for c in columns])
        return found


def chunks(rows: int) -> Iterator[slice]:
    return (slice(first, first + _CHUNK) for first in range(0, rows, _CHUNK))


class Block(NamedTuple):
    terms: tuple[Term, ...]
    action: int


class Sample:
    """Rows to regress on, sorted by action, with the features that are screened."""

    def __init__(self, columns: Sequence[Column], actions: Ints, n_actions: int) -> None:
        self.columns, self.actions, self.n_actions = columns, actions, n_actions
        self.bounds = np.searchsorted(actions, np.arange(n_actions + 1))
        self.groups = [tuple(group) for group in additive_groups(columns)]
        # Uncorrelated within each group, so that squared scores add up to a chi-square.
        parts = [_whitened(features(group, columns, np.float32)) for group in self.groups]
        self.sizes = np.array([len(part) for part in parts], np.int64)
        self.white = np.concatenate([np.empty((0, len(actions)), np.float32), *parts])
        self._cache: dict[Term, Array] = {}

    def rows_of(self, action: int) -> slice:
        return slice(None) if action == SHARED else slice(*self.bounds[action : action + 2])

    def feature(self, term: Term) -> Array:
        if term not in self._cache:
            self._cache[term] = features([term], self.columns)[0]
        return self._cache[term]

    @cached_property
    def lines(self) -> tuple[list[Term], Array]:
        """The terms that products are made of, standardised."""
        terms = [t for g in self.groups if len(g) <= 3 or g[0][0].kind == "is" for t in g[:6]][:80]
        found = features(terms, self.columns, np.float32)
        return terms, found - found.mean(axis=1, keepdims=True)


def _whitened(found: Array) -> Array:
    found -= found.mean(axis=1, keepdims=True)
    sizes, directions = np.linalg.eigh((found @ found.T).astype(np.float64))
    kept = sizes > max(1e-5 * sizes[-1], 1e-6)
    return (directions[:, kept] / np.sqrt(sizes[kept])).T.astype(np.float32) @ found


class Regression:
    """`weights` are those of the rows, which may be 0. A `logistic` outcome is 0 or 1."""

    def __init__(self, sample: Sample, weights: Floats, logistic: bool = False) -> None:
        self.sample, self.logistic = sample, logistic
        # Unequal weights leave less information, which the penalties must know.
        self.weights = weights * (weights.sum() / max(weights @ weights, 1e-300))
        self.blocks: list[Block] = []
        self.coefficients = np.zeros(1 + sample.n_actions)
        self._penalties: dict[Block | None, float] = {}
        self._tried: set[Block] = set()
        self._arrange()

    def fit(self, outcome: Floats, interactions: bool = True, trees: bool = True) -> Form:
        """Goes on from the blocks of any earlier fit."""
        total = max(self.weights.sum(), 1e-300)
        self.centre = 0.0 if self.logistic else float(self.weights @ outcome / total)
        spread = float(np.sqrt(self.weights @ (outcome - self.centre) ** 2 / total))
        is_constant = spread <= 1e-14 * abs(self.centre)
        self.unit = 1.0 if self.logistic or is_constant else spread
        target = (outcome - self.centre) / self.unit * (self.logistic or not is_constant)
        if self.logistic and not self.coefficients.any():
            share = (self.weights @ target + 0.5) / (total + 1)
            self.coefficients[0] = np.log(share / (1 - share))
        self._tried = set(self.blocks)
        scores, curvature = self._solve(target)
        for turn in range(_ROUNDS):
            if scores @ scores <= 1e-12 * total:
                break
            found = self._main_effects(scores, [SHARED])
            found = found or self._main_effects(scores, range(self.sample.n_actions))
            if interactions and not found:
                found = self._products(scores)
                found += self._curved_products(scores) if not found or turn > 3 else []
                found = found or (self._rules(scores, curvature) if trees else [])
            room = _MOST_WEIGHTS - len(self._term_of)
            fits = np.cumsum([len(block.terms) for block in found]) <= room
            if not (found := [block for block, ok in zip(found, fits, strict=True) if ok]):
                break
            self._tried.update(found)
            self._keep([*self.blocks, *found])
            scores, curvature = self._solve(target)
        return self.form(self.coefficients)

    def form(self, coefficients: Floats) -> Form:
        weights = np.array([self.expand(action) @ coefficients for action in self._every_action])
        weights[:, 0] -= weights[:, 1:] @ self.means[1:]
        weights *= self.unit
        weights[:, 0] += self.centre
        return Form(self.terms, weights)

    def expand(self, action: int) -> Floats:
        """(terms, coefficients): which coefficients weigh each centred term for an action."""
        applies = (self._action_of == SHARED) | (self._action_of == action)
        return (np.arange(len(self.terms))[:, None] == self._term_of) * applies.astype(np.float64)

    def design(self, centred: Floats, actions: Ints) -> Floats:
        """(coefficients, rows), from the centred terms of some rows and their actions."""
        found = centred[self._term_of]
        own = np.flatnonzero(self._action_of != SHARED)
        found[own] *= self._action_of[own, None] == actions
        return found

    @property
    def _every_action(self) -> range:
        return range(self.sample.n_actions)

    def _keep(self, blocks: list[Block]) -> None:
        """These blocks from now on, with the coefficients that they had."""
        known = {
            b: self.coefficients[at] for b, at in zip(self.blocks, self._spans[1:], strict=True)
        }
        parts = [known.get(block, np.zeros(len(block.terms))) for block in blocks]
        self.coefficients = np.concatenate([self.coefficients[: 1 + self.sample.n_actions], *parts])
        self.blocks = blocks
        self._arrange()

    def _arrange(self) -> None:
        """The coefficients are the constant, a constant for each action, and then the blocks'."""
        blocks, n_actions = self.blocks, self.sample.n_actions
        self.terms: list[Term] = [(), *dict.fromkeys(t for block in blocks for t in block.terms)]
        places = [self.terms.index(term) for block in blocks for term in block.terms]
        owners = [block.action for block in blocks for _ in block.terms]
        self._term_of = np.array([0] * (1 + n_actions) + places)
        self._action_of = np.array([SHARED, *range(n_actions), *owners])
        ends = 1 + np.cumsum([0, n_actions, *(len(block.terms) for block in blocks)])
        self._spans = [slice(a, b) for a, b in pairwise(ends)]
        self.centred = np.array([self.sample.feature(term) for term in self.terms])
        self.means = self.centred.mean(axis=1)
        self.means[0] = 0
        self.centred -= self.means[:, None]

    def _solve(self, target: Floats) -> tuple[Floats, Floats]:
        """Newton's method, with new penalties at each step. Returns rows' scores and curvature."""
        scores, curvature = self._residuals(target)
        for _ in range(12 if self.logistic else 1):
            gram, slope = self._moments(scores, curvature)
            before, noise = self.coefficients, 1.0
            moment, keys = slope + gram @ before, [None, *self.blocks]
            squares = 0.0 if self.logistic else float(self.weights @ target**2)
            rows = max(float(self.weights.sum()), 1.0)
            for _ in range(10):
                penalty = np.full(len(moment), 1e-9)
                for key, span in zip(keys, self._spans, strict=True):
                    penalty[span] = self._penalties.setdefault(key, 1.0)
                self.inverse = np.linalg.inv(gram + np.diag(penalty))
                found = self.coefficients = self.inverse @ moment
                used = 1 - penalty * self.inverse.diagonal()
                if not self.logistic:
                    left = squares - 2 * found @ moment + found @ gram @ found
                    noise = max(left / max(rows - used.sum(), 1), 1e-8)
                for key, span in zip(keys, self._spans, strict=True):
                    ratio = (
                        noise * max(used[span].sum(), 1e-12) / (found[span] @ found[span] + 1e-30)
                    )
                    self._penalties[key] = min(
                        max(ratio, 0.02 if self.logistic else 1e-7), 1e3 * rows
                    )
            step = self._damped(target, before, found - before, penalty)
            scores, curvature = self._residuals(target)
            if step @ gram @ step < 3:
                break
        idle = [used[span].sum() < 0.01 for span in self._spans[1:]]
        if any(idle):
            self._keep([block for block, out in zip(self.blocks, idle, strict=True) if not out])
            return self._solve(target)
        return scores, curvature

    def _damped(self, target: Floats, start: Floats, step: Floats, penalty: Floats) -> Floats:
        """Take as much of Newton's step as lowers the loss. Rare outcomes make it overshoot."""
        if self.logistic:
            odds, change = self._fitted(start), self._fitted(step)

            def loss(share: float) -> float:
                at, weights = odds + share * change, start + share * step
                return self.weights @ (np.logaddexp(0, at) - target * at) + penalty @ weights**2 / 2

            if np.abs(change).max() > 1:
                before = loss(0)
                step = step * next((x for x in 0.5 ** np.arange(12) if loss(x) <= before), 0.0)
        self.coefficients = start + step
        return step

    def _fitted(self, coefficients: Floats) -> Floats:
        fitted = np.empty(len(self.weights))
        for action in self._every_action:
            rows = self.sample.rows_of(action)
            fitted[rows] = (self.expand(action) @ coefficients) @ self.centred[:, rows]
        return fitted

    def _residuals(self, target: Floats) -> tuple[Floats, Floats]:
        fitted = self._fitted(self.coefficients)
        if not self.logistic:
            return self.weights * (target - fitted), self.weights
        chance = expit(fitted)
        return self.weights * (target - chance), self.weights * (chance * (1 - chance) + 1e-6)

    def _moments(self, scores: Floats, curvature: Floats) -> tuple[Floats, Floats]:
        size = len(self.coefficients)
        gram, slope = np.zeros((size, size)), np.zeros(size)
        for action in self._every_action:
            rows = self.sample.rows_of(action)
            own = np.flatnonzero((self._action_of == SHARED) | (self._action_of == action))
            rooted = self.centred[:, rows] * np.sqrt(curvature[rows])
            terms = self._term_of[own]
            gram[np.ix_(own, own)] += (rooted @ rooted.T)[np.ix_(terms, terms)]
            slope[own] += (self.centred[:, rows] @ scores[rows])[terms]
        return gram, slope

    def _scores_of(self, scores: Floats, action: int) -> tuple[slice, Array]:
        """An action's own constant is shrunk, and what that leaves is no effect of a column."""
        rows = self.sample.rows_of(action)
        weights = self.weights[rows]
        level = scores[rows].sum() / max(weights.sum(), 1e-300)
        return rows, (scores[rows] - level * weights).astype(np.float32)

    def _ranked(self, found: list[tuple[float, Block]]) -> list[Block]:
        new = sorted((pair for pair in found if pair[1] not in self._tried), key=lambda x: -x[0])
        return [block for _, block in new]

    def _main_effects(self, scores: Floats, actions: Sequence[int]) -> list[Block]:
        """Score tests of each group, with variances that allow for unequal noise."""
        sample, found = self.sample, []
        if not sample.groups or (sample.n_actions == 1 and actions[0] != SHARED):
            return []
        owner = np.repeat(np.arange(len(sample.sizes)), sample.sizes)
        for action in actions:
            rows, own = self._scores_of(scores, action)
            white = sample.white[:, rows]
            variance = np.einsum("jn,jn,n->j", white, white, own * own) + 1e-30
            chi = np.bincount(owner, (white @ own) ** 2 / variance, len(sample.sizes))
            tests = len(chi) * max(1, len(actions) / 3)
            for group in np.flatnonzero(chdtrc(np.maximum(sample.sizes, 1), chi) < 0.1 / tests):
                found.append((chi[group], Block(sample.groups[group], action)))
        return self._ranked(found)

    def _products(self, scores: Floats) -> list[Block]:
        (terms, lines), found = self.sample.lines, []
        columns = np.array([term[0].column for term in terms], np.int64)
        first, second = np.nonzero(columns[:, None] < columns)
        if not len(first):
            return []
        sums = []
        for action in self._every_action:
            rows, own = self._scores_of(scores, action)
            paid, squared = lines[:, rows] * own, lines[:, rows] ** 2
            sums.append((paid @ lines[:, rows].T, paid**2 @ squared.T))
        every = [(SHARED, tuple(map(sum, zip(*sums, strict=True)))), *enumerate(sums)]
        for action, (score, variance) in every[: 1 if len(sums) == 1 else None]:
            chi = (score**2 / (variance + 1e-30))[first, second]
            for pair in np.flatnonzero(chdtrc(1, chi) < 0.02 / len(chi) / len(every)):
                a, b = terms[first[pair]], terms[second[pair]]
                found.append((chi[pair], Block((a + b, a, b), action)))
        return self._ranked(found)[:6]

    def _curved_products(self, scores: Floats) -> list[Block]:
        """A column's whole curve, or all its levels, times a line of another. Both must matter."""
        sample, (terms, lines), found = self.sample, self.sample.lines, []
        active = list(dict.fromkeys(f.column for term in self.terms for f in term))[:_MOST_CROSSED]
        partners = [i for i, term in enumerate(terms) if term[0].column in active]
        groups = [
            i for i, g in enumerate(sample.groups) if g[0][0].column in active and 3 < len(g) < 20
        ]
        owners = [SHARED, *self._every_action[:_TREE_ACTIONS]][
            : 1 if sample.n_actions == 1 else None
        ]
        ends, tests = np.cumsum(sample.sizes), max(len(partners) * len(groups) * len(owners), 1)
        for action in owners if partners and groups else ():
            rows, own = self._scores_of(scores, action)
            paid = lines[partners, rows] * own
            squared = paid**2
            for group in groups:
                white, curve = (
                    sample.white[ends[group] - sample.sizes[group] : ends[group], rows],
                    sample.groups[group],
                )
                chi = np.sum((paid @ white.T) ** 2 / (squared @ (white**2).T + 1e-30), axis=1)
                for i in np.flatnonzero(chdtrc(max(len(white), 1), chi) < 0.02 / tests):
                    if (line := terms[partners[i]])[0].column != curve[0][0].column:
                        found.append((chi[i], Block((*(line + t for t in curve), line), action)))
        return self._ranked(found)[:2]

    def _rules(self, scores: Floats, curvature: Floats) -> list[Block]:
        """From a tree for each action, over the columns that are known to matter."""
        from sklearn.tree import DecisionTreeRegressor

        sample, found = self.sample, []
        active = {factor.column for term in self.terms for factor in term}
        factors = [term[0] for term in sample.lines[0] if term[0].column in active]
        for action in (
            np.argsort(-np.diff(sample.bounds))[:_TREE_ACTIONS].tolist() if factors else ()
        ):
            rows = np.arange(len(scores))[sample.rows_of(action)]
            rows = rows[curvature[rows] > 0]
            if len(rows := rows[:: len(rows) // _TREE_ROWS + 1]) < 4 * _LEAF_ROWS:
                continue
            splitter = Splitter(factors, [column.take(rows) for column in sample.columns])
            tree = DecisionTreeRegressor(max_depth=3, min_samples_leaf=_LEAF_ROWS, random_state=0)
            tree.fit(splitter.matrix, scores[rows] / curvature[rows], curvature[rows])
            rules, best = splitter.rules(tree.tree_), []
            holds = features(rules, sample.columns, np.float32)
            for owner in (SHARED, action)[: sample.n_actions]:
                at, own = self._scores_of(scores, owner)
                share = holds[:, at].mean(axis=1)
                inside, total = holds[:, at] @ own**2, own @ own
                variance = (1 - share) ** 2 * inside + share**2 * (total - inside)
                # Where a rare event never happened, the residuals understate its variance.
                typical = total / curvature[at].sum() * (holds[:, at] @ curvature[at].astype("f4"))
                chi = (holds[:, at] @ own) ** 2 / np.maximum(
                    variance, typical * (1 - share) + 1e-30
                )
                best += [(x, Block((rule,), owner)) for x, rule in zip(chi, rules, strict=True)]
            found += sorted((x for x in best if x[0] > _RULE_CHI_SQUARE), key=lambda x: -x[0])[:5]
        return list(dict.fromkeys(self._ranked(found)))
