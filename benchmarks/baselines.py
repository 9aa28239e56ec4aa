"""How close each baseline comes to Q* with its defaults, on independent samples."""

import numpy as np

import retroq as rq

METHODS = ["q", "double", "phased", "variance-reduced", "delayed", "primal-dual", "empirical"]
PROBLEMS = {
    "Random 30×4, γ=0.9": rq.garnet(30, 4, 4, seed=11, gamma=0.9),
    "Random 30×4, γ=0.99": rq.garnet(30, 4, 4, seed=12, gamma=0.99),
    "FrozenLake 8×8": rq.load("FrozenLake8x8-v1"),
    "Taxi": rq.load("Taxi-v4"),
}


def error(mdp, method, steps):
    """The largest error in Q as a share of the largest |Q*|, as a median of three seeds."""
    best = rq.solve(mdp).q
    runs = (rq.learn(mdp, method, steps=steps, seed=seed, sampling="iid") for seed in range(3))
    return np.median([np.abs(run.q - best).max() for run in runs]) / np.abs(best).max()


if __name__ == "__main__":
    print("| Method | Samples |", " | ".join(PROBLEMS), "|")
    print("|---" * (len(PROBLEMS) + 2) + "|")
    for method in METHODS:
        for power in (7, 8) if method in ("delayed", "primal-dual") else (7,):
            cells = (f"{error(mdp, method, 10**power):.2%}" for mdp in PROBLEMS.values())
            print(f"| `{method}` | 1e{power} |", " | ".join(cells), "|", flush=True)
