"""Text for people that reads well in a terminal and in Jupyter."""

import textwrap
from collections.abc import Iterable
from html import escape
from typing import Any, Self, TypeAlias

import pandas as pd

Block: TypeAlias = str | pd.DataFrame


def _number(value: float) -> str:
    return f"{value:.1f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


def _as_text(block: Block) -> str:
    if isinstance(block, pd.DataFrame):
        return block.to_string(float_format=_number, na_rep="")
    return "\n".join(textwrap.fill(line, 100, break_on_hyphens=False) for line in block.splitlines())


def _as_html(block: Block) -> str:
    if isinstance(block, pd.DataFrame):
        return block.to_html(float_format=_number, na_rep="", border=0)
    return "<p>" + escape(block).replace("\n", "<br>") + "</p>"


class Summary(str):
    """A string made of a title, paragraphs and tables, which Jupyter shows as HTML."""

    title_text: str
    blocks: tuple[Block, ...]

    def __new__(cls, title: str, *blocks: Block) -> Self:
        kept = tuple(block for block in blocks if (block.size if isinstance(block, pd.DataFrame) else block))
        summary = super().__new__(cls, "\n\n".join([title, *map(_as_text, kept)]))
        summary.title_text, summary.blocks = title, kept
        return summary

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (self.title_text, *self.blocks)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        body = "".join(map(_as_html, self.blocks))
        # These classes keep MathJax from typesetting a column named $x$.
        return f'<div class="tex2jax_ignore mathjax_ignore"><h4>{escape(self.title_text)}</h4>{body}</div>'


class Summarised:
    """A result that prints as its summary."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def count_of(count: int, noun: str) -> str:
    """As in "1 row" and "3 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def listing(items: Iterable[object], most: int = 8) -> str:
    """Items joined by commas, cut short after `most`."""
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")
