"""IR as text and as a web page."""

import random
from html.parser import HTMLParser

from forgeline.contract.signature import Signature
from forgeline.contract.target import Target
from forgeline.ir import expr as e
from forgeline.ir import stmt as s
from forgeline.ir import types as t
from forgeline.ir.expr import Op
from forgeline.ir.html import format_html
from forgeline.ir.interpreter import evaluate
from forgeline.ir.module import Module
from forgeline.ir.printer import format_block, format_loop_nest, format_module

X = e.var("x")
LOOP = s.For(
    "x",
    e.ZERO,
    e.var("width"),
    (s.If(e.lt(X, 3), (s.Store("out", (X,), e.load("a", t.FLOAT32, X - 1) * 0.1),), (s.Break(),)),),
    s.LoopKind.PARALLEL,
)


def test_statements_read_like_python():
    assert format_block((LOOP,)).splitlines() == [
        "for x in parallel(0, width):",
        "    if x < 3:",
        "        out[x] = a[x - 1] * 0.1f",
        "    else:",
        "        break",
    ]
    assert format_loop_nest((s.Stage("out", (LOOP,)),)) == "produce out:\n    parallel x:\n        out(...) = ...\n"


def test_python_reads_the_text_as_the_same_value():
    chance = random.Random(0)
    for _ in range(100):
        parts = [X, e.const(-3), e.const(5)]
        for _ in range(12):
            a, b = chance.choices(parts, k=2)
            operation = chance.choice([Op.ADD, Op.SUB, Op.AND, Op.OR, Op.XOR, Op.MIN])
            parts.append(chance.choice([e.binary(operation, a, b), a * 2, a * -1, a // 3, a % 7, ~a]))
        names = {"x": 11}
        exec(format_block((s.Let("result", parts[-1]),)), names)
        assert names["result"] == evaluate(parts[-1], {"x": 11})


def test_shared_parts_are_written_once():
    value = X
    for _ in range(3000):
        value = value * value + 1
    assert len(format_block((s.Evaluate(value),))) < 3000 * 40


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, _):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_the_page_folds_and_shows_any_text_as_text():
    hostile = "</div><script>alert(1)</script>&amp;"
    module = Module("subject", Target.parse("x86-64-linux"), Signature(()), (LOOP, s.Print((hostile,))))
    page = Page(format_html(module, {"Assembly": hostile, "PTX": ""}))
    assert page.tags.count("script") == 1
    assert page.tags.count("details") == 5
    assert page.text.count(hostile) == 2
    assert all(line.strip() in page.text for line in format_module(module).splitlines())
