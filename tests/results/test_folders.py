"""An output folder has one writer, and its inputs are never touched."""

import json

import pytest

import retroq as rq
from retroq.io.folders import COMPARISON_FILES, RUN_FILES, OutputFolder

TEXT = "state,action,reward,next_state,note\n" + "0,0,1,1,mine\n1,0,0,0,mine\n" * 10


@pytest.mark.parametrize("name", [*RUN_FILES[1:], "log.csv"])
@pytest.mark.parametrize("way", ["by name", "by a link", "loaded first", "saved later"])
def test_an_input_under_an_outputs_name_is_kept(tmp_path, name, way):
    (out := tmp_path / "out").mkdir()
    (source := out / name).write_text(TEXT)
    if way == "by a link":
        (source := tmp_path / "link.csv").symlink_to(out / name)
    problem = rq.load(source, 0.9) if way == "loaded first" else source
    terms = {"gamma": 0.9, "steps": 50, "record": True}
    with pytest.raises(ValueError, match=f"{name} is an input"):
        if way == "saved later":
            rq.learn(problem, "q", **terms).save(out, overwrite=True)
        else:
            rq.learn(problem, "q", out=out, overwrite=True, **terms)
    assert [(file.name, file.read_text()) for file in out.iterdir()] == [(name, TEXT)]


@pytest.mark.parametrize("name", ["table.csv", "summary.csv"])
def test_a_comparison_keeps_its_input_too(tmp_path, name):
    (tmp_path / name).write_text(TEXT)
    with pytest.raises(ValueError, match="is an input"):
        rq.compare(tmp_path / name, ["q"], gamma=0.9, out=tmp_path, overwrite=True)
    assert (tmp_path / name).read_text() == TEXT


def test_an_input_is_not_cleared_away_with_an_earlier_result(tmp_path):
    for name in COMPARISON_FILES:
        (tmp_path / name).write_text(TEXT)
    rq.learn(tmp_path / "table.csv", gamma=0.9, out=tmp_path, overwrite=True)
    assert (tmp_path / "table.csv").read_text() == TEXT and not (tmp_path / "curves.csv").exists()


def test_a_log_beside_the_result_is_replaced_only_if_the_run_recorded_it(tmp_path):
    (tmp_path / "log.csv").write_text(TEXT)
    rq.learn(tmp_path / "log.csv", gamma=0.9, out=tmp_path)
    terms = {"steps": 50, "record": True, "out": tmp_path, "overwrite": True}
    with pytest.raises(ValueError, match="was not recorded"):
        rq.learn("chain", "q", **terms)
    assert (tmp_path / "log.csv").read_text() == TEXT
    (tmp_path / "log.csv").unlink()
    rq.learn("chain", "q", **terms)
    assert len(rq.learn("chain", "q", **terms | {"steps": 60}).log) == 60


def test_a_second_writer_is_refused_until_the_first_is_done(grid_run, tmp_path):
    with OutputFolder(tmp_path, overwrite=False):
        with pytest.raises(ValueError, match="another command is writing"):
            grid_run.save(tmp_path, overwrite=True)
        with pytest.raises(ValueError, match="another command is writing"):
            rq.compare("chain", ["q"], resume=tmp_path)
    grid_run.save(tmp_path)


def test_bad_input_leaves_no_folder_behind(tmp_path):
    with pytest.raises(ValueError, match="steps"):
        rq.learn("chain", steps=0, out=tmp_path / "a" / "b")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("value", ["text", None, [1], {"a": 1}, 1.5])
def test_an_edited_record_still_prints_or_is_refused_by_name(awkward_run, tmp_path, value):
    awkward_run.save(tmp_path)
    record = json.loads((file := tmp_path / "run.json").read_text())
    edits = [record | {name: value} for name in record]
    for part in ("problem", "estimate", "certificate", "evidence"):
        edits += [record | {part: record[part] | {name: value}} for name in record[part]]
    for edited in edits:
        file.write_text(json.dumps(edited))
        try:
            run = rq.load_run(tmp_path)
        except ValueError as error:
            assert str(tmp_path) in str(error)
        else:
            assert "Problem" in str(run)
