"""Mistakes are refused at the user's line, in the user's names, and with the phrases that Halide's users match on."""

import gc
import weakref

import numpy as np
import pytest

import forgeline as fl

SETUP = """
x, y, z, xo, xi, u = hl.vars("x y z xo xi u")
f, g, h = hl.funcs("f g h")
r, box, ro, ri = hl.RDom([(0, 4)], "r"), hl.RDom([(0, 4), (0, 3)], "box"), hl.RVar("ro"), hl.RVar("ri")
image, gain = hl.ImageParam(hl.UInt(8), 2, "image"), hl.Param(hl.Int(8), "gain")
g[x] = x
"""

# Statements, of which the last fails (or the one marked with `!` is blamed), and part of the message.
MISTAKES = [
    ("hl.u8(x) + 300", "300 will be implicitly coerced to type uint8"),
    ("hl.u8(x) & x", "both be signed or both be unsigned"),
    ("hl.f32(x) << 1", "must be an integer"),
    ("hl.select(x > 0, hl.u8(x), x)", "do not have a matching type"),
    ("hl.select(x, 1, 2)", "must be a boolean"),
    ("hl.select((x > 0, x > 1), (1, 2), x > 2, (3, 4), (5, 6))", "may not mix Expr and Tuple"),
    ("hl.clamp(hl.u8(x), 0, 256)", "Type mismatch in call to clamp"),
    ("hl.reinterpret(hl.UInt(8), x)", "has 32 bits"),
    ("hl.cast(hl.Int(7), x)", "int7 are not supported"),
    ("hl.widening_mul(hl.i64(x), hl.i64(x))", "not supported"),
    ("x + 2**70", "does not fit in any type"),
    ("x == 0 and y == 0", "cannot be converted to a bool"),
    ("hl.Expr() + 1", "undefined Expr"),
    ("hl.sqrt('x')", "must be an Expr or a number, not str"),
    ("g[x / 2.0]", "Implicit cast from float32 to int"),
    ("g[x, y]", "called with 2 arguments, but was defined with 1"),
    ("image[x]", "called with 1 arguments, but was defined with 2"),
    ("image.dim(2)", "dimension 2 of a 2-dimensional"),
    ("image.set(hl.Buffer(hl.Float(32), [2, 2]))", "Can't bind ImageParam image"),
    ("gain.set(300)", "cannot be losslessly converted to type int8"),
    ("f[x] = 1 + f[x]", "because it has not yet been defined"),
    ("f[0] = f[x] + 1", "unevaluated reference to 'f'"),
    ("f[x + 1] = 0", "is not a Var"),
    ("f[x, x] = 0", 'both have the name "x"'),
    ("f[x] = y", 'Undefined variable "y"'),
    ("f[x] = r", "Reduction domain referenced in pure function definition"),
    ("f[x] = g[hl._]", "placeholder symbol"),
    ("f[x] = (1, 2); f[x] + 1", "returns a Tuple"),
    ("f[x] = (1, 2); f[x][2]", "Tuple index out of range"),
    ("f[x] = 0; f[x] = 0.5", "has type float32, but pure definition has type int32"),
    ("f[x] = 0; f[x] = f[x + 1]", "same pure variables in the same places"),
    ("f[x] = 0; f[r] = box.x", "Multiple reduction domains"),
    ("f[x] = g[x]; g[0] = 1", "already been realized or used"),
    ("f[x] = 0; f[r] = 1; r.where(r > 1)", "cannot be given a new predicate"),
    ("hl.Func(hl.Int(16), 1, 'typed')[x] = x", "constrained to only hold values of type int16"),
    ("hl.Func(hl.Int(32), 2, 'typed')[x] = x", "constrained to have exactly 2 dimensions"),
    ("f.type()", "it is undefined"),
    ("hl.RDom([(0, x)])", "depends on Var or RVar x"),
    ("hl.RDom([(0, g[0])])", "depends on a call to g"),
    ("box + 1", "multidimensional RDom"),
    ("hl.sum(x)", "must reference a reduction domain"),
    ("hl.sum(r + box.x)", "multiple reduction domains"),
    ("g.split(y, xo, xi, 2)", "could not find split dimension: y"),
    ("g.split(x, xo, xo, 2)", "have the same name"),
    ("g.split(x, xo, xi, 0)", "must be positive"),
    ("g.split(x, xo, xi, 2).split(xo, xi, z, 2)", "xi is already used"),
    ("g.split(x, xo, xi, x)", "may not depend on any Vars"),
    ("g.tile(x, xo, xi, 2, 2)", "tile() takes"),
    ("g.vectorize(8)", "must be a Var or an RVar, not int"),
    ("g.reorder(x, x)", "references x twice"),
    ("g.bound(y, 0, 1)", "not one of the pure variables of g"),
    ("g.update(0)", "larger than last defined update"),
    ("g.specialize(x > 0)", "may not depend on any Vars"),
    ("g.specialize_fail('no'); g.specialize(gain > 0)", "after specialize_fail"),
    ("f.vectorize(x, 4)", "it is undefined"),
    ("g[x] += r; g.update().split(r, xo, xi, 2)", "Can't split RVar r$x into Var"),
    ("g[x] += r; g.update().parallel(r)", "race condition"),
    ("g[r] = g[r + 1]; g.update().vectorize(r)", "race condition"),
    ("g[r / 2] = r; g.update().split(r, ro, ri, 2).parallel(ro)", "race condition"),
    ("g[box.x + 3 * box.y] = box.x; g.update().parallel(box.y)", "race condition"),
    ("g[box.x] += box.y; g.update().parallel(box.x).fuse(box.x, box.y, ro)", "race condition"),
    ("g[x] = g[x] * 2 + box.x - box.y; g.update().reorder(box.y, box.x)", "may change the meaning"),
    ("g[x] = g[x] * 2 + box.x - box.y; g.update().fuse(box.y, box.x, ro)", "may change the meaning"),
    ("g[x] = r - g[x]; g.update().atomic()", "can't prove associativity"),
    ("g[x] = g[x] * g[x] + r; g.update().rfactor(r, u)", "can't prove associativity"),
    ("g[x] += r; g.update().rfactor(r, x)", "already used"),
    ("f[x] = 1; h[x] = f[x]; !g.in_(h); f[x] + 1; hl.Pipeline([h, g]).compile_jit()", '"h" does not call "g"'),
    ("f[x] = g[x]; !g.compute_at(hl.LoopLevel()); f.realize([1])", "undefined LoopLevel"),
    ("f[x] = g[x]; h[x] = 0; !g.compute_at(h, x); f.realize([1])", "h is not part of this pipeline"),
    ("!g.gpu_tile(x, xi, 8); g.realize([8], hl.get_host_target())", "no compatible target feature"),
    ("!g.gpu_tile(x, xi, 8); g.compile_jit(hl.Target('host-metal'))", "not supported"),
    ("!g.async_(); g.realize([1])", "async_() is not supported"),
    ("!g.hexagon(); g.realize([1])", "hexagon() is not supported"),
    ("g.compile_to_c('g.c', [])", "not supported"),
    ("f.realize([1])", "undefined Func"),
    ("g.realize([1, 1])", "requesting a realization with 2 dimensions"),
    ("g.realize(4)", "a list of sizes"),
    (
        "g.realize(hl.Buffer(hl.UInt(8), [2]))",
        "Output buffer g has type int32 but type of the buffer passed in is uint8",
    ),
    ("f[x] = image[x, 0]; f.realize([1])", "image is nullptr"),
    ("f[x] = x * gain; f.compile_to_callable([image])", "parameter gain"),
    ("g.bound(x, 0, 1); g.realize(hl.Buffer(hl.Int(32), [9]))", "do not cover required region"),
    ("f[x] = hl.require(x < 1, x, 'x is', x); f.realize([2])", "Requirement Failed: (false) x is 1"),
    ("p = hl.Pipeline(g); p.add_requirement(gain > 0, 'gain', gain); p.realize([1])", "Failed: (false) gain 0"),
    ("f[x] = x * gain; gain.set_range(1, 5); f.realize([1])", "gain"),
    (
        "f[x] = hl.Buffer(hl.Int(8), [2])[x]; f.compile_to_callable([gain])(1)",
        "exactly 2 positional arguments, but saw 1",
    ),
    ("hl.Int(-8)", "up to 255 bits"),
    ("hl.Range((1, 2, 3))", "exactly two values"),
    ("hl.Target('x86-64-linux-avx3')", "did you mean"),
    ("hl.deserialize_pipeline(b'[1]')", "damaged"),
]


@pytest.mark.parametrize(("statements", "phrase"), MISTAKES, ids=[statements for statements, _ in MISTAKES])
def test_a_mistake_is_refused_at_its_line(statements, phrase):
    names = {"hl": fl}
    exec(SETUP, names)
    lines = statements.split("; ")
    blamed = next((number for number, line in enumerate(lines, 1) if line.startswith("!")), len(lines))
    with pytest.raises(fl.HalideError) as caught:
        exec(compile("\n".join(line.lstrip("!") for line in lines), "user.py", "exec"), names)
    assert phrase in caught.value.message
    assert caught.value.site == ("user.py", blamed)
    assert "#" not in caught.value.message


def test_errors_also_have_the_classes_that_halide_raises():
    with pytest.raises(ValueError, match="cannot be converted to a bool"):
        bool(fl.Var("x") > 0)
    with pytest.raises(TypeError, match="incompatible constructor arguments"):
        fl.Target(fl.TargetOS.Linux, fl.TargetArch.X86, 64, ["sse41"])


def test_an_update_left_out_of_a_schedule_warns_unless_that_is_meant(recwarn):
    x, f = fl.Var("x"), fl.Func("f")
    f[x] = 0
    f[x] += 1
    f.vectorize(x, 4).compile_to_module([])
    assert "f.update(0).unscheduled()" in str(recwarn.pop(UserWarning).message)
    f.update().unscheduled()
    f.compile_to_module([])
    assert not recwarn


def test_a_bound_on_an_inlined_func_warns_and_is_ignored():
    x = fl.Var("x")
    inner = fl.lambda_func(x, x * 2).bound(x, 0, 1)
    with pytest.warns(UserWarning, match="meaningless to bound dimension x"):
        assert list(fl.lambda_func(x, inner[x]).realize([3])) == [0, 2, 4]


def test_deep_expressions_and_long_chains_are_defined_and_saved_without_recursion():
    x, deep = fl.Var("x"), fl.Func("deep")
    value = fl.f32(x)
    for step in range(2_000):
        value = fl.sin(value) + step
    assert len(repr(value)) < 1000
    deep[x] = fl.strict_float(value)
    for _ in range(2_000):
        deep = fl.lambda_func(x, deep.compute_root()[x + 1])
    saved = fl.serialize_pipeline(fl.Pipeline(deep))
    assert fl.serialize_pipeline(fl.deserialize_pipeline(saved)) == saved


@pytest.mark.parametrize(("funcs", "steps"), [(1, 20_000), (100, 100)])
def test_nesting_past_the_limit_is_refused_before_compiling(funcs, steps):
    x = fl.Var("x")
    func = fl.lambda_func(x, fl.f32(x))
    for _ in range(funcs):
        value = func[x]
        for step in range(steps):
            value = fl.sin(value + step)
        func = fl.lambda_func(x, value)
    with pytest.raises(fl.HalideError, match="the limit is 5000") as caught:
        func.realize([1])
    assert caught.value.site.file == __file__


def test_a_pipeline_that_is_dropped_frees_its_buffers():
    x, r, total = fl.Var("x"), fl.RDom([(0, 4)]), fl.Func("total")
    array = np.ones(4, np.float32)
    total[x] += fl.Buffer(array)[r]
    assert total.realize([1])[0] == 4
    watched = weakref.ref(array)
    del array, total
    gc.collect()
    assert watched() is None
