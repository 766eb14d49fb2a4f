"""Python source as functions whose source can be found, and seeded random programs."""

import itertools
import linecache
import random
import textwrap
from types import SimpleNamespace

from forgeline.lang import registry

PREAMBLE = """\
import math; import numpy as np; import forgeline as fl; from forgeline import In, InOut, Out, Tensor; \
from typing import Annotated, Iterator; Ints = Annotated[Tensor, In(int, "n")]; Long = Annotated[int, fl.Int(64)]
"""
_numbers = itertools.count()


def load(source):
    """The preamble is line 1."""
    text, file = PREAMBLE + textwrap.dedent(source).lstrip("\n"), f"<script {next(_numbers)}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    names = {"__name__": "__main__"}
    with registry.fresh_job():
        exec(compile(text, file, "exec"), names)
    return SimpleNamespace(**names)


class RandomProgram:
    """Its values stay small, so that Python's unbounded integers give the same answers.

    `main` calls a helper and loops over a stream, each as random as itself. Divisors may be zero, and indices bad.
    """

    VARIABLES = ("a", "b", "c", "d")

    def __init__(self, seed, kind):
        """`kind` is "function", "stream", or "scalars" for a function with no array argument and no failure."""
        self.random = random.Random(seed)
        self.is_safe = kind == "scalars"
        self.names = itertools.count()
        self.callees = False
        parts = [self.function("helper", "", False), self.function("items", "@fl.stream\n", True)]
        self.callees = True
        parts.append(self.function("main", "@fl.stream\n" if kind == "stream" else "@fl.function\n", kind == "stream"))
        self.source = "\n".join(parts)

    def function(self, name, decorator, is_stream):
        self.is_stream = is_stream
        arguments = "a: int, b: int" + ("" if self.is_safe else ", data: Ints")
        lines = ["c, d = 3, -7", "local = [1, -2, 5, 9]", *["data = (4, -8, 15)"] * self.is_safe]
        lines += self.block(3, list(self.VARIABLES), False, 4)
        lines.append(f"{'yield' if is_stream else 'return'} a + 3 * b - c + 5 * d + local[1] - local[2]")
        heading = f"{decorator}def {name}({arguments}) -> {'Iterator[int]' if is_stream else 'int'}:\n"
        return heading + "".join(f"    {line}\n" for line in lines)

    def value(self, depth, names):
        pick = self.random.choice
        if depth == 0:
            return pick([*names, str(self.random.randint(-9, 9))])
        x, y = self.value(depth - 1, names), self.value(self.random.randrange(depth), names)
        is_risky = not self.is_safe and self.random.random() < 0.05
        return pick(
            [
                f"({x} {pick('+-&|^')} {y})",
                f"({x} {pick('+-')} {y})",
                f"({x} % 97 * ({y} % 89 - 44))",
                f"({x} {pick(['//', '%'])} ({y} - a + b{'' if is_risky else ' | 1'}))",
                f"({x} {pick(['//', '%'])} {pick([2, 3, -5, 8])})",
                f"({x} % 64 {pick(['<<', '>>'])} ({y} & 3))",
                f"{pick(['min', 'max'])}({x}, {y})",
                f"{pick(['abs', '-', '~'])}({x})",
                f"({x} if {self.condition(names)} else {y})",
                f"({x} {pick(['and', 'or'])} {y})",
                f"int(data[(a + {x}) % {9 if is_risky else 3} - 1])",
                f"local[{x} % 8 - 4]",
            ]
        )

    def condition(self, names):
        pick = self.random.choice
        first, second = (f"{pick(names)} % 7 {pick(['<', '<=', '==', '!=', '>'])} {pick(names)} % 5" for _ in range(2))
        return pick([first, first, f"{first} and {second}", f"not {first} or {second}", f"-3 < {pick(names)} <= 40"])

    def call(self, name, names):
        return f"{name}({self.value(1, names)} % 50, {self.value(0, names)}{'' if self.is_safe else ', data'})"

    def block(self, depth, names, in_loop, length=2):
        return [line for _ in range(self.random.randint(1, length)) for line in self.statement(depth, names, in_loop)]

    def nested(self, heading, depth, names, in_loop, first=()):
        return [heading, *(f"    {line}" for line in (*first, *self.block(depth - 1, names, in_loop)))]

    def statement(self, depth, names, in_loop):
        pick = self.random.choice
        kinds = ["assign", "swap", "store", "jump", *["yield"] * 2 * self.is_stream, *["call"] * self.callees]
        kinds += ["if", "if", "for", "for", "while", *["consume"] * self.callees] * (depth > 0)
        target, fresh = pick(self.VARIABLES), f"i{next(self.names)}"
        match pick(kinds):
            case "assign":
                return [f"{target} = {self.value(2, names)} % 2003 - 1001"]
            case "swap":
                return [f"a, {pick('bcd')} = {self.value(1, names)} % 301, a"]
            case "store":
                return [f"local[{pick(names)} & 3] = {self.value(1, names)} % 100"]
            case "jump":
                jumps = ["return" if self.is_stream else f"return {target}", *["break", "continue"] * 2 * in_loop]
                return [f"if {self.condition(names)}:", f"    {pick(jumps)}"]
            case "yield":
                is_delegated = self.callees and self.random.random() < 0.3
                return [f"yield from {self.call('items', names)}" if is_delegated else f"yield {self.value(1, names)}"]
            case "call":
                return [f"{target} = {self.call('helper', names)} % 1000"]
            case "if":
                lines = self.nested(f"if {self.condition(names)}:", depth, names, in_loop)
            case "for":
                ends = pick([f"{target} % 5", f"{target} % 3, 4", f"5, {target} % 4 - 2, -2", "1, 6, a % 2 + 1"])
                lines = self.nested(f"for {fresh} in range({ends}):", depth, [*names, fresh], True)
            case "while":
                heading = f"while {fresh} < 4 and ({self.condition(names)} or {fresh} == 0):"
                lines = [f"{fresh} = 0", *self.nested(heading, depth, [*names, fresh], True, [f"{fresh} += 1"])]
            case _:
                lines = self.nested(f"for {fresh} in {self.call('items', names)}:", 1, [*names, fresh], True)
        return lines + (self.nested("else:", depth, names, in_loop) if self.random.random() < 0.3 else [])
