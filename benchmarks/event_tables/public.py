"""Two public logs whose answer is known, and the time and memory that a large table takes.

pip download --no-deps obp
python -m benchmarks.event_tables.public bandit obp-0.4.1-py3-none-any.whl
python -m benchmarks.event_tables.public buses bus-engines.csv
python -m benchmarks.event_tables.public scale [ROWS ...]

The Open Bandit Dataset is from ZOZO, Inc.: Saito, Aihara, Matsutani and Narita, "Open Bandit
Dataset and Pipeline: Towards Realistic and Reproducible Off-Policy Evaluation" (2020). The `obp`
wheel holds 10,000 rows for each campaign and logging policy.

The buses are group 4 of Rust's (1987) odometer records, from OpenSourceEconomics/zurcher-data,
with the columns bus_id, period, state (mileage in bins), action (1 replaces) and reward.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import binomtest

import retroq as rq

from .family import Family, among, labels, persist, sigmoid, softmax


def bandit_log(path, policy, campaign):
    """From the wheel, or from its folder obp/dataset/obd."""
    root = path if path.is_dir() else zipfile.Path(path, "obp/dataset/obd/")
    return pl.read_csv((root / policy / campaign / f"{campaign}.csv").read_bytes())


def bandit(path):
    """The uniform policy's click rate from the Thompson-sampling log, and from its own log."""
    columns = {
        "state": ["position", *(f"user_feature_{i}" for i in range(4))],
        "action": "item_id",
        "reward": "click",
        "propensity": "propensity_score",
    }
    print("| Campaign | Estimate, % | Random log, % | Intervals overlap |\n|---|---|---|---|")
    for campaign in ("all", "men", "women"):
        log = rq.load(bandit_log(path, "bts", campaign), 0, columns=columns)
        uniform = np.full((len(log.states), len(log.actions)), 1 / len(log.actions))
        found = rq.assess(uniform, log).estimate
        clicks = bandit_log(path, "random", campaign)["click"]
        low, high = binomtest(clicks.sum(), len(clicks)).proportion_ci()
        estimate, overlap = f"none: {found.reason}", ""
        if found.low is not None:
            estimate = percentages(found.value, found.low, found.high)
            overlap = "yes" if found.low <= high and low <= found.high else "no"
        print(f"| {campaign} | {estimate} | {percentages(clicks.mean(), low, high)} | {overlap} |")


def percentages(value, low, high):
    return f"{100 * value:.2f} [{100 * low:.2f}, {100 * high:.2f}]"


def buses(path, gamma):
    """The true policy replaces the engine at every mileage from some threshold on."""
    frame = pl.read_csv(path)
    run = rq.learn(rq.load(frame, gamma, episode="bus_id"))
    states = frame.select("state").unique().sort("state")
    mileages, replaces = states["state"].to_numpy(), np.asarray(run.predict(states)) == 1
    threshold = replaces.any() and not replaces.all() and replaces[replaces.argmax() :].all()
    print(f"Mileage bins {mileages[0]} to {mileages[-1]}, γ = {gamma}")
    print(f"Replaces at: {', '.join(map(str, mileages[replaces])) or 'none'}")
    print(f"A threshold: {'yes' if threshold else 'no'}")


class Wide(Family):
    """20 mixed columns, for timing. Nobody leaves, so the number of rows is exact."""

    numbers = tuple(f"number_{i}" for i in range(10))
    state = (
        *numbers,
        *("balance", "rating", "age", "orders", "region", "plan", "branch"),
        *("mobile", "student", "joined"),
    )
    actions = ("none", "discount", "call")
    gamma, periods, spread = 0.9, 10, 5.0

    def __init__(self, rows):
        self.episodes = rows // self.periods

    def start(self, n, rng):
        return {name: rng.normal(size=n) for name in self.numbers} | {
            "balance": rng.lognormal(6.5, 0.9, n),
            "rating": np.where(rng.random(n) < 0.2, np.nan, rng.uniform(1, 5, n)),
            "age": rng.integers(18, 80, n),
            "orders": rng.poisson(4, n),
            "region": labels(["north", "south", "east", "west"], n, rng),
            "plan": labels(["basic", "plus", "family", ""], n, rng),
            "branch": labels([f"branch {i}" for i in range(30)], n, rng),
            "mobile": rng.random(n) < 0.6,
            "student": rng.random(n) < 0.2,
            "joined": np.datetime64("2019-01-01") + rng.integers(0, 1_800, n),
        }

    def practice(self, units):
        return softmax(1.0, -0.5 * np.tanh(units["number_0"]), -0.3)

    def reward(self, units, action):
        sales = 30 * sigmoid(units["number_0"]) + 3 * among(units["plan"], "plus")
        return sales - 4 * (action == 1) + (action == 2) * np.where(units["age"] > 55, 2, -3)

    def move(self, units, action, rng):
        moved = {name: persist(units[name], 0.8, rng) for name in self.numbers}
        return moved | {"number_0": moved["number_0"] + 0.4 * (action == 1) * units["mobile"]}


def write(path, rows):
    frame = Wide(rows).log(0)
    if path.suffix == ".csv":
        frame.write_csv(path, float_precision=4)
    else:
        frame.write_parquet(path)


def measure(path):
    """Wall seconds, CPU seconds and peak GB of the whole command."""
    roles = f"state={','.join(Wide.state)}", f"step={Wide.step}", "terminated=ended"
    command = [sys.executable, "-m", "retroq", "learn", path, "--gamma", str(Wide.gamma)]
    command += ["--episode", "unit", *(f"--column={role}" for role in roles)]
    began = time.perf_counter()
    command += ["--out", path.with_suffix("")]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"retroq failed with status {os.waitstatus_to_exitcode(status)}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak


def scale(sizes, form):
    print("| Rows | Seconds | CPU s | Peak GB |\n|---|---|---|---|")
    # A child's peak memory starts from its parent's, so the tables are made in another process.
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn")) as pool,
    ):
        for i, rows in enumerate([5_000, *sizes]):  # The first run only compiles.
            path = Path(folder, f"table-{i}.{form}")
            pool.submit(write, path, rows).result()
            seconds, cpu, peak = measure(path)
            if i:
                print(f"| {rows:,} | {seconds:.1f} | {cpu:.1f} | {peak:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    parsers = {job: commands.add_parser(job.__name__) for job in (bandit, buses, scale)}
    for job, command in parsers.items():
        command.set_defaults(job=job)
    parsers[bandit].add_argument("path", type=Path, help="the obp wheel, or its folder obd")
    parsers[buses].add_argument("path", type=Path)
    parsers[buses].add_argument("--gamma", type=float, default=0.9999)
    parsers[scale].add_argument("sizes", type=int, nargs="*", default=[100_000, 1_000_000])
    parsers[scale].add_argument("--form", choices=["csv", "parquet"], default="csv")
    args = vars(parser.parse_args())
    args.pop("job")(**args)


if __name__ == "__main__":
    main()
