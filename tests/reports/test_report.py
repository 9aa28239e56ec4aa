import html
import io
import re
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import retroq as rq
from retroq.api.assess import solved
from retroq.cli.app import main
from retroq.cli.options import literal
from retroq.functions.learned import Learned
from retroq.problems.labels import Labels
from retroq.reports import commands, views
from retroq.reports.charts import Chart, Series
from retroq.reports.svg import draw_charts
from retroq.run import Known, ProblemInfo


def words(page):
    return html.unescape(re.sub(r"<style>.*?</style>|<[^>]+>", " ", page, flags=re.DOTALL))


def test_in_a_browser_labels_stay_text_and_nothing_is_fetched(awkward_run, browse, tmp_path):
    awkward_run.save(tmp_path)
    page = browse(tmp_path / "report.html")
    elements = set(re.findall(r"<(\w+)", page))
    assert {"h1", "table", "svg"} <= elements
    assert not elements & {"script", "img", "b", "i", "link"}
    assert not re.search(r"<[^>]* (src|href)=|url\(", page)
    for label in (*awkward_run.states, *awkward_run.actions, awkward_run.problem.name):
        assert label in words(page)


def test_the_answer_comes_first_and_the_command_last(grid_run):
    said = words(grid_run._repr_html_())
    parts = [f"{grid_run.value:.4g}", "Learning curve", "→", "Certificate ", "Settings", "retroq"]
    assert [said.rindex(part) for part in parts[1:]] == sorted(map(said.rindex, parts[1:]))
    assert said.index(parts[0]) < 100


def test_the_map_has_each_arrow_in_its_cell():
    drawn = views.policy_map(solved(rq.grid_world("S#G/..."), 1e-8, {}))
    assert drawn.marks == [["S↓", "", "G"], ["→", "→", "↑"]]


def test_the_map_of_a_plane_puts_high_values_at_the_top_right():
    from gymnasium.spaces import Box

    simulator = rq.Simulator(print, states=Box(0, 1, (2,)), actions=3, gamma=0.9, start=[0, 0])
    learned = Learned(function=lambda point: np.array([0.5, point[0] - 0.4, point[1] - 0.3]))
    marks = views.policy_map(rq.Run(ProblemInfo.of(simulator), learned, Known(), "q")).marks
    assert [marks[0][0], marks[-1][0], marks[-1][-1]] == ["2", "0", "1"]


def test_the_page_of_a_million_states_is_small():
    q = np.random.default_rng(0).random((10**6, 2))
    subject = ProblemInfo("large", "model", 0.9, Labels(range(10**6)), Labels(["x" * 10**6, "y"]))
    page = rq.Run(subject, Learned(q, q.argmax(axis=1)), Known(1.0, 2.0), "q")._repr_html_()
    assert len(page) < 20_000 and "1,000,000 states" in page


def test_thin_evidence_is_shown_before_the_policy(reference_data):
    run = rq.learn(reference_data / "bus-engines.csv", gamma=0.9999, episode="bus_id")
    said = words(run._repr_html_())
    assert said.index("33 of 4,292") < said.index("Policy")


def test_saving_imports_no_matplotlib(tmp_path):
    code = "import sys, retroq as rq; rq.learn('chain', 'q', steps=100, out=sys.argv[1]);"
    code += "sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, tmp_path]).returncode == 0
    assert "<svg" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_figures_show_the_curve_and_take_dollars_literally(grid_run, awkward_run):
    figure = grid_run.plot()
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_ydata(), grid_run.curve["value"])
    assert "→" in [text.get_text() for text in figure.axes[-1].texts]
    awkward_run.plot().savefig(image := io.BytesIO(), format="svg")
    assert b"oops" in image.getvalue()


@pytest.mark.parametrize("log", [False, True])
def test_points_lie_where_the_ticks_say(log):
    chart = Chart("x", "y", [Series(np.array([1, 100, 400]), np.array([2, 6, 4]))], log_x=log)
    svg = ElementTree.fromstring(draw_charts([chart]))[0]
    ticks = {text.text: text.attrib for text in svg.iter("text")}
    middle = list(svg.iter("path"))[-1].get("d").split("L")[1]
    assert middle == f"{ticks['100']['x']} {ticks['6']['y']}"


@given(st.lists(st.floats(width=32), min_size=1, max_size=5), st.booleans())
def test_any_numbers_can_be_charted(values, log):
    y = np.array(values)
    line = Series(np.arange(len(y)), y, band=np.array([y - 1, y + 1]))
    if not (chart := Chart("x", "y", [line], log, log)).is_empty():
        drawn = draw_charts([chart])
        assert "nan" not in drawn and "inf" not in drawn and drawn.count("<text") < 30


def test_the_command_on_the_page_repeats_the_run(tmp_path):
    settings = {"step_size": (2, 5), "exploration": 0.5, "reward_range": (-200, 0), "seed": 3}
    layout = {"layout": "S.. .#G", "slip": 0.2}
    run = rq.learn("grid", "q", steps=2e3, gamma=0.9, env_args=layout, **settings)
    command = html.unescape(re.search("<pre>(.*)</pre>", run._repr_html_())[1])
    with pytest.raises(SystemExit, match="0"):
        main([*shlex.split(command)[1:], "--out", str(tmp_path)])
    np.testing.assert_array_equal(rq.load_run(tmp_path).q, run.q)


def test_objects_are_repeated_in_python():
    problem, initial = rq.chain(3), np.ones((3, 2))
    run = rq.learn(problem, "q", steps=50, initial=initial)
    again = eval(commands.command_of(run), {"rq": rq, "problem": problem, "initial": initial})
    np.testing.assert_array_equal(again.q, run.q)


@given(
    st.sampled_from(["true", "nan", "1", "a,b", "a.npy", "", "None"])
    | st.recursive(
        st.text() | st.booleans() | st.integers() | st.floats(0, 1), st.lists, max_leaves=4
    )
)
def test_any_value_comes_back_from_its_flag(value):
    command = commands.command_line("learn", {"problem": "x"}, [("name", [value])])
    assert literal(shlex.split(command)[-1]) == [value]
    assert literal(commands._literal(value)) == value


def test_an_unused_role_and_numpy_numbers_are_repeated_as_flags(tmp_path):
    (tmp_path / "log.csv").write_text("s,a,r,sp,p\n0,0,1,0,0.5\n")
    options = {"gamma": 0.9, "columns": {"probability": None}, "seed": np.int64(2)}
    run = rq.learn(tmp_path / "log.csv", out=tmp_path / "out", **options)
    assert commands.command_of(run).endswith("--column probability= --gamma 0.9 --seed 2")


def test_a_log_shows_its_assumption_and_every_recommended_action():
    states = [*range(40)] * 5 + [40]
    run = rq.learn(
        rq.Log.from_arrays(states, ["keep"] * 200 + ["renew"], [1] * 201, states, gamma=0.9)
    )
    assert "40 → renew" in str(run) and "<td>40</td><td>renew</td>" in run._repr_html_()
    for text in (str(run), run._repr_html_()):
        assert "assumes that the recorded state" in text


def test_a_certificate_wider_than_the_value_is_called_loose():
    assert "only a loose bound" in str(rq.learn("chain", "q", steps=1000))
