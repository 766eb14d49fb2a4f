"""Random tile kernels, each written twice: in the language, and as a formula on whole NumPy arrays.

    python -m tests.tile.random_kernels FIRST LAST [TARGET]

An axis is a letter. It is a Tile, or else `:`. Several axes may have one size, so that places cannot be told by length.
"""

import linecache
import random
import sys

import numpy as np

import forgeline as fl
from forgeline.lang import tile as tl
from tests.support.tiles import given, random_config, result, runner, strided, unset

_AXES = "abcdefgh"
_UNARY = {"tl.tanh({})": np.tanh, "tl.exp(-abs({}))": lambda v: np.exp(-abs(v)), "({} - 3)": lambda v: v - 3}
_BINARY = {
    "({} + {})": np.add,
    "({} * {})": np.multiply,
    "tl.maximum({}, {})": np.maximum,
    "({} / (1 + {} ** 2))": lambda a, b: a / (1 + b**2),
}
# The method, how a loop joins its pieces, what it starts from, and NumPy's function.
_REDUCTIONS = [
    ("sum", "{} + {}", "0.0", lambda v, axis: v.sum(axis, keepdims=True)),
    ("amax", "tl.maximum({}, {})", "-9.0", lambda v, axis: v.max(axis, keepdims=True, initial=-9)),
]


class Writer:
    """Each `term` gives the code of a tile that has exactly some axes, and a function from the inputs to an array."""

    def __init__(self, seed):
        self.rng, self.lines, self.depth = random.Random(seed), [], 2
        self.sizes = {axis: self.rng.choice(["m", "m", "n", "n", "5", "16"]) for axis in _AXES}
        self.tensors, self.tiled, self.open, self.names = {}, set(), [], 0

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def named(self, code):
        self.names += 1
        self.line(f"v{self.names} = {code}")
        return f"v{self.names}"

    def key(self, axis):
        return axis if axis in self.tiled else ":"

    def index(self, axis):
        return f"{axis}.index" if axis in self.tiled else f"tl.arange({self.sizes[axis]})"

    def extent(self, axis):
        return axis if axis in self.tiled else self.sizes[axis]

    def tensor(self, axes, kind="x"):
        name = kind + "_".join(self.sizes[axis] for axis in axes)
        self.tensors[name] = [self.sizes[axis] for axis in axes]
        return name

    def spread(self, array, axes):
        """With a place for every axis."""
        whole = array.reshape(array.shape + (1,) * (len(_AXES) - len(axes)))
        return np.moveaxis(whole, range(len(axes)), [_AXES.index(axis) for axis in axes])

    def full(self, value, axes, inputs):
        return value + self.spread(np.zeros([inputs[self.sizes[axis]] for axis in axes]), axes)

    def load(self, axes, _):
        if not axes:
            return "scale", lambda inputs: inputs["scale"]
        name, keys, way = self.tensor(axes), [self.key(axis) for axis in axes], self.rng.randrange(5)
        if way == 0:
            order = self.tensor(axes[:1], "order")
            code = f"{name}[{', '.join([f'{order}[{keys[0]}]', *keys[1:]])}]"
            return code, lambda inputs: self.spread(inputs[name][inputs[order]], axes)
        if way == 1:
            index = f"{self.index(axes[0])} - 1"
            listed = ", ".join([index, *(key.replace(":", "slice(None)") for key in keys[1:])])
            code = f"tl.load({name}, [{listed}], ({index} >= 0)[:{', None' * (len(axes) - 1)}])"
            return code, lambda x: self.spread(np.concatenate([x[name][:1] * 0, x[name][:-1]]), axes)
        return f"{name}[{', '.join(keys)}]", lambda inputs: self.spread(inputs[name], axes)

    def counting(self, axes, budget):
        if len(axes) != 1:
            return self.load(axes, budget)
        return f"({self.index(axes[0])} * 0.1)", lambda x: self.spread(np.arange(x[self.sizes[axes[0]]]) * 0.1, axes)

    def unary(self, axes, budget):
        (form, function), (code, value) = self.rng.choice(list(_UNARY.items())), self.term(axes, budget - 1)
        return form.format(code), lambda inputs: function(value(inputs))

    def binary(self, axes, budget):
        fewer = [axis for axis in axes if self.rng.random() < 0.7]
        (a, left), (b, right) = self.term(axes, budget // 2), self.term(fewer, budget // 2)
        b += f"[{', '.join(':' if axis in fewer else 'None' for axis in axes)}]" if fewer else ""
        form, function = self.rng.choice(list(_BINARY.items()))
        if self.rng.random() < 0.5:
            a, b, left, right = b, a, right, left
        return self.named(form.format(a, b)), lambda inputs: function(left(inputs), right(inputs))

    def permuted(self, axes, budget):
        own = self.rng.sample(axes, len(axes))
        code, value = self.term(own, budget - 1)
        return f"{code}.permute({[own.index(axis) for axis in axes]})" if axes else code, value

    def scanned(self, axes, budget):
        whole, (code, value) = [axis for axis in axes if axis not in self.tiled], self.term(axes, budget - 1)
        if not whole:
            return code, value
        axis, (method, function) = self.rng.choice(whole), self.rng.choice([("cumsum", np.cumsum), ("flip", np.flip)])
        return f"{code}.{method}({axes.index(axis)})", lambda x: function(
            self.full(value(x), axes, x), _AXES.index(axis)
        )

    def branch(self, axes, budget):
        code, before = self.term(axes, budget // 2)
        name, limit = self.named(code), self.rng.choice([0, 1])
        self.line(f"if scale > {limit}:")
        self.depth += 1
        code, after = self.term(axes, budget // 2)
        self.line(f"{name} = {name} - {code}")
        self.depth -= 1
        return name, lambda inputs: before(inputs) - (after(inputs) if inputs["scale"] > limit else 0)

    def reduced(self, axes, budget):
        if len(axes) > 2 or len(self.open) == 4:
            return self.unary(axes, budget)
        axis = self.rng.choice([each for each in _AXES if each not in self.open])
        is_product = len(axes) == 2 and self.rng.random() < 0.5
        method, join, start, function = _REDUCTIONS[0] if is_product else self.rng.choice(_REDUCTIONS)
        style = self.rng.choice(["whole", "loop", "loop" if is_product else "lanes"])
        place = self.rng.randint(0, len(axes))
        inner, shape = [*axes[:place], axis, *axes[place:]], [self.extent(each) for each in axes]
        self.open.append(axis)
        if style != "whole":
            block = self.named(f"tl.register_block_size({self.sizes[axis]})") if style == "lanes" else "None"
            shape[place:place] = [block] * (style == "lanes")
            total = self.named(f"tl.full([{', '.join(shape)}], {start})")
            self.line(f"for {axis} in tl.tile({self.sizes[axis]}, block_size={block}):")
            self.depth += 1
            self.tiled.add(axis)
        if is_product:
            (a, left), (b, right) = self.term([axes[0], axis], budget // 2), self.term([axis, axes[1]], budget // 2)
            code, value = f"({a} @ {b})", lambda inputs: left(inputs) * right(inputs)
        else:
            code, value = self.term(inner, budget - 1)
            code += "" if style == "lanes" else f".{method}({place})"
        if style != "whole":
            self.line(f"{total} = {join.format(total, code)}")
            self.depth -= 1
            code = f"{total}.{method}({place})" if style == "lanes" else total
        self.tiled.discard(self.open.pop())
        code = self.named(f"tl.tanh({code} * 0.2)" if method == "sum" else f"tl.maximum({code}, {start})")

        def formula(inputs):
            total = function(self.full(value(inputs), inner, inputs), _AXES.index(axis))
            return np.tanh(total * 0.2) if method == "sum" else total

        return code, formula

    def term(self, axes, budget):
        inner = [self.unary, self.binary, self.binary, self.permuted, self.scanned, self.branch, *[self.reduced] * 3]
        return self.rng.choice(inner if budget > 0 else [self.load] * 4 + [self.counting])(axes, budget)


def written(seed):
    """The kernel's source, the sizes of each input, the output's axes, and the formula."""
    writer = Writer(seed)
    writer.open = axes = list(_AXES[: writer.rng.choice([1, 2, 2, 2, 3])])
    writer.tiled = {writer.rng.choice(axes), *(axis for axis in axes if writer.rng.random() < 0.5)}
    tiled = sorted(writer.tiled)
    code, formula = writer.term(list(axes), writer.rng.randint(2, 6))
    inputs = {"rows": ["m"], "columns": ["n"], **writer.tensors}
    declared = [
        f"{name}: given({' '.join(sizes)!r}{', INT' * name.startswith('order')})" for name, sizes in inputs.items()
    ]
    shape = [writer.sizes[axis] for axis in axes]
    lines = [
        "INT = 'int32'",
        "@tl.kernel",
        f"def kernel({', '.join(declared)}, out: result({' '.join(shape)!r}), scale: float):",
        "    m, n = len(rows), len(columns)",
        f"    for {', '.join(tiled)}, in tl.tile([{', '.join(writer.sizes[axis] for axis in tiled)}]):",
        *writer.lines,
        f"        out[{', '.join(map(writer.key, axes))}] = {code}",
    ]
    return "\n".join(lines) + "\n", inputs, shape, lambda given: writer.full(formula(given), axes, given)


def kernel_of(source, seed):
    file, namespace = f"random_{seed}.py", {"tl": tl, "given": given, "result": result, "__name__": "<random>"}
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), namespace)
    return namespace["kernel"]


def check(seed, target):
    source, inputs, shape, formula = written(seed)
    kernel, rng = kernel_of(source, seed), np.random.default_rng(seed)
    config = random_config(kernel, target, seed, largest=16)
    functions = {"ref": runner(kernel, "ref", **config)}
    try:
        functions[target] = runner(kernel, target, **config)
    except fl.ForgelineError as error:  # A random config may not fit, but the default one must.
        assert "limit" in error.message, error
        functions[target] = runner(kernel, target)
    for turn, (m, n) in enumerate([(7, 7), (9, 3), (1, 17), (4, 0)]):
        sizes = {"m": m, "n": n, "5": 5, "16": 16}
        arrays = {}
        for name, words in inputs.items():
            extents = [sizes[word] for word in words]
            array = rng.permutation(*extents) if name.startswith("order") else rng.standard_normal(extents)
            arrays[name] = (strided if turn == 1 else np.asarray)(array.astype(f"{array.dtype.kind}4"))
        wide = {name: array.astype(f"{array.dtype.kind}8") for name, array in arrays.items()}
        expected = formula(wide | sizes | {"scale": 0.5}).reshape([sizes[word] for word in shape])
        for way, function in functions.items():
            if way != "ref" or turn < 2:
                out = unset(*expected.shape)
                function(*arrays.values(), out, 0.5)
                where = f"seed {seed} on {way}, m={m}, n={n}, {config}\n{source}"
                np.testing.assert_allclose(out, expected, 1e-3, 1e-3, equal_nan=False, err_msg=where)


if __name__ == "__main__":
    failures = 0
    for number in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            check(number, (*sys.argv[3:], "host")[0])
        except Exception as error:
            failures += 1
            print(f"seed {number}: {type(error).__name__}: {error}", flush=True)
    sys.exit(failures > 0)
