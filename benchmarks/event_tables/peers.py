"""d3rlpy and EconML on the same families. They need an environment of their own, without RetroQ.

pip install torch d3rlpy econml polars
python -m benchmarks.event_tables.peers d3rlpy [FAMILY | HALF ...] [--updates 4000]
python -m benchmarks.event_tables.peers econml [FAMILY | HALF ...] [--logs 10]

Neither is tuned for a family, and neither is given the logged propensity. CPU time is that of
learning a policy from one log.
"""

import argparse
import sys
import time
from contextlib import redirect_stdout
from importlib.metadata import version

import numpy as np
import polars as pl

from .family import HALVES, select


def encoder(frame, names):
    """A function from rows to an array: standardised, one-hot, and imputed with an indicator."""
    parts = []
    for name in names:
        column = pl.col(name)
        if frame[name].dtype == pl.String:
            parts += [
                column.eq_missing(label) for label in frame[name].drop_nulls().unique().sort()
            ]
        else:
            numbers = frame[name].to_physical().cast(float)
            scaled = (column.to_physical().cast(float) - numbers.mean()) / (numbers.std() or 1)
            parts.append(scaled.fill_null(0))
        if frame[name].has_nulls():
            parts.append(column.is_null())
    parts = [part.cast(pl.Float32).alias(str(i)) for i, part in enumerate(parts)]
    return lambda rows: rows.select(parts).to_numpy(order="c", writable=True)


def arrays(family, frame):
    encode = encoder(frame, family.state)
    action = frame["action"].replace_strict(family.actions, range(len(family.actions)))
    reward = -frame["cost"] if family.costs else frame["reward"]
    return encode, encode(frame), action.to_numpy(), reward.cast(float).to_numpy()


def true_gain(family, encode, predict):
    return family.gain(lambda rows: np.array(family.actions)[predict(encode(rows))]).value


def d3rlpy_trial(family, config, seed, updates):
    """The true gain and the CPU seconds. Rewards are scaled but not centred, as episodes end."""
    import d3rlpy

    frame, began = family.log(seed), time.process_time()
    encode, x, action, reward = arrays(family, frame)
    ended = last = np.ones(len(frame), bool)
    if not family.one_decision:
        ended, last = frame["ended"].to_numpy(), frame["unit"].is_last_distinct().to_numpy()
    d3rlpy.seed(seed)
    dataset = d3rlpy.dataset.MDPDataset(
        x,
        action,
        reward / reward.std(),
        terminals=ended,
        timeouts=last & ~ended,
        action_space=d3rlpy.ActionSpace.DISCRETE,
        action_size=len(family.actions),
    )
    learner = config(
        gamma=family.gamma,
        batch_size=128,
        learning_rate=1e-3,
        target_update_interval=100,
        encoder_factory=d3rlpy.models.VectorEncoderFactory([64, 64]),
    ).create(device="cpu:0")
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    learner.fit(dataset, n_steps=updates, n_steps_per_epoch=updates, **quiet)
    seconds = time.process_time() - began
    return true_gain(family, encode, learner.predict), seconds


def d3rlpy_table(families, seeds, updates):
    from d3rlpy.algos import DiscreteCQLConfig, DoubleDQNConfig

    with redirect_stdout(sys.stderr):  # d3rlpy logs to standard output.
        d3rlpy_trial(families[0], DoubleDQNConfig, 0, 1)  # The first fit imports more of torch.
    print(f"d3rlpy {version('d3rlpy')}, torch {version('torch')}, {updates:,} updates\n")
    print("| Family | Reference | CQL: true gain | CPU s | Double DQN: true gain | CPU s |")
    print("|---|---|---|---|---|---|")
    for family in families:
        row = f"| {family.name} | {family.reference_gain.value:.3g} |"
        for config in (DiscreteCQLConfig, DoubleDQNConfig):
            with redirect_stdout(sys.stderr):
                trials = [d3rlpy_trial(family, config, seed, updates) for seed in seeds]
            gain, seconds = np.mean(trials, axis=0)
            row += f" {gain:.3g} | {seconds:.1f} |"
        print(row, flush=True)


def nuisances(seed):
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.linear_model import LogisticRegression

    boosted = HistGradientBoostingRegressor(
        max_leaf_nodes=8, min_samples_leaf=50, early_stopping=True, random_state=seed
    )
    return {
        "model_regression": boosted,
        "model_propensity": LogisticRegression(),
        "min_propensity": 0.01,
        "random_state": seed,
    }


def held_out_gain(learn, x, action, reward, seed):
    """The gain over the log and its half-width, by augmented inverse-propensity weighting.

    EconML's policy learners give no interval. Here a policy and `DRLearner`'s outcome and
    propensity models are fitted on each half of the rows, and scored on the other half.
    """
    from econml.dr import DRLearner

    half, scores = np.arange(len(x)) % 2 == 0, np.empty(len(x))
    for train, test in ((half, ~half), (~half, half)):
        chosen = learn().fit(reward[train], action[train], X=x[train]).predict(x[test])
        models = DRLearner(**nuisances(seed))
        models.fit(reward[train], action[train], X=x[train], inference=None)
        inputs = np.hstack([x[test], np.eye(action.max() + 1)[chosen, 1:]])
        mean = np.mean([model.predict(inputs) for model in models.models_regression[0]], axis=0)
        chances = np.mean([m.predict_proba(x[test]) for m in models.models_propensity[0]], axis=0)
        weight = (action[test] == chosen) / chances[np.arange(len(chosen)), chosen].clip(0.01)
        scores[test] = mean + weight * (reward[test] - mean) - reward[test]
    return scores.mean(), 1.96 * scores.std(ddof=1) / len(scores) ** 0.5


def econml_trial(family, kind, settings, seed):
    def learn():
        return kind(**settings, **nuisances(seed))

    frame, began = family.log(seed), time.process_time()
    encode, x, action, reward = arrays(family, frame)
    policy = learn().fit(reward, action, X=x)
    learned = time.process_time()
    estimate = held_out_gain(learn, x, action, reward, seed)
    seconds = learned - began, time.process_time() - began
    return true_gain(family, encode, policy.predict), *estimate, *seconds


def econml_table(families, seeds):
    from econml.policy import DRPolicyForest, DRPolicyTree

    learners = {
        DRPolicyForest: {"min_samples_leaf": 50, "n_jobs": 1},
        DRPolicyTree: {"min_samples_leaf": 50, "max_depth": 3},
    }
    print(f"EconML {version('econml')}, scikit-learn {version('scikit-learn')}\n")
    print(
        "| Family | Learner | Reference | True gain | Covered | Half-width | Bias "
        "| CPU s | With the interval |\n|---|---|---|---|---|---|---|---|---|"
    )
    for family in (family for family in families if family.one_decision):
        for kind, settings in learners.items():
            trials = [econml_trial(family, kind, settings, seed) for seed in seeds]
            truth, value, half, learning, in_all = np.array(trials).T
            print(
                f"| {family.name} | {kind.__name__} | {family.reference_gain.value:.3g} "
                f"| {truth.mean():.3g} | {np.sum(abs(value - truth) <= half)} of {len(seeds)} "
                f"| {half.mean():.2g} | {np.mean(value - truth):+.2g} "
                f"| {learning.mean():.1f} | {in_all.mean():.1f} |",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("peer", choices=["d3rlpy", "econml"])
    parser.add_argument("families", nargs="*", default=HALVES, help="names or halves")
    parser.add_argument("--logs", type=int, default=1, help="for each family")
    parser.add_argument("--seed", type=int, default=0, help="of the first log")
    parser.add_argument("--updates", type=int, default=4_000, help="for d3rlpy")
    args = parser.parse_args()
    families, seeds = select(args.families), range(args.seed, args.seed + args.logs)
    print(f"Seeds {seeds[0]} to {seeds[-1]}.", end=" ")
    if args.peer == "d3rlpy":
        d3rlpy_table(families, seeds, args.updates)
    else:
        econml_table(families, seeds)


if __name__ == "__main__":
    main()
