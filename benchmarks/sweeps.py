"""Many seeds at once: `rq.compare` beside a hand-written JAX `vmap`, and its overhead on tiny jobs.

Both use every core. RetroQ's times include each seed's exactly evaluated learning curve and the
verdict; the peer only learns.
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import retroq as rq

ENV, SEEDS, STEPS = "FrozenLake8x8-v1", 256, 100_000
SETTINGS = {"step_size": 0.1, "exploration": 0.1}  # The peer's.
TINY_JOBS = 10_000
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def timed(function, repeats):
    """The least wall and CPU seconds."""
    taken = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        function()
        taken.append((time.perf_counter() - wall, time.process_time() - cpu))
    return tuple(map(min, zip(*taken, strict=True)))


def ours(mdp, **settings):
    return lambda: rq.compare(mdp, ["q"], seeds=SEEDS, steps=STEPS, **settings).verdict


def peer(mdp, shards=1):
    """One `vmap` over all seeds, or one for each core, since XLA keeps a scan on one core."""
    from peers import jax_loop  # Sets a flag of XLA's, so it comes first.  # isort: skip
    import jax

    run = jax.jit(jax.vmap(jax_loop(mdp, STEPS, SETTINGS["step_size"], SETTINGS["exploration"])))
    keys = jax.random.split(jax.random.key(0), SEEDS)
    parts, pool = [keys[shard::shards] for shard in range(shards)], ThreadPoolExecutor(shards)
    return lambda: list(pool.map(lambda part: run(part).block_until_ready(), parts))


CONTESTANTS = {
    "JAX `vmap`": peer,
    "JAX `vmap`, split by hand over the cores": lambda mdp: peer(mdp, CORES),
    "RetroQ, with the peer's settings": lambda mdp: ours(mdp, **SETTINGS),
    "RetroQ, with its defaults": ours,
}


def throughput(mdp):
    print(f"{SEEDS} seeds of q on {ENV}, {STEPS:,} steps each, on {CORES} cores\n")
    print("| | Steps a second | Times `vmap` | Steps a CPU second | Whole process, seconds |")
    print("|---|---|---|---|---|")
    baseline = None
    for name, build in CONTESTANTS.items():
        (run := build(mdp))()
        wall, cpu = timed(run, 3)
        whole = timed(lambda name=name: subprocess.check_call([sys.executable, __file__, name]), 1)
        baseline, millions = baseline or wall, SEEDS * STEPS / 1e6
        rates = f"{millions / wall:.0f}M | {baseline / wall:.1f} | {millions / cpu:.0f}M"
        print(f"| {name} | {rates} | {whole[0]:.2f} |")


def bare(mdp, steps, jobs):
    """The seconds that each job spends in the compiled loop, with nothing else running."""
    from retroq.learning import loop
    from retroq.learning.trainer import Trainer

    learners = [Trainer(mdp, "q", seed, {}).learner for seed in range(jobs)]
    calls = [(learner.sampler.stream, *learner.parts, steps) for learner in learners]
    kernel = loop.run.specialised(*calls[0])
    began = time.thread_time()
    for arguments in calls:
        kernel(*arguments)
    return (time.thread_time() - began) / jobs


def overhead(mdp):
    print(
        f"\n{TINY_JOBS:,} jobs of q. Overhead is all but the compiled loop, evaluation included\n"
    )
    print("| Steps a job | Points | Seconds | Overhead, wall | Overhead, CPU | CPU µs a job |")
    print("|---|---|---|---|---|---|")
    for steps, points in (100_000, None), (30_000, None), (10_000, None), (1000, None):
        terms, found = {"seeds": TINY_JOBS, "steps": steps, "points": points}, []
        wall, cpu = timed(lambda: found.append(rq.compare(mdp, ["q"], **terms)), 1)  # noqa: B023
        learning = TINY_JOBS * min(bare(mdp, steps, 400) for _ in range(2))
        shares = f"{1 - learning / CORES / wall:.0%} | {1 - learning / cpu:.0%}"
        each, marks = (cpu - learning) / TINY_JOBS * 1e6, len(found[0].design.eval_steps)
        print(f"| {steps:,} | {marks} | {wall:.2f} | {shares} | {each:.0f} |")


if __name__ == "__main__":
    lake = rq.load(ENV)
    if sys.argv[1:]:
        CONTESTANTS[sys.argv[1]](lake)()
    else:
        throughput(lake)
        overhead(lake)
