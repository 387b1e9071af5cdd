"""A report as plain blocks of text, and the two ways to write it. No text is ever read as markup."""

import base64
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

_MARKDOWN = re.compile(r"[\\`*\[\]<>&|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+](?= )")


@dataclass(frozen=True)
class Text:
    text: str
    style: str = ""
    """`lead`, `caution`, `heading`, `small`, or none."""


@dataclass(frozen=True)
class Items:
    items: list[str]
    style: str = ""


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """The others hold numbers."""


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    svg: bytes

    @property
    def url(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


@dataclass(frozen=True)
class Charts:
    charts: list[Chart]


@dataclass(frozen=True)
class Quotes:
    """What models wrote, side by side, each under its heading."""

    texts: dict[str, str]


Block = Text | Items | Table | Charts | Quotes


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)


def as_html(title: str, sections: Sequence[Section], footer: str) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment.get_template("report.html.j2").render(title=title, sections=sections, footer=footer)


def _escaped(text: str) -> str:
    return _MARKDOWN.sub(lambda found: f"\\{found[0]}", " ".join(text.split()))


def _markdown(block: Block) -> Iterator[str]:
    """Charts are left out: the tables hold their figures."""
    if isinstance(block, Text):
        form = {"lead": "**{}**", "caution": "> {}", "heading": "### {}"}.get(block.style, "{}")
        yield form.format(_escaped(block.text))
    elif isinstance(block, Items) and block.items:
        yield "\n".join(f"- {_escaped(item)}" for item in block.items)
    elif isinstance(block, Quotes):
        yield "\n".join(f"- {_escaped(heading)}: {_escaped(text)}" for heading, text in block.texts.items())
    elif isinstance(block, Table):
        header, *rows = ([_escaped(cell) for cell in row] for row in (block.header, *block.rows))
        rule = ["---" if at < block.text_columns else "--:" for at in range(len(header))]
        yield "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def as_markdown(title: str, sections: Sequence[Section], footer: str) -> str:
    parts = [f"# {_escaped(title)}"]
    for section in sections:
        parts += [f"## {_escaped(section.title)}", *(part for block in section.blocks for part in _markdown(block))]
    return "\n\n".join([*parts, _escaped(footer)]) + "\n"
