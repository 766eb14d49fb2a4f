"""Bad kernels are refused at build time, at the user's line, and bad calls before anything is touched."""

import linecache
import re

import numpy as np
import pytest

import forgeline as fl
from forgeline.lang import tile as tl
from tests.support.tiles import TARGETS, define, given, numbers, result, runner, unset

HEADING = """\
@tl.kernel
def kernel(x: given("m n"), y: given("k"), ids: given("m", "int32"), out: result("m n"), scale: float, *, p: int = 3):
    m, n = x.shape
"""


def kernel_of(body, monkeypatch):
    """Lines are separated by `;`, and each `>` indents one. Also gives the number of the line that has a `!`."""
    lines = [re.sub(r"^>*", lambda arrows: "    " * (len(arrows[0]) + 1), each.strip()) for each in body.split(";")]
    source = "def make():\n" + re.sub(r"(?m)^", "    ", HEADING + "\n".join(lines)) + "\n    return kernel\n"
    line = source[: source.index("!")].count("\n") + 1
    source = source.replace("!", "", 1)
    monkeypatch.setitem(linecache.cache, "bad.py", (len(source), None, source.splitlines(keepends=True), "bad.py"))
    namespace = {"tl": tl, "given": given, "result": result, "__name__": "bad"}
    exec(compile(source, "bad.py", "exec"), namespace)
    return namespace["make"](), line


def refused(run, error, message, line):
    with pytest.raises(error, match=re.escape(message)) as caught:
        run()
    assert caught.value.site == ("bad.py", line)


LOOP = "for t in tl.tile(m):;>"
TUNABLE = "tl.register_tunable"
EVERYWHERE = [
    (LOOP + "!out[t, :] = t + 1", tl.IncorrectTileUsage, "a Tile can only be an index"),
    (LOOP + "!out[t, :] = x[t, :] * t", tl.IncorrectTileUsage, "use t.index"),
    (LOOP + "!out[t, :] = tl.exp(t)", tl.IncorrectTileUsage, "a Tile can only be"),
    (LOOP + "!out[t, :] = t.to(x.dtype)", tl.IncorrectTileUsage, "a Tile can only be"),
    (LOOP + "!if t:;>>pass", tl.IncorrectTileUsage, "a Tile can only be"),
    (LOOP + "!for u in tl.tile(t):;>>pass", tl.IncorrectTileUsage, "a Tile can only be"),
    (LOOP + "!for u in range(t):;>>pass", tl.IncorrectTileUsage, "a Tile can only be"),
    ("!for t in tl.tile([m, n], block_size=[4]):;>pass", tl.IncorrectTileUsage, "block_size must be a list of 2"),
    ("!for t in tl.tile(scale):;>pass", tl.IncorrectTileUsage, "the end of tl.tile must be a 32-bit integer"),
    ("!tl.register_block_size(3, 64)", tl.IncorrectTileUsage, "must be a constant power of two, not 3"),
    ("!tl.register_block_size(m, n)", tl.IncorrectTileUsage, "must be a constant power of two"),
    ("!tl.register_block_size(64, 8)", tl.IncorrectTileUsage, "must be at least 64, not 8"),
    ("!for t in tl.tile(m, block_size=0):;>pass", tl.IncorrectTileUsage, "must be at least 1, not 0"),
    ("!tl.register_block_size(2.5)", tl.IncorrectTileUsage, "the max of register_block_size must be"),
    ("!tl.register_block_size(x)", tl.IncorrectTileUsage, "must be a 32-bit integer, not the tensor x"),
    ("!for t in reversed(tl.tile(m)):;>pass", tl.IncorrectTileUsage, "only a range can be reversed"),
    ("!tl.register_block_size('n')", tl.IncorrectTileUsage, "the max of register_block_size must be"),
    ("!tl.register_reduction_dim(x)", tl.TypeInferenceError, "x"),
    ("!tl.register_reduction_dim('n')", tl.TypeInferenceError, "must be a 32-bit integer"),
    ("!tl.register_reduction_dim([n])", tl.TypeInferenceError, "must be a 32-bit integer"),
    (f"!{TUNABLE}('num_warps', tl.BooleanFragment())", tl.TunableNameConflict, "built-in key"),
    (f"!{TUNABLE}('block_size', tl.BooleanFragment())", tl.TunableNameConflict, "built-in key"),
    (f"!{TUNABLE}('p', tl.BooleanFragment())", tl.TunableNameConflict, "already has a param 'p'"),
    (
        f"{TUNABLE}('a', tl.BooleanFragment());!{TUNABLE}('a', tl.IntegerFragment(0, 3))",
        tl.TunableNameConflict,
        "already",
    ),
    (f"!{TUNABLE}('a', tl.EnumFragment(['x', 'y']))", tl.TunableTypeNotSupported, "an int, a float or a bool"),
    (f"!{TUNABLE}('a', 4)", tl.RegisterTunableArgTypes, "a name and a fragment"),
    (LOOP + "!out[t, :] = x[t, :] + y[:]", tl.ShapeMismatch, "do not broadcast"),
    (LOOP + "!out[t, :] = x[t, :] - x[t, :].sum(1)", tl.ShapeMismatch, "do not broadcast"),
    (LOOP + "!out[t, 0] = x[t, :]", tl.ShapeMismatch, "the index gives only 1 axes"),
    (LOOP + "!out[t, :] = x[t, :] @ x[t, :]", tl.ShapeMismatch, "cannot multiply the shapes"),
    (LOOP + "!out[t, :] = x[t, :, 0]", tl.ShapeMismatch, "x has 2 axes, but is given 3 indices"),
    (LOOP + "!x[t, :].sum(2)", tl.ShapeMismatch, "dim must be a constant from -2 to 1"),
    (LOOP + "!tl.zeros([6]).reshape(4, -1)", tl.ShapeMismatch, "cannot reshape [6] to [4, -1]"),
    (LOOP + "!x[t, :] = 0", tl.TypeInferenceError, "x is an input"),
    (LOOP + "!out[t, :] = x", tl.TypeInferenceError, "x is a whole tensor"),
    (LOOP + "!out[t, 0] = y[x[t, 0]]", tl.TypeInferenceError, "an index must be an integer, not float32"),
    (LOOP + "!out[t, :] = x[t, :] & 1", tl.TypeInferenceError, "needs integers or bools"),
    (LOOP + "!if x[t, :] > 0:;>>pass", tl.TypeInferenceError, "neither true nor false; use tl.where"),
    (LOOP + "v = x[t, :];>!v[0] = 1", tl.TypeInferenceError, "cannot be changed in place"),
    (LOOP + "!x[t, :].summ()", fl.HalideError, "has no operation 'summ'; did you mean 'sum'?"),
    (LOOP + "!x[t, :].add_(1)", fl.HalideError, "assign the result of add"),
    (LOOP + "!x[t, :].to('short')", fl.HalideError, "must be a type such as"),
    (LOOP + "!tl.zeros([4])[4]", fl.HalideError, "out of range for axis 0 of a tile, which has size 4"),
    ("!scale = y[0] * 2", tl.TypeInferenceError, "can be read only inside a tl.tile or tl.grid loop"),
]

WHEN_BUILDING = [
    ("for t in tl.tile(m, block_size=n):;>!out[t, :] = 0", tl.IncorrectTileUsage, "can only bound inner loops"),
    ("!tiles = list(tl.tile(m))", tl.IncorrectTileUsage, "must be looped over directly"),
    (LOOP + "!out[t, :] = x[t, :] + y[:]", tl.ShapeMismatch, "the shapes [t, n] and [1, k] do not broadcast; if two"),
    ("for a, b in tl.tile([m, m]):;>!ids[a] + ids[b]", tl.ShapeMismatch, "the shapes [a] and [b] do not broadcast"),
    ("total = 0.0;" + LOOP + "!total += x[t, :].sum()", fl.HalideError, "whose turns run in parallel"),
    (
        LOOP + "v = x[t, :];for u in tl.tile(m):;>!out[u, :] = v",
        fl.HalideError,
        "'v' is set only inside a loop that has",
    ),
    (LOOP + "v = x[t, :];>for u in tl.tile(n):;>>v = x[t, u];>!out[t, :] = v", fl.HalideError, "must keep its shape"),
    (LOOP + "parts = [];>for u in tl.tile(n):;>>!parts.append(x[t, u])", fl.HalideError, "keep their length"),
    (LOOP + "if scale > 0:;>>v = 1;>!out[t, :] = v", fl.HalideError, "'v' may be unset here"),
    (LOOP + "for u in tl.tile(n):;>>!break", fl.HalideError, "`break` cannot leave a loop"),
    (LOOP + "!while scale > 0:;>>pass", fl.HalideError, "`while` needs a condition that is known"),
    ("!while True:;>pass", fl.HalideError, "it may have 4096 turns"),
    (LOOP + "!tl.zeros([ids[t].amax()])", tl.TypeInferenceError, "a size must be known before the loops start"),
    (LOOP + "![1, 2][m]", tl.TypeInferenceError, "known only at run time"),
    ("!assert p == 4, f'p is {p}'", fl.HalideError, "assertion failed: p is 3"),
    (LOOP + "!out[t, :] = scal", fl.HalideError, "name 'scal' is not defined; did you mean 'scale'?"),
    (LOOP + "!tl.sigmod(1)", fl.HalideError, "did you mean 'sigmoid'?"),
    ("!with open(p):;>pass", fl.HalideError, "is not supported in a tile kernel"),
    (f"!{TUNABLE}('a', tl.PowerOfTwoFragment(2, m))", tl.RegisterTunableArgTypes, "high"),
    ("def again():;>!again();again()", fl.HalideError, "nested only 24 deep"),
]


@pytest.mark.parametrize(("body", "error", "message"), EVERYWHERE + WHEN_BUILDING)
def test_a_build_refuses(body, error, message, monkeypatch):
    kernel, line = kernel_of(body, monkeypatch)
    refused(lambda: define(kernel), error, message, line)


@pytest.mark.parametrize(("body", "error", "message"), EVERYWHERE)
def test_ref_refuses_the_same(body, error, message, monkeypatch):
    kernel, line = kernel_of(body, monkeypatch)
    arrays = numbers(4, 7), numbers(3), np.zeros(4, np.int32), unset(4, 7)
    refused(lambda: kernel.ref(*arrays, 1.0), error, message, line)


@pytest.mark.parametrize(
    "use",
    [
        lambda: tl.tile(4),
        lambda: tl.grid(4),
        lambda: tl.zeros([4]),
        lambda: tl.register_block_size(4),
        lambda: tl.register_reduction_dim(4),
        lambda: tl.register_tunable("a", tl.BooleanFragment()),
        lambda: tl.load(np.zeros(4), [0]),
    ],
)
def test_the_language_cannot_be_used_outside_a_kernel(use):
    with pytest.raises(tl.NotInsideKernel) as caught:
        use()
    assert caught.value.site.file == __file__


@pytest.mark.parametrize("target", TARGETS)
def test_an_index_that_overflows_reaches_no_memory(target):
    @tl.kernel
    def kernel(starts: given("1", "int32"), out: result("n"), shift: int):
        for t in tl.tile(4):
            out[t.index + shift] = 1
        for t in tl.tile(4):
            out[t.index + starts[0]] = 2

    function = runner(kernel, target, block_sizes=[4, 4])
    for start, shift in [(0, 2**31 - 2), (2**31 - 2, 0), (0, -(2**31)), (-(2**31), 0)]:
        with pytest.raises(fl.HalideError, match=r"out of range|found a fault"):
            function(np.array([start], np.int32), unset(8), shift)


def test_a_tile_cannot_outlive_its_kernel():
    kept = []

    @tl.kernel
    def kernel(x: given("n")):
        for t in tl.tile(x.shape[0]):
            kept.append(t)

    kernel.ref(numbers(3))
    assert repr(kept[0]) == "Tile(0:3)"
    with pytest.raises(tl.NotInsideKernel):
        _ = kept[0].index


@pytest.mark.parametrize("way", ["ref", *TARGETS])
def test_sizes_and_ranges_are_checked_before_anything_is_written(way):
    @tl.kernel
    def kernel(x: given("n width"), out: result("n 2"), count: int, *, width: int = 3):
        for t in tl.tile(count):
            out[t, :] = x[t.index + 1, 1:]

    function, out = runner(kernel, way), unset(4, 2)
    for x, given_out, count, message in [
        (numbers(5, 3), out, 1, "axis 0 of out has size 4, but must have size 5, which is n in x"),
        (numbers(4, 4), out, 1, "axis 1 of x has size 4, but must have size 3, which is the param width"),
        (numbers(4, 3), out[:, :1], 1, "axis 1 of out has size 1, but must have size 2"),
        (numbers(4, 3), out, 4, "an index is out of range for axis 0 of x, which has size 4"),
        (numbers(4, 3), out, 2**31 - 1 if way != "ref" else 9, "an index is out of range"),
    ]:
        with pytest.raises(fl.HalideError, match=message):
            function(x, given_out, count)
        assert np.isnan(out).all()
    function(numbers(4, 3), out, 3)
    np.testing.assert_array_equal(out[:3], numbers(4, 3)[1:, 1:])
