import numpy as np
import pytest

from retroq.io.policies import read_policy, read_visits
from retroq.io.writing import write_csv
from retroq.problems.labels import Labels

STATES, ACTIONS = Labels(["low", "007", "7"]), Labels([0, 2])


@pytest.fixture
def policy(tmp_path):
    def policy(text):
        (tmp_path / "policy.csv").write_text(text)
        return read_policy(tmp_path / "policy.csv", STATES, ACTIONS)[0].tolist()

    return policy


@pytest.mark.parametrize(
    "text",
    [
        "state,action,value\n007,2,1.5\nlow,0,\n",
        "My policy\n\nAction; State\n0,0; low\n2.0; 007\nNA;7\n",
        "state,action,probability\nlow,0,1\nlow,2,0\n007,2,100%\n7,,\n",
    ],
)
def test_a_state_with_no_action_has_a_row_of_zeros(policy, text):
    assert policy(text) == [[1, 0], [0, 1], [0, 0]]


def test_probabilities(policy):
    found = policy("s,a,p\n7,0,0.333333\n7,2,0.666666\n")
    assert found[2] == pytest.approx([1 / 3, 2 / 3], abs=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("s,a\nlow,0\n\nhigh,0", "line 4, column 's': unknown state 'high'"),
        ("s,a\nlow,1", "line 2, column 'a': unknown action '1'. The problem has '0', '2'"),
        ("s,a\n,0", "line 2, .* the state is missing"),
        ("s,a\nlow,0\n7,0\nlow,2", "line 4, .* repeats line 2"),
        ("s,a,p\nlow,0,0.5\nlow,0,0.5", "line 3, .* repeats line 2"),
        ("s,a,p\n7,0,1\nlow,0,0.5\nlow,2,0.4", "line 3, .* state 'low' sum to 0.9"),
        ("s,a,p\nlow,0,2\nlow,2,-1", "line 3, .* negative"),
        ("s,a,p\nlow,,1", "line 2, .* the action is missing"),
        ("state,value\nlow,1", "no action column"),
    ],
)
def test_faults_are_named_by_line(policy, text, message):
    with pytest.raises(ValueError, match=message):
        policy(text)


@pytest.mark.parametrize(
    "labels",
    [
        ["=1+1", "'=1+1", "NA", "<b>", "007", "7", "-1", " a ", "a", "", 'x,"y"\nz', "@b"],
        [-3, 0, 2**60 + 1, 2**60],
        [0.1234567891, -1e-9, 2.0, 1e22],
        [(0, "a, b"), (1, "=c"), (0.5, True)],
    ],
)
def test_we_read_what_we_wrote(tmp_path, labels):
    write_csv(tmp_path / "policy.csv", {"state": labels, "action": labels[::-1]})
    found = read_policy(tmp_path / "policy.csv", Labels(labels), Labels(labels))[0]
    assert np.array_equal(found, np.eye(len(labels))[::-1])


@pytest.mark.parametrize(
    "text", ['s,a\n"(1,2.0)",2', "s,a\n[1. 2.],[2]", "state_0,state_1,a\n1,2,2"]
)
def test_a_state_of_several_parts(tmp_path, text):
    (tmp_path / "policy.csv").write_text(text)
    found = read_policy(tmp_path / "policy.csv", Labels([(0, 0), (1, 2)]), ACTIONS)[0]
    assert found.tolist() == [[0, 0], [0, 1]]


def test_visit_counts_come_by_state_index(tmp_path):
    path = tmp_path / "policy.csv"
    path.write_text("state,action,state_visits,action_visits\n7,0,12,5\nnew,0,1,1\nlow,,3,\n")
    visits = read_visits(path, STATES)
    np.testing.assert_array_equal(visits["state_visits"], [3, np.nan, 12])
    np.testing.assert_array_equal(visits["action_visits"], [np.nan, np.nan, 5])
    path.write_text("state,action\n7,0\n")
    assert read_visits(path, STATES) == {}
