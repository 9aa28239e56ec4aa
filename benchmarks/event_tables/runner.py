"""The default learner's true gain on each family, and how well its interval is calibrated.

python -m benchmarks.event_tables [FAMILY | tuning | held_out ...] [--logs 40] [--verbose]

Coverage, width and bias are over the logs given an interval. A false claim is an interval above
zero for a policy whose true gain is not positive, as a share of all logs. Width is the mean
half-width over 1.96 times the root mean square error, so 1 is ideal. CPU time is that of loading
and learning one log, as a median, which leaves out compiling.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np

import retroq as rq

from .family import select

HEADER = (
    "| Family | Assumptions hold | True gain | Reference | Interval given | Coverage "
    "| False claims | Width | Bias | CPU s |"
)


class Trial(NamedTuple):
    truth: float
    error: float
    value: float
    low: float
    high: float
    seconds: float
    reason: str | None


def trial(name, options, seed):
    (family,) = select([name])
    frame, began = family.log(seed), time.process_time()
    run = rq.learn(rq.load(frame, **family.arguments), **options)
    gain, seconds = run.gain, time.process_time() - began
    figures = np.array([gain.value, gain.low, gain.high], float)  # None becomes NaN.
    return Trial(*family.gain(run.predict), *figures, seconds, gain.reason)


def detail(found):
    line = f"true {found.truth:.4g} (s.e. {found.error:.2g}), {found.seconds:.1f} s"
    if not np.isnan(found.low):
        line += f", estimate {found.value:.4g} [{found.low:.4g}, {found.high:.4g}]"
        line += "" if found.low <= found.truth <= found.high else " MISSED"
    return f"{line}: {found.reason}" if found.reason else line


def row(family, trials):
    truth, _, value, low, high, seconds = np.array([found[:-1] for found in trials]).T
    given, coverage, width, bias = ~np.isnan(low), "", "", ""
    if given.any():
        errors = (value - truth)[given]
        needed = 1.96 * np.sqrt(np.mean(errors**2))
        coverage = f"{np.mean(((low <= truth) & (truth <= high))[given]):.0%}"
        width = f"{np.mean((high - low)[given]) / 2 / needed:.2f}" if needed else ""
        bias = f"{errors.mean():+.2g}"
    return (
        f"| {family.name} | {'yes' if family.holds else 'no'} | {truth.mean():.3g} "
        f"| {family.reference_gain.value:.3g} | {given.mean():.0%} | {coverage} "
        f"| {np.mean((low > 0) & (truth <= 0)):.0%} | {width} | {bias} | {np.median(seconds):.1f} |"
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("families", nargs="*", default=["tuning"], help="names or halves")
    parser.add_argument("--logs", type=int, default=40, help="for each family")
    parser.add_argument("--seed", type=int, default=0, help="of the first log")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--depth", type=int, help="learn a decision tree of this depth")
    parser.add_argument("-v", "--verbose", action="store_true", help="print each log's figures")
    args = parser.parse_args()
    families, seeds = select(args.families), range(args.seed, args.seed + args.logs)
    options = {} if args.depth is None else {"depth": args.depth}
    print(HEADER, "|---" * (HEADER.count("|") - 1) + "|", sep="\n")
    many = args.processes > 1
    with (
        ProcessPoolExecutor(args.processes, get_context("spawn")) if many else nullcontext() as pool
    ):
        for family in families:
            trials = []
            results = (pool.map if pool else map)(partial(trial, family.name, options), seeds)
            for seed, found in zip(seeds, results, strict=True):
                trials.append(found)
                if args.verbose:
                    print(f"  {family.name} {seed}: {detail(found)}", flush=True)
            print(row(family, trials), flush=True)
