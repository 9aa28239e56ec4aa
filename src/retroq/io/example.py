"""A made-up table to try RetroQ on, whose best policy is known."""

from typing import TYPE_CHECKING

import numpy as np

from retroq.checks import count

if TYPE_CHECKING:
    import polars as pl


def example_table(members: int = 3000, months: int = 10, seed: int = 0) -> "pl.DataFrame":
    """A bicycle club's members, with a row for each month until they leave.

    Members who ride under 4 times a month often leave. A free service keeps those whose bicycle is
    over 5 years old, and a guided tour keeps the others. On anyone else both are a waste. The club
    now makes its offers at random.
    """
    import polars as pl

    rng = np.random.default_rng(count("seed", seed, 0))
    n, parts = count("members", members, high=10**6), []
    keenness, staying = rng.normal(size=n), np.ones(n, bool)
    bicycle_age, plan = rng.integers(12, size=n), rng.choice(["solo", "family"], n)
    for month in range(1, count("months", months, high=100) + 1):
        rides = np.round(5 * np.exp(0.6 * keenness), 1)
        offer = rng.choice(["none", "service", "tour"], n, p=[0.5, 0.25, 0.25])
        helps = offer == np.where(bicycle_age > 5, "service", "tour")
        left = rng.random(n) < np.where((rides < 4) & ~helps, 0.25, 0.03)
        profit = np.where(plan == "family", 30, 20) - 8 * (offer != "none") + rng.normal(0, 3, n)
        state = {"rides": rides, "bicycle_age": bicycle_age, "plan": plan}
        events = {"offer": offer, "profit": profit.round(2), "left": left}
        rows = pl.DataFrame({"member": np.arange(n), "month": month, **state, **events})
        parts.append(rows.filter(staying))
        keenness, staying = 0.8 * keenness + rng.normal(0, 0.6, n), staying & ~left
    return pl.concat(parts).sort("member", "month")
