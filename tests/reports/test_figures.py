import io
import re
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from retroq.reports.charts import COLOURS, Chart, Map, Series
from retroq.reports.figures import figure_of, svg_of

pytestmark = pytest.mark.filterwarnings("error")


def elements(panel, name):
    return list(ElementTree.fromstring(svg_of(panel)).iterfind(f".//{{*}}{name}"))


def points_of(path):
    return np.array(re.findall(r"[\d.]+", path.get("d")), float).reshape(-1, 2)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(("unit", "tick"), [(1, "6"), (1e-12, "6e-12"), (1e9, "6G")])
def test_points_lie_where_the_ticks_say(log, unit, tick):
    line = Series(np.array([1, 100, 400]), unit * np.array([2, 6, 4]))
    svg = ElementTree.fromstring(svg_of(Chart("x", "y", [line], log_x=log)))
    ticks = {text.text: text.attrib for text in svg.iterfind(".//{*}text")}
    (path,) = (path for path in svg.iterfind(".//{*}path") if COLOURS[0] in path.get("style"))
    x, y = points_of(path)[1]
    assert x == pytest.approx(float(ticks["100"]["x"]), abs=0.01)
    assert y == pytest.approx(float(ticks[tick]["y"]), abs=4)  # The text's baseline is lower.


def test_a_large_offset_stands_once_beside_the_ticks():
    chart = Chart("x", "y", [Series(np.array([100, 300]), 1e10 + np.array([2, 6]))])
    assert {"+1e10", "2", "6"} <= {text.text for text in elements(chart, "text")}


@settings(max_examples=8)
@given(st.lists(st.floats(width=32), min_size=1, max_size=5), st.booleans())
@example([1e-40, 1e38, np.inf, np.nan], True)
@example([-1.0, 0.0], True)
def test_any_numbers_can_be_charted(values, log):
    y = np.array(values)
    line = Series(np.arange(len(y)), y, band=np.array([y - 1, y + 1]))
    drawn = svg_of(Chart("x", "y", [line], log, log, level=("zero", 0.0)))
    assert not re.search(r"\b(nan|inf)\b", drawn) and drawn.count("<text") < 30


def test_any_text_stays_text_whatever_the_users_style():
    name = '$\\x$ <b> "中文"'
    line = Series(np.arange(2), np.arange(2), f"_{name}\udcff")
    chart = Chart(name, "\udcff\x00", [line], level=(name, 0.5))
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path"}):
        said = [text.text for text in elements(chart, "text")]
        assert matplotlib.rcParams["svg.fonttype"] == "path"
    assert said.count(name) == 2 and "'\\udcff\\x00'" in said
    figure = figure_of(name, [chart, Map([["中", "$$"]], [["#ffffff"] * 2], name)])
    for kind in "png", "pdf":
        figure.savefig(io.BytesIO(), format=kind)
    assert figure.legends[0].get_texts()[0].get_text() == '_$\\x$ <b> "\\u4e2d\\u6587"\\udcff'


def test_each_mark_lies_on_the_colour_of_its_cell():
    marks, colours = [["a", "b", "<"], ["c", "d", "→"]], [["#000001", "#000002", "#000003"]]
    colours.append(["#000004", "#000005", "#000006"])
    policy = Map(marks, colours, "")
    cells = {re.search(r"#\w+", p.get("style"))[0]: points_of(p) for p in elements(policy, "path")}
    places = {text.text: text.get("transform") for text in elements(policy, "text")}
    for mark, colour in zip(np.ravel(marks), np.ravel(colours), strict=True):
        place = np.array(re.findall(r"[\d.]+", places[mark])[:2], float)
        assert (cells[colour].min(axis=0) < place).all() and (
            place < cells[colour].max(axis=0)
        ).all()
    assert (cells["#000001"].max(axis=0) < cells["#000005"].min(axis=0)).all()


def test_a_large_map_takes_few_artists():
    policy = Map([["→"] * 50] * 50, [["#ffffff", "#000000"] * 25] * 50, "")
    assert len(figure_of("", [policy]).findobj()) < 100
    assert len(elements(policy, "text")) == 2500
