"""Self-contained pages. Any string that is not `Html` is escaped, so users' text stays text."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
.retroq{max-width:60rem;margin:auto;padding:1.2rem;background:#fff;color:#1c2330;
  font:15px/1.5 system-ui,sans-serif;overflow-wrap:anywhere}
.retroq h1{font-size:1.5rem;margin:0 0 .8rem}
.retroq h2{font-size:1.1rem;margin:2rem 0 .6rem;padding-bottom:.2rem;border-bottom:1px solid #dde}
.retroq .answer{font-size:1.15rem;margin:0 0 1rem;padding:.8rem 1rem;background:#eef5fb;
  border-left:4px solid #0072b2}
.retroq .small{color:#535c6b;font-size:.88rem}
.retroq .scrolls{overflow-x:auto;margin:.6rem 0}
.retroq table{border-collapse:collapse;font-variant-numeric:tabular-nums;overflow-wrap:normal}
.retroq th,.retroq td{padding:.25rem 1.2rem .25rem 0;text-align:left;vertical-align:top;
  border-bottom:1px solid #eef;white-space:pre-wrap}
.retroq th:first-child{white-space:pre}
.retroq pre{padding:.8rem;background:#f5f6f8;white-space:pre-wrap}
.retroq .charts{display:flex;flex-wrap:wrap;gap:1rem}
.retroq .charts svg{width:27rem}
.retroq svg{max-width:100%;height:auto;font-size:12px}
.retroq .legend span{margin-right:1.2rem;display:inline-block}
"""


class Html(str):
    """Markup that is already safe."""


def joined(parts: Iterable[Any]) -> Html:
    return Html("".join(part if isinstance(part, Html) else _safe(part) for part in parts))


def _safe(value: Any) -> str:
    return escape(str(value).encode(errors="backslashreplace").decode())


def tag(name: str, *children: Any, **attributes: Any) -> Html:
    """An element. The attribute `class_` becomes `class`, and `text_anchor` `text-anchor`."""
    said = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_safe(value)}"'
        for key, value in attributes.items()
    )
    return Html(f"<{name}{said}>{joined(children)}</{name}>")


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Html:
    head = tag("tr", *(tag("th", name) for name in header))
    return _scrolling(head, *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))


def facts(rows: Iterable[tuple[str, str]]) -> Html:
    return _scrolling(*(tag("tr", tag("th", name), tag("td", value)) for name, value in rows))


def _scrolling(*rows: Html) -> Html:
    return tag("div", tag("table", *rows), class_="scrolls") if rows else Html()


def bullets(items: Sequence[str]) -> Html:
    return tag("ul", *(tag("li", item) for item in items)) if items else Html()


def small(text: str) -> Html:
    return tag("p", text, class_="small") if text else Html()


def section(title: str, *parts: Html) -> Html:
    """Nothing, if every part is empty."""
    return tag("section", tag("h2", title), *parts) if any(parts) else Html()


def article(title: str, answer: str, *parts: Html) -> Html:
    """A report with its answer first. Its styles reach nothing else, so a notebook can show it."""
    opening = tag("h1", title), tag("p", answer, class_="answer")
    return joined([tag("style", Html(_STYLE)), tag("article", *opening, *parts, class_="retroq")])


def document(title: str, body: Html) -> str:
    """A page that may load and run nothing."""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"{tag('title', title)}</head>{tag('body', body)}</html>\n"
    )
