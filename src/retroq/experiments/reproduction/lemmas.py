"""The lemmas of Jiang, Li and Xue, each against a direct calculation."""

import itertools
from fractions import Fraction

import numpy as np

from retroq import bounds
from retroq.api.learn import learn
from retroq.experiments.reproduction import misprints
from retroq.experiments.reproduction.study import Claim, Study, holds
from retroq.problems.linear_mdp import linear_mdp

_ROUNDING = 1e-10
_CASES = [(window, index) for window in range(2, 7) for index in range(1, window + 1)]


def study(quick: bool) -> Study:
    return Study([_lemma1(), *_lemma2(), *_lemma3(), _lemma4(), *_lemma5(), _theorem2()])


def _lemma1() -> Claim:
    rng, worst = np.random.default_rng(0), 0.0
    for _ in range(2000):
        rows, x = rng.normal(size=(rng.integers(2, 7), 2)), rng.normal(size=2)
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        first, last = rows[[0, -1]] @ x
        term = first * (rows[:-1] * rows[1:]).sum(axis=1).prod() * last
        worst = max(worst, abs(term) / ((first**2 + last**2) / 2))
    return Claim(
        "RER Lemma 1",
        "A product of factors φφᵀ is no larger in size than the mean of its two ends",
        f"Largest ratio in 2,000 random cases: {worst:.4f}",
        holds(worst <= 1 + _ROUNDING),
    )


def _lemma2() -> list[Claim]:
    counted = {}
    for window, index in _CASES:
        slots = [*range(window, 0, -1), *range(1, window + 1)]
        for order in range(2, 2 * window + 1):
            picks = itertools.combinations(slots, order)
            counted[window, index, order] = sum(picked[0] == index for picked in picks)
    claims = []
    for source, text, formula in (
        ("RER Lemma 2", "C(L+l−2, k−1) + C(L−l, k−1) + C(2l−2, k−2)", misprints.lemma2_count),
        ("Corrected Lemma 2", "C(L+l−1, k−1) + C(L−l, k−1)", bounds.term_count),
    ):
        wrong = sum(formula(*case) != found for case, found in counted.items())
        measured = f"Differs from enumeration in {wrong} of {len(counted)} cases"
        claims.append(Claim(source, f"The count of terms is {text}", measured, holds(not wrong)))
    return claims


def _lemma3() -> list[Claim]:
    def added(window: int, index: int) -> float:
        orders = range(2, 2 * window + 1)
        return float(
            sum(Fraction(-1, 10) ** k * misprints.lemma2_count(window, index, k) for k in orders)
        )

    claims = []
    for source, formula in (
        ("RER Lemma 3", misprints.lemma3_value),
        ("Corrected Lemma 3", bounds.lemma3_sum),
    ):
        worst = max(abs(formula(0.1, *case) - added(*case)) for case in _CASES)
        measured = f"At η=0.1, L=4, l=2 the sum is {added(4, 2):.5f}"
        measured += f" and the formula {formula(0.1, 4, 2):.5f}"
        claim = "Its closed form equals the alternating sum"
        claims.append(Claim(source, claim, measured, holds(worst < _ROUNDING)))
    return claims


def _lemma4() -> Claim:
    mdp = linear_mdp()
    run = learn(
        mdp, "rer", steps=4000, step_size=0.3, window=8, period=400, reuse=False, record=True
    )
    terms = bounds.decompose(mdp, run.log, step_size=0.3, window=8, period=400)
    miss = np.abs(terms.weights - run.weights).max()
    return Claim(
        "RER Lemma 4",
        "The error is a bias term plus a variance term (with w* fitted to the frozen target)",
        f"After 500 windows of a real run, the terms miss its weights by {miss:.0e}",
        holds(miss < _ROUNDING),
    )


def _lemma5() -> list[Claim]:
    true = bounds.window_product(np.ones((2, 1)), 0.01).item() ** 2
    return [
        Claim(
            source,
            "One window leaves at most its stated share of the squared bias",
            f"With φ=1, η=0.01, L=2 it leaves {true:.6f}, and the bound is {bound:.6f}",
            holds(true <= bound),
        )
        for source, bound in (
            ("RER Lemma 5", misprints.lemma5_decay(0.01, 2, 1, 1)),
            ("Corrected Lemma 5", bounds.bias_decay(0.01, 2, 1, 1)),
        )
    ]


def _theorem2() -> Claim:
    cases = list(itertools.product((0.01, 0.1, 0.3, 0.6, 0.9), (2, 4, 8, 16)))
    growing = sum(misprints.lemma5_decay(eta, window, 10, 1) >= 1 for eta, window in cases)
    return Claim(
        "RER Theorem 2",
        "Its bias term, taken from Lemma 5, decays for large η and L too",
        f"The term grows with the number of windows in {growing} of {len(cases)} settings",
        holds(not growing),
    )
