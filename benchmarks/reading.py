"""Time and peak memory of reading a CSV log, each case in a fresh process.

Run as `python benchmarks/reading.py [ROWS]`. One baseline loads the frame that `polars.read_csv`
gives. The other is `pandas.read_csv` followed by `pandas.factorize` on the labels, which checks
nothing and finds no episodes.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

STATES, ACTIONS, LENGTH = 10_000, 4, 50
CASES = [("integers", 0.1), ("integers", 1), ("strings", 1), ("interleaved", 1), ("floats", 0.1)]
CASES += [("timestamps", 1), ("mixed", 0.5)]


def write(path: str, kind: str, rows: str) -> None:
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    shape = (int(rows) // LENGTH, LENGTH + 1)
    walk = random.integers(STATES, size=(shape[0], 1)) + random.integers(9, size=shape).cumsum(1)
    parts = {"": walk % STATES}
    if kind == "floats":
        parts = {f"_{i}": random.normal(size=shape) for i in range(4)}
    step = np.tile(np.arange(LENGTH), shape[0])
    frame = pl.DataFrame(
        {
            "episode": np.repeat(np.arange(shape[0]), LENGTH),
            **{f"state{name}": part[:, :-1].ravel() for name, part in parts.items()},
            "action": random.integers(ACTIONS, size=len(step)),
            "reward": random.normal(size=len(step)),
            **{f"next_state{name}": part[:, 1:].ravel() for name, part in parts.items()},
            "terminated": step == LENGTH - 1,
        }
    )
    if kind == "strings":
        names = ("state", "next_state", "action")
        frame = frame.with_columns(pl.format("customer segment {}", n).alias(n) for n in names)
    if kind == "timestamps":
        seconds = pl.from_epoch(1_700_000_000 + 7 * pl.int_range(pl.len()))
        frame = frame.with_columns(logged_at=seconds)
    if kind == "mixed":
        frame = frame.drop("state", "next_state").with_columns(mixed(len(step), random))
    if kind == "interleaved":
        frame = frame[np.argsort(step, kind="stable")]
    frame.write_csv(path)


def mixed(rows: int, random: Any) -> list[Any]:
    """Twenty columns of floats, amounts, counts, words, flags and dates, some with empty cells."""
    import polars as pl

    kinds = [
        *[lambda: pl.Series(random.normal(size=rows))] * 5,
        *[lambda: pl.Series(random.lognormal(7, 1, rows).round(2))] * 4,
        *[lambda: pl.Series(random.integers(100, size=rows))] * 4,
        *[lambda: "region " + pl.Series(random.integers(30, size=rows)).cast(pl.String)] * 4,
        *[lambda: pl.Series(random.random(rows) < 0.3)] * 2,
        lambda: pl.Series(random.integers(16_000, 19_000, rows)).cast(pl.Date),
    ]
    columns = [kind().alias(f"state_{i}") for i, kind in enumerate(kinds)]
    for column in columns[::3]:
        column.scatter(random.integers(rows, size=rows // 20), None)
    return columns


def retroq(path: str) -> dict[str, float]:
    start = time.perf_counter()
    from retroq.io.read import read

    log = read(path, gamma=0.9)
    result = cost(start)
    for name, rows in (("first", None), ("later", log.action % 2 == 0)):
        start = time.perf_counter()
        log.counts(rows)
        result[name] = time.perf_counter() - start
    return result


def polars(path: str) -> dict[str, float]:
    start = time.perf_counter()
    import polars as pl

    from retroq.io.read import read

    read(pl.read_csv(path), gamma=0.9)
    return cost(start)


def pandas(path: str) -> dict[str, float]:
    start = time.perf_counter()
    import pandas as pd

    frame = pd.read_csv(path)
    for name in frame.filter(regex="^state"):
        pd.factorize(pd.concat([frame[x] for x in (name, f"next_{name}") if x in frame]))
    pd.factorize(frame["action"])
    return cost(start)


def cost(start: float) -> dict[str, float]:
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    return {"seconds": time.perf_counter() - start, "cpu": time.process_time(), "peak": peak}


def shown(result: dict[str, float]) -> str:
    return "{seconds:.1f} s, {cpu:.1f} s, {peak:.2f} GB".format(**result)


def apart(*arguments: object) -> dict[str, float]:
    command = [sys.executable, __file__, *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main(most: int) -> None:
    readers = "`load(path)` | `load(pl.read_csv(path))` | pandas"
    print(f"| Labels | Rows | File | {readers} | First count | Later count |")
    print("|---|" + "---:|" * 7)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log.csv"
        for kind, share in CASES:
            apart("write", path, kind, rows := int(most * share))
            ours, frame, theirs = (apart(job, path) for job in ("retroq", "polars", "pandas"))
            print(
                f"| {kind} | {rows:,} | {path.stat().st_size / 1e6:.0f} MB "
                f"| {shown(ours)} | {shown(frame)} | {shown(theirs)} "
                f"| {ours['first']:.2f} s | {ours['later']:.2f} s |",
                flush=True,
            )


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (write, retroq, polars, pandas)}
    if sys.argv[1:] and sys.argv[1] in jobs:
        print(json.dumps(jobs[sys.argv[1]](*sys.argv[2:])))
    else:
        main(int(float(sys.argv[1])) if sys.argv[1:] else 10_000_000)
