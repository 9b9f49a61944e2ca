"""The frame of a page that needs no network. Every string that goes in is escaped here, unless it is Markup."""

import html
import os
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any

from plotly.graph_objects import Figure
from plotly.offline import get_plotlyjs

from twc.support.file_formats import Format
from twc.support.files import write_text

UNIT_COLOURS = {
    "matrix": "#0072b2",
    "vector": "#e69f00",
    "dma": "#009e73",
    "scalar": "#cc79a7",
    "barrier": "#999999",
    None: "#0072b2",
}


class Markup(str):
    """Text that is HTML already."""


def label(text: str, most: int = 60) -> str:
    """A user's name inside a chart, where Plotly would take tags and `%{...}` as its own."""
    short = text if len(text) <= most else f"...{text[3 - most :]}"
    return html.escape(short, quote=False).replace("%", "&#37;")


def tag(name: str, *children: Any, **attributes: str) -> Markup:
    spelled = "".join(f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items())
    inside = "".join(child if isinstance(child, Markup) else html.escape(str(child)) for child in children)
    return Markup(f"<{name}{spelled}>{inside}</{name}>")


def _cell(value: Any) -> Markup:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return tag(
            "td",
            f"{value:,.0f}" if isinstance(value, int) or value >= 1000 else f"{value:.3g}",
            class_="number",
        )
    return tag("td", "" if value is None else value)


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> Markup:
    head = tag("tr", *(tag("th", heading) for heading in headings))
    return tag("div", tag("table", head, *(tag("tr", *map(_cell, row)) for row in rows)), class_="scrolls")


def chart(name: str, title: str, caption: str, figure: Figure, height: int = 380) -> Markup:
    legend = {"orientation": "h", "y": 1.02, "yanchor": "bottom"}
    figure.update_layout(
        template="plotly_white", height=height, margin={"t": 30, "b": 10, "l": 10, "r": 10}, legend=legend
    )
    drawn = figure.to_html(
        full_html=False, include_plotlyjs=False, div_id=name, config={"displaylogo": False}
    )
    return tag("section", tag("h2", title), tag("p", caption), Markup(drawn))


def write_page(path: str | os.PathLike[str], title: str, parts: Iterable[Markup]) -> None:
    style = Markup(files(__package__ or "").joinpath("page.css").read_text(encoding="utf-8"))
    meta = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
    )
    head = tag("head", meta, tag("title", title), tag("style", style), tag("script", Markup(get_plotlyjs())))
    page = tag("html", head, tag("body", tag("h1", title), *parts), lang="en")
    write_text(path, f"<!DOCTYPE html>\n{page}", Format.HTML)
