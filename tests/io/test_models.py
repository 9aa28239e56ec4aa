import io
import zipfile

import numpy as np
import pandas as pd
import pytest

from retroq.exact.solve import solve
from retroq.io import limits
from retroq.io import npz as npz_reader
from retroq.io.read import read

MODEL = """state,action,next_state,probability,reward
home,stay,home,1,1
home,leave,away,50%,0
home,leave,goal,0.5,30
away,stay,away,1,-1
"""
# Action 0 stays and action 1 swaps. Staying in state 1 pays 1.
P = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]]])
R = np.array([[0, 0], [1, 0]])


def npz(**arrays):
    np.savez_compressed(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def test_a_model_in_its_own_labels(load, tmp_path):
    mdp = load(MODEL, gamma=0.5)
    assert dict(zip(mdp.states, solve(mdp).v, strict=True)) == pytest.approx(
        {"away": -2, "goal": 0, "home": 14.5}
    )
    frame = pd.read_csv(io.StringIO(MODEL.replace("50%", "0.5")))
    frame.to_parquet(tmp_path / "model.parquet")
    for source in (frame, tmp_path / "model.parquet"):
        assert solve(read(source, gamma=0.5)).v == pytest.approx([-2, 0, 14.5])


def test_a_terminated_outcome_needs_no_next_state(load):
    mdp = load("s,a,sp,p,r,done\n0,0,0,0.5,1,no\n0,0,,0.5,1,yes\n", gamma=1)
    assert solve(mdp).v == pytest.approx([2])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.5", "1.3", "state 'home', action 'leave': the probabilities sum to 1.8"),
        ("0.5", "-0.5", "line 4, column 'probability'"),
        ("30", "inf", "line 4, column 'reward'"),
        ("goal", "", "line 4, column 'next_state'"),
        ("next_state", "then", "--column next_state=NAME"),
    ],
)
def test_bad_models(load, old, new, message):
    with pytest.raises(ValueError, match=message):
        load(MODEL.replace(old, new))


def test_npz(load):
    saved = npz(P=P, R=R, gamma=0.5, start=[1, 0], junk=np.array([{}]))
    assert solve(load(saved, "m.npz", gamma=None)).value == pytest.approx(1)
    assert solve(load(saved, "m.npz", gamma=0.9)).value == pytest.approx(9)
    masked = npz(P=P, R=R, available=[[True, False], [True, True]])
    assert solve(load(masked, "m.npz")).v == pytest.approx([0, 10])
    assert solve(load(npz(P=P, R=R, terminal=[1]), "m.npz")).v == pytest.approx([0, 0])


def test_npz_axes_are_never_guessed(load):
    by_action = np.stack([np.eye(3), np.roll(np.eye(3), 1, axis=1)])
    rewards = np.array([[0, 0], [0, 0], [1, 0]])
    with pytest.raises(ValueError, match=r"must be \(S, A, S\)"):
        load(npz(P=by_action, R=rewards), "m.npz")
    mdp = load(npz(P=by_action, R=rewards, axes="asn"), "m.npz")
    assert solve(mdp).v == pytest.approx([8.1, 9, 10])


def only_header(shape):
    """An NPZ file whose P is only a header."""
    with zipfile.ZipFile(buffer := io.BytesIO(npz(R=R)), "a") as file, file.open("P.npy", "w") as p:
        header = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(p, header)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npz(P=P.astype(object), R=R), "P holds Python objects"),
        (npz(T=P, R=R), "needs the arrays P and R, but this has 'T', 'R'"),
        (npz(P=P, R=R, gamma=[0.1, 0.2]), "gamma must be one value"),
        (npz(P=P, R=R)[:-30], "damaged"),
        (only_header((10**5, 4, 10**5)), "more than the limit"),
        (only_header((2, 2, 2)), "EOF"),
    ],
    ids=range(6),
)
def test_bad_npz(load, content, message):
    with pytest.raises(ValueError, match=f"m.npz.*{message}"):
        load(content, "m.npz")


@pytest.mark.parametrize("axes", ["san", "asn"])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_a_well_packed_npz_is_read_in_pieces(load, monkeypatch, axes, layout):
    rng = np.random.default_rng(0)
    p = rng.random((5, 2, 5)) * (rng.random((5, 2, 5)) < 0.3) + np.eye(5)[:, None]
    p, r = p / p.sum(axis=2, keepdims=True), rng.normal(size=p.shape)
    arrays = [layout(x.swapaxes(0, 1) if axes == "asn" else x) for x in (p, r)]
    for name, value in (("_SPARSE_FROM", 0), ("_SPARSE_RATIO", 0), ("_PIECE", 7)):
        monkeypatch.setattr(npz_reader, name, value)
    v = np.zeros(5)
    for _ in range(60):
        v = (p * (r + 0.5 * v)).sum(axis=2).max(axis=1)
    mdp = load(npz(P=arrays[0], R=arrays[1], axes=axes), "m.npz", gamma=0.5)
    assert solve(mdp).v == pytest.approx(v)


def test_a_small_npz_may_not_fill_much_memory(load, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED", 10_000)
    monkeypatch.setattr(npz_reader, "_SPARSE_FROM", 10_000)
    rewards = np.zeros((400, 1))
    assert load(npz(P=np.eye(400)[:, None], R=rewards), "m.npz").n_states == 400
    for arrays in ({"P": np.full((400, 1, 400), 1 / 400)}, {"P": P, "start": np.zeros(10**6)}):
        with pytest.raises(ValueError, match=r"200 times that\. .* numpy\.savez"):
            load(npz(R=rewards, **arrays), "m.npz")


def test_options_that_do_not_apply_are_refused(load):
    with pytest.raises(ValueError, match="--ends does not apply"):
        load(MODEL, ends="terminal")
    with pytest.raises(ValueError, match="--column does not apply"):
        load(npz(P=P, R=R), "m.npz", columns={"reward": "R"})
