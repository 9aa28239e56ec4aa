"""Problems that need no file."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from retroq.arrays import Ints
from retroq.checks import count, discount, number
from retroq.problems.grid import Grid
from retroq.problems.labels import Labels
from retroq.problems.linear_mdp import baird, linear_mdp
from retroq.problems.mdp import MDP
from retroq.problems.outcomes import OutcomeTable, check_size

MAZE = (
    "S...#...",
    ".##.#.#.",
    ".#....#.",
    ".#.##H#.",
    "...#....",
    ".H...#.G",
)
_MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])


def garnet(
    states: int = 50,
    actions: int = 5,
    successors: int | None = None,
    seed: int = 0,
    gamma: float = 0.95,
) -> MDP:
    """A random model: each pair has a reward in [0, 1) and so many distinct next states (5)."""
    states, actions = count("states", states), count("actions", actions)
    successors = min(states, 5) if successors is None else successors
    successors, gamma = count("successors", successors, high=states), discount(gamma)
    pairs = states * actions
    check_size(states, actions, pairs * successors)
    rng = np.random.default_rng(count("seed", seed, 0))
    # Sorted draws from a shorter range, each then moved up by its rank, cannot collide.
    after = rng.integers(states - successors + 1, size=(pairs, successors), dtype=np.int32)
    after.sort(axis=1)
    after += np.arange(successors, dtype=np.int32)
    outcomes = OutcomeTable(
        Labels(range(states), "state"),
        Labels(range(actions), "action"),
        offsets=np.arange(pairs + 1) * successors,
        successors=after.ravel(),
        probabilities=rng.dirichlet(np.ones(successors), pairs).ravel(),
        rewards=rng.random((states, actions)),
        terminated=np.zeros(after.size, bool),
    )
    return MDP.from_outcomes(outcomes.checked().with_ends(), gamma, None, "garnet")


def grid_world(
    layout: str | Path | Sequence[str] = MAZE,
    slip: float = 0.0,
    step_reward: float = -1.0,
    goal_reward: float = 0.0,
    hole_reward: float = -100.0,
    gamma: float = 0.99,
) -> MDP:
    """A walk on a text map, or on the one in a text file. Newlines or slashes separate its rows.

    `.` or `F` is floor, `#` a wall and `S` a start (any floor, if there is none). Entering a goal
    `G` or a hole `H` ends the episode, and pays its reward on top of `step_reward`. With
    probability `slip` a move goes to one side instead. States are labelled (row, column).
    """
    grid = Grid.of(_rows(layout), "↑→↓←")
    slip = number("slip", slip, 0, 1)
    letters = np.array([grid.rows[row][column] for row, column in grid.cells.tolist()])
    goal, hole = letters == "G", letters == "H"
    ends = goal | hole
    starts = letters == "S" if "S" in letters else ~ends
    pays = number("step_reward", step_reward) + goal * number("goal_reward", goal_reward)
    pays += hole * number("hole_reward", hole_reward)
    state, action, veer = np.indices((len(letters), 4, 3)).reshape(3, -1)
    after = np.where(ends[state], state, _neighbours(grid)[state, (action + veer - 1) % 4])
    return MDP.from_transitions(
        state,
        action,
        after,
        np.where(veer == 1, 1 - slip, slip / 2),
        np.where(ends[state], 0.0, pays[after]),
        gamma=gamma,
        states=map(tuple, grid.cells.tolist()),
        actions=("up", "right", "down", "left"),
        start=starts / starts.sum(),
        name="grid",
        grid=grid,
    )


def _split(text: str) -> list[str]:
    """On a single line, spaces separate rows, unless each word is one cell."""
    lines = [line for line in text.replace("/", "\n").splitlines() if line.strip()]
    return text.split() if lines == [text] and any(word[1:] for word in text.split()) else lines


def _rows(layout: str | Path | Sequence[str]) -> list[str]:
    if isinstance(layout, str | Path) and os.path.isfile(layout):
        layout = Path(layout).read_text(encoding="utf-8-sig")
    rows = _split(layout) if isinstance(layout, str) else layout
    if not isinstance(rows, Sequence) or not all(isinstance(row, str) for row in rows):
        raise ValueError(
            f"layout must be text, a list of rows or a file that exists, not {layout!r}"
        )
    rows = ["".join(row.split()) for row in rows]
    letters = set().union(*rows)
    if unknown := letters - set(".F#SGH"):
        raise ValueError(f"the map holds {min(unknown)!r}: use only . F # S G H, or name a file")
    if not letters & set(".FS"):
        raise ValueError("the map has no floor to start on")
    for index, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ValueError(f"row {index} of the map has {len(row)} cells, not {len(rows[0])}")
    check_size(len(rows) * len(rows[0]), 4)
    return rows


def _neighbours(grid: Grid) -> Ints:
    """(S, 4): where each move leads. A wall or the edge leaves the walker in place."""
    states = np.arange(len(grid.cells))
    padded = np.full((len(grid.rows) + 2, len(grid.rows[0]) + 2), -1)
    padded[tuple(grid.cells.T + 1)] = states
    targets = grid.cells[:, None] + 1 + _MOVES
    found = padded[targets[..., 0], targets[..., 1]]
    return np.where(found < 0, states[:, None], found)


def chain(states: int = 10, slip: float = 0.0, gamma: float = 0.99) -> MDP:
    """A corridor, entered at the left. Reaching its right end pays 1 and ends the episode.

    With probability `slip` a move goes the other way.
    """
    states, slip = count("states", states, 2), number("slip", slip, 0, 1)
    check_size(states, 2)
    state, action, slipped = np.indices((states, 2, 2)).reshape(3, -1)
    goal = states - 1
    after = np.where(state == goal, goal, np.maximum(state + 2 * (action ^ slipped) - 1, 0))
    return MDP.from_transitions(
        state,
        action,
        after,
        np.where(slipped, slip, 1 - slip),
        (after == goal) & (state != goal),
        gamma=gamma,
        states=range(states),
        actions=("left", "right"),
        start=0,
        name="chain",
    )


def riverswim(states: int = 6, gamma: float = 0.95) -> MDP:
    """Strehl and Littman's river: 5 a step for resting at the bank, 10,000 far upstream."""
    states = count("states", states, 2)
    check_size(states, 2)
    last = states - 1
    state, way = np.indices((states, 4)).reshape(2, -1)
    # Each state's ways: drifting left, then swimming and being swept back, held, or getting on.
    chances = np.tile([1.0, 0.1, 0.6, 0.3], (states, 1))
    chances[last] = 1.0, 0.7, 0.0, 0.3
    rewards = np.zeros((states, 4))
    rewards[0, 0], rewards[last, 3] = 5, 10_000
    return MDP.from_transitions(
        state,
        way > 0,
        np.clip(state + np.array([-1, -1, 0, 1])[way], 0, last),
        chances.ravel(),
        rewards.ravel(),
        gamma=gamma,
        states=range(states),
        actions=("left", "right"),
        start=0,
        name="riverswim",
    )


BUILTIN: dict[str, Callable[..., MDP]] = {
    "garnet": garnet,
    "grid": grid_world,
    "chain": chain,
    "riverswim": riverswim,
    "linear": linear_mdp,
    "baird": baird,
}
