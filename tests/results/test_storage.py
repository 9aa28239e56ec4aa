import errno
import json
import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import retroq as rq
from retroq.io import records
from retroq.reports import summary


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("which", ["grid_run", "awkward_run"])
def test_a_run_loads_whole(which, request, tmp_path):
    run = request.getfixturevalue(which)
    run.save(tmp_path)
    loaded = rq.load_run(tmp_path)
    np.testing.assert_array_equal(loaded.q, run.q)
    np.testing.assert_equal(dict(loaded.curve), dict(run.curve))
    np.testing.assert_equal(dict(loaded.evidence), dict(run.evidence))
    np.testing.assert_array_equal(loaded.certificate.state_upper, run.certificate.state_upper)
    assert summary.as_json(loaded) == summary.as_json(run)
    assert loaded._repr_html_() == run._repr_html_()
    assert loaded.act(run.states[1]) == run.act(run.states[1])


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("ab"), inner),
        max_leaves=6,
    )
)
def test_records_survive_strict_json(record):
    arrays = {}
    text = json.dumps(records.encode([record] * 101, arrays), allow_nan=False)
    assert records.decode(json.loads(text), arrays) == [record] * 101
    text = json.dumps(records.encode(record, arrays), allow_nan=False)
    assert records.decode(json.loads(text), arrays) == record


def test_another_format_is_refused_by_name(grid_run, tmp_path):
    grid_run.save(tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record | {"format": 99}))
    with pytest.raises(ValueError, match="format 99"):
        rq.load_run(tmp_path)


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"format": 1', '{"format": 1, "arrays": 3}'])
def test_a_damaged_record_is_refused(grid_run, tmp_path, text):
    grid_run.save(tmp_path)
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(ValueError, match="damaged"):
        rq.load_run(tmp_path)


def test_damaged_arrays_never_load_as_another_run(awkward_run, tmp_path):
    awkward_run.save(tmp_path)
    (file,) = tmp_path.glob("*.npz")
    whole, refused = file.read_bytes(), 0
    for place in range(0, len(whole), 37):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            loaded = rq.load_run(tmp_path)
        except ValueError as error:
            assert "damaged" in str(error)
            refused += 1
        else:
            np.testing.assert_array_equal(loaded.q, awkward_run.q)
            assert str(loaded) == str(awkward_run)
    assert refused > len(whole) / 37 / 2
    file.unlink()
    with pytest.raises(ValueError, match="damaged"):
        rq.load_run(tmp_path)


def test_an_array_of_objects_is_not_unpickled(grid_run, tmp_path):
    grid_run.save(tmp_path)
    np.savez(next(tmp_path.glob("*.npz")), a0=np.array([{}]))
    with pytest.raises(ValueError, match="damaged"):
        rq.load_run(tmp_path)


def test_a_result_is_replaced_only_when_asked(grid_run, awkward_run, tmp_path):
    grid_run.save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="already holds a result"):
        awkward_run.save(tmp_path)
    assert contents(tmp_path) == before
    awkward_run.save(tmp_path, overwrite=True)
    assert rq.load_run(tmp_path).method == awkward_run.method
    left = {name for name in contents(tmp_path) if not name.endswith(".npz")}
    assert left == {"notes.txt", "policy.csv", "report.html", "run.json"}
    assert len(list(tmp_path.glob("*.npz"))) == 1


def test_a_full_disk_leaves_the_last_checkpoint_whole(grid_run, tmp_path):
    resource = pytest.importorskip("resource")
    grid_run.save(tmp_path)
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (0, 2000, max(map(len, before.values())) - 100):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(OSError):
                replace(grid_run, steps=1).save(tmp_path, overwrite=True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert contents(tmp_path) == before


def test_a_disk_that_reports_being_full_late_loses_nothing(grid_run, tmp_path, monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    grid_run.save(tmp_path)
    before = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(OSError, match="No space"):
        replace(grid_run, steps=1).save(tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_the_drafts_of_a_killed_save_are_cleared(grid_run, tmp_path):
    (tmp_path / ".retroq-draft-abc").mkdir()
    (tmp_path / ".retroq-draft-abc" / "run.json").write_text("{")
    (tmp_path / ".draft-of-my-paper").mkdir()
    grid_run.save(tmp_path)
    assert [path.name for path in tmp_path.glob(".*")] == [".draft-of-my-paper"]


def test_only_a_finished_save_has_a_report(tmp_path):
    seen = set()

    def look(done, total):
        seen.update(file.name for file in tmp_path.iterdir())

    rq.learn("chain", "q", steps=200, out=tmp_path, checkpoint_seconds=0, progress=look)
    assert "run.json" in seen and "report.html" not in seen
    assert (tmp_path / "report.html").exists()


def test_an_exported_log_teaches_the_optimal_policy(tmp_path):
    mdp = rq.chain(5, gamma=0.9)
    run = rq.learn(mdp, "q", steps=3000, record=True, out=tmp_path)
    again = rq.learn(tmp_path / "log.csv", "empirical", gamma=0.9)
    assert again.steps == run.steps
    assert rq.assess(again, mdp).value == pytest.approx(0.9**3)
    assert len(rq.load_run(tmp_path).log) == 3000
