import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from retroq.exact.solve import solve
from retroq.problems.mdp import MDP

SWAP = np.array([[[0.0, 1], [1, 0]], [[1, 0], [0.5, 0.5]]])
PAY = np.array([[1.0, 2], [3, 4]])


def dense(mdp):
    matrix = np.zeros((mdp.available.size, mdp.n_states))
    pairs = np.repeat(np.arange(mdp.available.size), np.diff(mdp.offsets))
    np.add.at(matrix, (pairs, mdp.successors), mdp.probabilities)
    return matrix.reshape(mdp.n_states, mdp.n_actions, -1)


def boxed(matrices):
    """An array of objects, as pymdptoolbox takes."""
    matrices = list(matrices)
    return np.fromiter(matrices, object, len(matrices))


def one_pair(chances, after=None, reward=1.0):
    size = len(chances)
    return MDP.from_transitions(
        [1] * size,
        [0] * size,
        after or [0] * size,
        chances,
        [reward] * size,
        gamma=0.9,
        states=["new", "worn"],
        actions=["keep"],
    )


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 4))
def test_every_layout_gives_the_same_model(seed, states, actions):
    rng = np.random.default_rng(seed)
    P = rng.random((states, actions, states)) * (rng.random((states, actions, states)) < 0.6)
    P[..., 0] += 0.1
    P /= P.sum(axis=2, keepdims=True)
    R = rng.normal(size=P.shape)
    expected, first = (P * R).sum(axis=2), P.swapaxes(0, 1)
    rows = tuple(rng.permutation(np.argwhere(P)).T)
    labels = {"states": range(states), "actions": range(actions)}
    for mdp in (
        MDP.from_arrays(P, R, 0.9),
        MDP.from_arrays(P.tolist(), expected, 0.9),
        MDP.from_arrays(first, R.swapaxes(0, 1), 0.9, axes="asn"),
        MDP.from_arrays([sparse.csr_array(p) for p in first], expected, 0.9, axes="asn"),
        MDP.from_arrays(sparse.coo_array(P.reshape(-1, states)), R, 0.9),
        MDP.from_arrays(sparse.csr_matrix(P.reshape(-1, states)), R.reshape(-1, states), 0.9),
        MDP.from_arrays(P, sparse.csr_matrix(R.reshape(-1, states)), 0.9),
        MDP.from_transitions(*rows, P[rows], R[rows], gamma=0.9, **labels),
        MDP.from_transitions(*rows, P[rows][:, None], R[rows][:, None], gamma=0.9, **labels),
        MDP.from_arrays(boxed(first), boxed(R.swapaxes(0, 1)), 0.9, axes="asn"),
        MDP.from_arrays(boxed(map(sparse.csr_matrix, first)), expected, 0.9, axes="asn"),
        MDP.from_arrays((sparse.coo_array(first[0]), *first[1:]), expected, 0.9, axes="asn"),
        MDP.from_arrays(P.reshape(-1, states), expected.ravel(), 0.9),
        MDP.from_arrays(first.reshape(-1, states), expected.T.ravel(), 0.9, axes="asn"),
        MDP.from_arrays(P, expected[..., None], 0.9),
    ):
        assert dense(mdp) == pytest.approx(P)
        assert mdp.expected_rewards == pytest.approx(expected)
        assert mdp.reward_range == (mdp.rewards.min(), mdp.rewards.max())
        assert (mdp.offsets.dtype, mdp.successors.dtype) == (np.int64, np.int32)


def test_the_axes_are_never_guessed():
    with pytest.raises(ValueError, match='axes="asn"'):
        MDP.from_arrays(np.full((2, 3, 3), 1 / 3), np.zeros((3, 2)), 0.9)
    with pytest.raises(ValueError, match=r"R has shape \(2, 3\)"):
        MDP.from_arrays(np.full((3, 2, 3), 1 / 3), np.zeros((2, 3)), 0.9)
    with pytest.raises(ValueError, match='axes="asn"'):
        MDP.from_arrays([sparse.eye_array(2)] * 2, PAY, 0.9)


@pytest.mark.parametrize("rewards", [[1, 3], [[1], [3]], sparse.csr_array([[1], [3]])])
def test_a_reward_by_state_is_paid_for_every_action(rewards):
    assert MDP.from_arrays(SWAP, rewards, 0.9).expected_rewards.tolist() == [[1, 1], [3, 3]]


def test_a_row_of_one_number_is_the_number():
    mdp = MDP.from_arrays(SWAP, 0, 0.9, start=[1], terminal=[[True], [False]])
    assert mdp.start.tolist() == [0, 1] and mdp.terminated.tolist() == [True] * 4 + [False]


def test_minus_infinity_forbids_an_action_in_every_layout():
    """The example of QuantEcon's DiscreteDP, whose values follow from two linear equations."""
    P, R = np.array([[[0.5, 0.5], [0, 1]], [[0, 1], [0, 0]]]), np.array([[5, 10], [-1, -np.inf]])
    by_outcome = np.where(P > 0, R[..., None], -np.inf)
    for rewards in (R, by_outcome, sparse.csr_array(by_outcome.reshape(4, 2))):
        mdp = MDP.from_arrays(P, rewards, 0.95)
        assert mdp.available.tolist() == [[True, True], [True, False]]
        assert solve(mdp).v == pytest.approx([(5 - 0.475 * 20) / 0.525, -20])


def corridor():
    """Action 0 steps along three states, and action 1 stays."""
    return np.stack([np.eye(3)[[1, 2, 2]], np.eye(3)], axis=1)


def test_a_terminal_state_pays_its_reward_by_state_once():
    best = solve(MDP.from_arrays(corridor(), [-1, -1, 8], 0.5, terminal=2))
    assert best.v == pytest.approx([-1 + 0.5 * 3, -1 + 0.5 * 8, 8])


def test_other_rewards_of_a_terminal_state_are_refused_unless_entering_pays_them():
    own = np.array([[-1.0], [-1], [8]]) * np.ones(2)
    for rewards in (own, own[..., None] * np.ones(3)):
        with pytest.raises(ValueError, match="terminal state 2 has a reward of its own, 8"):
            MDP.from_arrays(corridor(), rewards, 1, terminal=2)
    for rewards, value in ((np.full((3, 2), -1), -2), (np.ones((3, 2, 1)) * [0, 0, 8], 8)):
        mdp = MDP.from_arrays(corridor(), rewards, 1, start=0, terminal=2)
        assert solve(mdp).value == value and "paid on entry" in mdp.notes[0]


@pytest.mark.parametrize("chances", [[0.5, 0.5 + 2e-16], [0.333333] * 3, [1.0, 0.0]])
def test_rounded_probabilities_are_accepted(chances):
    mdp = one_pair(chances)
    assert mdp.probabilities.sum() == pytest.approx(1, abs=1e-15)
    assert mdp.probabilities.min() > 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([0.9, 0.9],), "sum to 1.8"),
        (([0.0],), "sum to 0"),
        (([1.5, -0.5],), "probability .* -0.5"),
        (([np.nan],), "probability .* nan"),
        (([np.inf],), "sum to inf"),
        (([1], [2]), "next state .* 2"),
        (([1], [-1]), "next state .* -1"),
        (([1], [2**32]), "next state"),
        (([1], None, np.nan), "reward .* nan"),
        (([1], None, -np.inf), "reward .* -inf"),
    ],
)
def test_a_fault_is_named_in_the_users_labels(arguments, cause):
    with pytest.raises(ValueError, match=f"state 'worn', action 'keep': .*{cause}"):
        one_pair(*arguments)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"gamma": None}, "gamma"),
        ({"gamma": 1.01}, "gamma"),
        ({"P": SWAP * [[[1]], [[0]]]}, "state 1, action 0: .* sum to 0"),
        ({"P": [[[1]], [[1, 0]]]}, "rectangular"),
        ({"P": SWAP + 0j}, "real numbers"),
        ({"P": np.zeros((0, 2, 0))}, "at least one state"),
        ({"P": sparse.eye_array(3, 2)}, r"\(S\*A, S\)"),
        ({"P": sparse.coo_array((10**10, 10**9))}, "limit"),
        ({"R": [[0, 0], [0, np.inf]]}, "state 1, action 1: a reward"),
        ({"R": np.where(SWAP, 0, np.nan)}, "state 0, action 0: a reward"),
        ({"R": [[0, 0], [-np.inf, -np.inf]]}, "state 1: .* forbids every action"),
        ({"R": [0, -np.inf]}, "state 1, action 0: a reward"),
        ({"start": [0.5, 0.6]}, "start probabilities sum"),
        ({"start": [2, -1]}, "start probability of state 1"),
        ({"start": 2}, "start must be 0 to 1"),
        ({"terminal": [2]}, "terminal"),
        ({"terminal": [0, 1]}, "mask or a list"),
        ({"available": [True, False]}, "available must have shape"),
        ({"available": np.zeros((2, 2))}, "no transitions"),
        ({"states": ["a", "a"]}, "distinct"),
        ({"axes": "sna"}, "axes"),
    ],
)
def test_bad_arrays_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        MDP.from_arrays(**{"P": SWAP, "R": PAY, "gamma": 0.9, **options})


def test_terminal_states_become_idle_loops():
    mdp = MDP.from_arrays(SWAP, PAY * [[1], [0]], 0.9, terminal=[1])
    assert mdp.successors.tolist() == [1, 0, 1, 1]
    assert mdp.terminated.tolist() == [True, False, True, True]
    assert mdp.rewards.tolist() == [1, 2, 0, 0]


@pytest.mark.parametrize(("reward", "ends"), [(0, True), (1, False)])
def test_an_absorbing_state_ends_the_episode_only_if_it_pays_nothing(reward, ends):
    mdp = MDP.from_arrays([[[0, 1]], [[0, 1]]], [[5], [reward]], 0.9)
    assert mdp.terminated.tolist() == [ends, ends]


def test_unavailable_pairs_are_dropped_unread():
    P, R = SWAP.copy(), PAY.copy()
    P[1], R[1] = np.nan, -np.inf
    mdp = MDP.from_arrays(P, R, 0.9, available=[[True, True], [False, False]])
    assert mdp.offsets.tolist() == [0, 1, 2, 2, 2]
    assert mdp.terminated.tolist() == [True, False]
    assert mdp.reward_range == (1, 2)


def test_later_changes_to_the_callers_arrays_do_not_reach_the_model():
    P, R, start = sparse.csr_array(SWAP.reshape(4, 2)), PAY.copy(), np.array([1.0, 0])
    mdp = MDP.from_arrays(P, R, 0.9, start=start)
    for array in (P.data, P.indices, P.indptr, R, start):
        array[:] = 99
    assert np.array_equal(dense(mdp), SWAP) and np.array_equal(mdp.expected_rewards, PAY)
    assert mdp.start.tolist() == [1, 0]
    with pytest.raises(ValueError, match="read-only"):
        mdp.successors[0] = 7


def test_borrowed_arrays_are_shared_and_locked():
    chances = SWAP[SWAP > 0]
    P = sparse.csr_array((chances, np.int32([1, 0, 0, 0, 1]), np.int32([0, 1, 2, 3, 5])))
    mdp = MDP.from_arrays(P, PAY, 0.9, copy=False)
    assert np.shares_memory(mdp.probabilities, chances)
    for array in (P.data, P.indices, chances):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 7


def test_a_model_survives_being_sent_to_a_worker():
    mdp = MDP.from_arrays(SWAP, PAY, 0.9, states=["a", "b"]).with_gamma(0.5)
    for sent in (pickle.loads(pickle.dumps(mdp)), copy.deepcopy(mdp)):
        assert np.array_equal(dense(sent), SWAP)
        assert (sent.gamma, list(sent.states)) == (0.5, ["a", "b"])
        assert not sent.probabilities.flags.writeable


def test_memory_follows_the_non_zeros():
    size = 100_000
    ring = sparse.csr_array((np.ones(size), np.roll(np.arange(size), -1), np.arange(size + 1)))
    tracemalloc.start()
    MDP.from_arrays(ring, ring, 0.9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * size
