"""What is outside the subset is refused, with the user's line."""

import pytest

import forgeline as fl
from tests.support.scripts import load

# The line that ends in "#" is the one to blame.
BODIES = {
    "x = 1\nx = 2.5 #\nreturn 0": "the type of 'x' changes from int32 to float32",
    "x = 0\nx += np.int64(n) #\nreturn x": "changes from int32 to int64",
    "if n:\n    x = 1\nreturn x #": "'x' may be unset",
    "for i in range(n):\n    x = i\nreturn x #": "'x' may be unset",
    "while n:\n    n -= x #\n    x = 1\nreturn 0": "'x' may be unset",
    "if n: #\n    return 1": "may end without returning a value",
    "return n / 2 #": "declared as int32, but is given float32",
    "return dta[0] #": "did you mean 'data'",
    "data[0] = 1 #\nreturn 0": "data is read-only",
    "return data[0, 1] #": "has 1 axes, but is given 2",
    "return data[0.5] #": "an index must be an integer",
    "return data.sum() #": "no attribute 'sum'",
    "return data + 1 #": "a number is needed here, not an array",
    "return sorted(data)[0] #": "sorted cannot be called",
    "return range()[0] #": "range takes one to three",
    "return math.sqrt(n, n) #": "too many positional",
    "return math.isqrt(n / 2) #": "in math.isqrt: .* needs integers",
    "x = {1: 2} #\nreturn 0": "not supported",
    "return [i for i in data][0] #": "not supported",
    "try: #\n    pass\nfinally:\n    pass\nreturn 0": "`try:` is not supported",
    "raise ValueError() #": "not supported",
    "x = [] #\nreturn 0": "cannot grow",
    "x = np.zeros(data[0]) #\nreturn 0": "size must come from constants",
    "x = data #\nx = data[1:]\nreturn 0": "only one place",
    "a, b = 1, 2, 3 #\nreturn 0": "cannot unpack",
    "return 1 << 70 #": "does not fit in 64 bits",
    "x = enumerate(data) #\nfor a in x:\n    pass\nfor a in x:\n    pass\nreturn 0": "is an iterator",
}
SOURCES = {
    "@fl.function #\ndef main(n: int):\n    return n, (n, n)": "tuples within a tuple",
    "@fl.function\ndef main(n): #\n    return n": "argument 'n' must be annotated",
    "@fl.function\ndef main(p: tuple[int, int], p_1: int): #\n    pass": "is passed as 'p_1'; rename one",
    "@fl.function\ndef main(*n: int): #\n    pass": "no \\*args",
    "@fl.function\ndef main(*, n=[1]): #\n    pass": "cannot be a param",
    "@fl.function #\ndef main(n: int):\n    yield n": "needs @fl.stream",
    "@fl.stream #\ndef main(n: int):\n    yield n": "Iterator",
    "@fl.stream\ndef main(n: int) -> Iterator[int]:\n    yield n\n    yield from main(n) #": "cannot be recursive",
    "@fl.stream\ndef main(n: int) -> Iterator[int]:\n    x = yield n #": "not supported",
    "@fl.stream\ndef main(n: int) -> Iterator[int]:\n    yield n, n #": "declared as int32",
    "def down(n):\n    return down(n - 1) #\n@fl.function\ndef main(n: int):\n    down(n)": "mark it with @fl.function",
}
for body, message in BODIES.items():
    SOURCES["@fl.function\ndef main(data: Ints, n: int) -> int:\n    " + body.replace("\n", "\n    ")] = message


@pytest.mark.parametrize(("source", "message"), SOURCES.items(), ids=SOURCES.values())
def test_the_error_gives_the_cause_and_the_line(source, message):
    with pytest.raises(fl.ForgelineError, match=message) as refusal:
        load(source).main.compile_to_callable()
    [line] = [number for number, text in enumerate(source.splitlines(), 2) if text.endswith("#")]
    assert (refusal.value.site.file.startswith("<script"), refusal.value.site.line) == (True, line)


def test_a_function_without_source_is_refused():
    names = {"__name__": "elsewhere"}
    exec("def outer():\n    def one() -> int:\n        return 1\n    return one", names)
    with pytest.raises(fl.ForgelineError, match="cannot find the source of one"):
        fl.function(names["outer"]()).compile_to_callable()


def test_calls_that_multiply_are_refused_quickly():
    helpers = [f"def f{level}(x):\n    return f{level + 1}(x * x) + f{level + 1}(x + 1)\n" for level in range(20)]
    source = "".join(helpers) + "def f20(x):\n    return x\n@fl.function\ndef main(data: Ints):\n    return f0(data[0])"
    with pytest.raises(fl.ForgelineError, match="inline=False"):
        load(source).main.compile_to_callable()
