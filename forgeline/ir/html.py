"""A module as one self-contained web page, in which every loop, stage and branch folds."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Mapping

from forgeline.ir.module import Module
from forgeline.ir.printer import Line, outline

_TOKENS = re.compile(
    r"""(?P<text>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")
      | (?P<note>\#.*)
      | (?P<key>\b(?:def|kernel|constant|for|in|while|if|else|stage|assert|launch|atomic|where|return)\b(?![.$]))
      | (?P<call>[A-Za-z_][\w.$]*(?=\())
      | (?P<name>\.?[A-Za-z_][\w.$]*)
      | (?P<number>\d[\w.]*)""",
    re.VERBOSE,
)

_STYLE = """
:root { color-scheme: light dark; }
body { margin: 0; font: 13px/1.5 ui-monospace, Menlo, Consolas, monospace; }
header { position: sticky; top: 0; padding: 8px 16px; background: Canvas; border-bottom: 1px solid #8884; }
h1 { display: inline; margin-right: 16px; font-size: 15px; }
main { padding: 8px 16px 8px 32px; }
.line, summary { min-height: 1.5em; padding-left: 4ch; text-indent: -4ch; white-space: pre-wrap; }
summary { cursor: pointer; list-style: none; }
summary::before { content: "▾"; display: inline-block; width: 2ch; margin-left: -2ch; text-indent: 0; color: #888; }
details:not([open]) > summary::before { content: "▸"; }
details > div, pre { margin: 0; padding-left: 3ch; border-left: 1px solid #8884; }
.key { color: light-dark(#a0208c, #e090d8); font-weight: 600; }
.call { color: light-dark(#1554b0, #84b4f8); }
.number { color: light-dark(#a04800, #f0b070); }
.text { color: light-dark(#207030, #90d098); }
.note { color: #888; }
.same { background: #fc06; }
"""

_SCRIPT = """
const all = selector => document.querySelectorAll(selector);
const unfold = open => all("#listing details details").forEach(part => { part.open = open; });
document.getElementById("fold").onclick = () => unfold(false);
document.getElementById("unfold").onclick = () => unfold(true);
document.getElementById("listing").onclick = event => {
  if (!event.target.classList.contains("name")) return;
  event.preventDefault();
  all(".name").forEach(name => name.classList.toggle("same", name.textContent === event.target.textContent));
};
"""


def format_html(module: Module, appendices: Mapping[str, str] | None = None) -> str:
    """`appendices` are further listings by title, such as assembly. They start folded, and empty ones are left out."""
    title = html.escape(module.name)
    extras = "".join(
        f"<details><summary>{html.escape(heading)}</summary><pre>{html.escape(text)}</pre></details>\n"
        for heading, text in (appendices or {}).items()
        if text
    )
    return (
        f'<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">\n<title>{title}</title>\n<style>{_STYLE}</style>\n'
        f'<header><h1>{title}</h1><button id="fold">Fold all</button> <button id="unfold">Unfold all</button>\n'
        f'<span class="note">Click a name to mark its uses.</span></header>\n'
        f'<main>\n<div id="listing">\n{_lines(outline(module))}</div>\n{extras}</main>\n'
        f"<script>{_SCRIPT}</script>\n</html>\n"
    )


def _lines(lines: Iterable[Line]) -> str:
    return "".join(
        f"<details open><summary>{_coloured(line.text)}</summary><div>\n{_lines(line.children)}</div></details>\n"
        if line.children
        else f'<div class="line">{_coloured(line.text)}</div>\n'
        for line in lines
    )


def _coloured(text: str) -> str:
    pieces, position = [], 0
    for token in _TOKENS.finditer(text):
        pieces.append(html.escape(text[position : token.start()]))
        pieces.append(f'<span class="{token.lastgroup}">{html.escape(token[0])}</span>')
        position = token.end()
    return "".join(pieces) + html.escape(text[position:])
