"""Self-contained pages from the Jinja2 templates in `templates/`, which escape users' text."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from retroq.reports.charts import Panel, line_style
from retroq.reports.text import percent

if TYPE_CHECKING:
    from jinja2 import Environment


class Bar(NamedTuple):
    """A table's cell with a bar beside its text. Places are shares of the bar's track."""

    text: str
    start: float
    stop: float
    point: float | None = None
    """With it, the bar is an interval around this point."""
    zero: float = 0.0
    is_muted: bool = False

    def __str__(self) -> str:
        return self.text


class CaptionedTable(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""


def render(template: str, **values: Any) -> str:
    """Markup that another template takes as it is. Lone surrogates are written as escapes."""
    from markupsafe import Markup

    page = _environment().get_template(template).render(values)
    return Markup(page.encode(errors="backslashreplace").decode())


def document(title: str, body: str) -> str:
    """A page that may load and run nothing, around a body from `render`."""
    return str(render("document.html", title=title, body=body))


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["line_style"] = line_style
    environment.filters["svg"] = _svg
    environment.filters["percent"] = percent
    environment.tests["bar"] = lambda cell: isinstance(cell, Bar)
    return environment


def _svg(panel: Panel) -> str:
    """A page with no picture does not import Matplotlib."""
    from markupsafe import Markup

    from retroq.reports.figures import svg_of

    return Markup(svg_of(panel))
