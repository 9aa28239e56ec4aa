import numpy as np
import polars as pl
import pytest

import retroq as rq


@pytest.fixture(scope="session")
def log_table():
    """A table of states with a hole, a date and a Boolean. The log mostly took `wait`."""
    states = [
        ("it's", 1.5, "2024-01-31", True),
        ("it's", None, "2024-01-31", False),
        ("é", 0.1, "2024-02-01", True),
    ]
    best = ["=fix", "go", "wait"]
    rows = [
        (*state, action, float(action == good))
        for state, good in zip(states, best, strict=True)
        for action in ["=fix", "go", "wait", "wait"] * 30
    ]
    names = ["kind", "wear", "day", "hot"]
    frame = pl.DataFrame(rows, [*names, "action", "reward"], orient="row")
    run = rq.learn(frame, gamma=0, columns={"state": names})
    assert run.q is not None and np.isfinite(run.q).all()
    return run, pl.DataFrame(states, names, orient="row"), best
