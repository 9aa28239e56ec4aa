"""Judging a policy on a problem that it was not made for."""

import numpy as np
import polars as pl
import pytest

import retroq as rq


def log_of(*rows, gamma=0.9):
    """Rows are (state, action, reward, next state), where None ends the episode."""
    state, action, reward, after = map(list, zip(*rows * 20, strict=True))
    ended = [following is None for following in after]
    return rq.Log.from_arrays(state, action, reward, after, terminated=ended, gamma=gamma)


TWO_STEPS = ("a", "go", 1, "b"), ("b", "go", 2, None)


@pytest.fixture(params=["file", "dict"])
def written(request, tmp_path):
    def written(**policy):
        path = tmp_path / "mine.csv"
        pl.DataFrame({"state": list(policy), "action": list(policy.values())}).write_csv(path)
        return path if request.param == "file" else policy

    return written


def test_a_log_may_lack_states_and_actions_of_the_policy(written):
    log = log_of(*TWO_STEPS * 10, ("c", "go", 1, None))
    judged = rq.assess(written(a="go", b="go", c="fly", d="go"), log, reward_range=(0, 2))
    assert judged.estimate.value == pytest.approx(2.8)
    assert judged.estimate.unsupported == pytest.approx(1 / 11)
    assert judged.notes[0].endswith("policy: d.") and judged.notes[1].endswith("tried: fly.")


@pytest.mark.parametrize("policy", [{"x": "go"}, {"a": "fly"}])
def test_a_policy_of_which_nothing_fits_is_refused(written, policy):
    with pytest.raises(ValueError, match="no state and action"):
        rq.assess(written(**policy), log_of(*TWO_STEPS))


def test_a_model_lacks_no_label(written):
    with pytest.raises(ValueError, match="unknown action 'fly'"):
        rq.assess(written(**{"0": "fly"}), "chain")


def test_a_policy_that_omits_a_state_is_told_so(written):
    judged = rq.assess(written(a="go"), log_of(*TWO_STEPS))
    assert judged.estimate.reason.endswith("names no action: b.")


@pytest.mark.parametrize("text", ["tier,age,action\ngold,0,True", 'state,action\n"(gold, 0)",1'])
def test_a_policy_file_may_share_the_columns_of_its_log(tmp_path, text):
    log, policy = tmp_path / "log.csv", tmp_path / "mine.csv"
    log.write_text("tier,age,action,reward,done\n" + "gold,0,True,3,1\ngold,0,False,1,1\n" * 20)
    policy.write_text(text)
    judged = rq.assess(policy, log, 0.9, columns={"state": ["tier", "age"]})
    assert judged.estimate.value == pytest.approx(3)


def test_rows_that_chose_a_policy_never_vouch_for_it(tmp_path):
    """Every policy is worth 0."""
    rng = np.random.default_rng(0)
    state, action = rng.integers(20, size=(2, 6000))
    frame = pl.DataFrame({"s": state, "a": action, "r": rng.normal(size=6000), "done": True})
    run = rq.learn(frame[:4000], gamma=0.9, out=tmp_path / "run")
    copy = (tmp_path / "run/policy.csv").rename(tmp_path / "copy.csv")
    choices = {state: run.act(state) for state in range(20)}
    assert rq.assess(choices, frame, 0.9).estimate.low > 0  # A dict does not show its origin.
    for policy in run, copy:
        assert rq.assess(policy, frame, 0.9).estimate.low < 0
        assert "selection" not in rq.assess(policy, frame[4000:], 0.9).estimate.method
    assert rq.assess(run, frame[:4000]).estimate == run.estimate
    for policy, gamma in (copy, 0.9), (run, 0.5):
        found = rq.assess(policy, frame[:4000], gamma).estimate
        assert found.low < 0 < found.high and found.value < 0.15


def test_a_loaded_problem_keeps_its_gamma():
    run = rq.learn(log_of(*TWO_STEPS))
    assert rq.assess(run, log_of(*TWO_STEPS, gamma=0.5)).estimate.value == pytest.approx(2)


def test_a_run_is_refused_on_a_model_of_another_size(grid_run):
    with pytest.raises(ValueError, match="states × actions"):
        rq.assess(grid_run, "grid", env_args={"layout": "S./.G"})
