"""Long rounds of replay, failures and oversized requests."""

import os
import signal

import numpy as np
import pytest

import retroq as rq
from retroq.learning import td

GARNET = rq.garnet(6, 2, 3)


def test_pausing_a_round_of_replay_changes_nothing(monkeypatch):
    whole = rq.learn(GARNET, "rer", steps=200, replay_ratio=20)
    monkeypatch.setattr(td, "_WEIGHTS_A_CALL", 40)
    paused = rq.learn(GARNET, "rer", steps=200, replay_ratio=20)
    np.testing.assert_array_equal(paused.q, whole.q)
    assert paused.updates == whole.updates == 192 * 20


def interrupt(done, total):
    if done:
        os.kill(os.getpid(), signal.SIGINT)


def test_ctrl_c_is_heard_within_one_endless_round():
    with pytest.raises(rq.Interrupted) as caught:
        rq.learn(GARNET, "rer", replay_ratio=1e14, progress=interrupt)
    assert caught.value.run.steps == 16 and 0 < caught.value.run.updates < 10**8


def test_a_run_stopped_within_a_round_resumes_exactly(monkeypatch, tmp_path):
    monkeypatch.setattr(td, "_WEIGHTS_A_CALL", 40)
    with pytest.raises(rq.Interrupted) as caught:
        rq.learn(GARNET, "rer", steps=16, replay_ratio=20, out=tmp_path, progress=interrupt)
    assert caught.value.run.updates < 320
    straight = rq.learn(GARNET, "rer", steps=16, replay_ratio=20)
    np.testing.assert_array_equal(rq.learn(GARNET, resume=tmp_path).q, straight.q)


def test_what_was_learned_before_a_simulator_raised_is_saved(tmp_path):
    calls = []

    def step(state, action, rng):
        calls.append(action)
        if len(calls) > 777:
            raise RuntimeError("the licence server is down")
        return 0, float(action), False

    simulator = rq.Simulator(step, states=1, actions=2, gamma=0.5)
    with pytest.raises(RuntimeError, match="licence server"):
        rq.learn(simulator, out=tmp_path)
    run = rq.load_run(tmp_path)
    assert run.stopped == "unfinished" and 770 < run.steps <= 777
    assert run.q[0] == pytest.approx([1, 2])


def test_a_record_too_long_to_hold_is_refused():
    with pytest.raises(ValueError, match="record keeps up to 50,000,000 steps"):
        rq.learn(GARNET, "q", steps=1e18, record=True)


@pytest.mark.parametrize("priority", [0, 1])
def test_importance_weights_leave_the_step_size_as_it_is(priority):
    one = rq.MDP.from_transitions(
        [0], [0], [0], [1.0], [1.0], [True], gamma=0.9, states=[0], actions=[0]
    )
    run = rq.learn(one, "prioritized", priority=priority, step_size=0.001, steps=160, period=9)
    assert run.q[0, 0] == pytest.approx(1 - 0.999**run.updates, rel=0.1 if priority else 1e-9)
