"""Kernels made from lists of accessors, and what NumPy says that they do.

All values are small integers, so that every sum is exact in any order. For a long random run:

    python -m tests.element.formulas --target host-cuda_emulated --seeds 0 200
"""

import argparse
import dataclasses
import itertools
import random

import numpy as np

from forgeline.ir.interpreter import run_module
from forgeline.ir.verifier import verify
from forgeline.lang import element as el
from forgeline.lang.element.kernels import Blueprint, Kernel
from forgeline.lang.element.ports import Port
from forgeline.lang.element.values import value_type
from forgeline.lang.target import compiler_target
from forgeline.lower.passes import run_passes

READS = [name for name in el.__all__ if name.startswith("Read")]
WRITES = [name for name in el.__all__ if name.startswith(("Write", "Add"))]


@dataclasses.dataclass
class Use:
    accessor: str
    size: int
    options: dict = dataclasses.field(default_factory=dict)
    terms: list = dataclasses.field(default_factory=list)  # For each scalar of an output: (factor, input, scalar)s.

    def has(self, word):
        return word in self.accessor

    @property
    def scalars(self):
        return self.size * (2 if self.has("Pair") else 1)

    def port(self, name):
        kind = el.Scalar if self.size == 1 else el.Vector(self.size)
        accessor = getattr(el, self.accessor)(**self.options)
        return Port(name, value_type(el.Pair[kind] if self.has("Pair") else kind), accessor)


def combined(output, inputs, zero):
    return [sum((factor * inputs[source][k] for factor, source, k in terms), zero) for terms in output.terms]


@dataclasses.dataclass
class Case:
    inputs: list
    outputs: list
    params: dict

    @property
    def uses(self):
        return {f"in{at}": use for at, use in enumerate(self.inputs)} | {
            f"out{at}": use for at, use in enumerate(self.outputs)
        }

    def kernel(self):
        ports = [use.port(name) for name, use in self.uses.items()]
        inputs, outputs = ports[: len(self.inputs)], ports[len(self.inputs) :]

        def function(*values):
            scalars = [port.kind.to_storage(value) for port, value in zip(inputs, values, strict=True)]
            results = [combined(use, scalars, el.Scalar(0)) for use in self.outputs]
            return [port.kind.from_storage(result) for port, result in zip(outputs, results, strict=True)]

        return Kernel("<case>.case", Blueprint(inputs, outputs, function), __name__)

    def compiled(self, target):
        return self.kernel().compile_to_callable(target, self.params)

    def interpreted(self, target):
        """Every access is checked, on the GPU too."""
        definition = self.kernel()._fl_entry.define(compiler_target(target, "HL_JIT_TARGET"), self.params)
        verify(module := run_passes(definition.lower("case")))
        return lambda *arguments: run_module(module, arguments)

    def check(self, function, count, seed=0, place=lambda array: array):
        """`place` moves each array to where the function is to find it."""
        call = _Call(self, count, np.random.default_rng([seed, count]), place)
        values = [call.read(name, use) for name, use in self.uses.items() if name.startswith("in")]
        expected = {
            f"out{at}": call.write(f"out{at}", use, np.stack(combined(use, values, np.zeros(count)), axis=1))
            for at, use in enumerate(self.outputs)
        }
        function(*call.arguments, count)
        for name, wanted in expected.items():
            got = call.arrays[name] if wanted.ndim == 1 else el.unpack(call.arrays[name], wanted.shape[1])
            np.testing.assert_array_equal(got, wanted, f"{name} is {self.uses[name].accessor}, n = {count}")


class _Call:
    def __init__(self, case, count, generator, place):
        self.count, self.block, self.random, self.place = count, case.params["block_size"], generator, place
        self.case, self.arguments, self.arrays, self.indices = case, [], {}, {}

    def _indices(self, name):
        use = self.case.uses[name]
        if owner := use.options.get("reuse_indices_from"):
            return self._indices(owner)
        if name not in self.indices:
            count, generator = self.count, self.random
            if use.has("Shared"):
                capacity = int(generator.choice([1, 3, 40, 2 * count + 1]))
                indices = generator.integers(0, capacity, count)
                self.indices[name] = capacity, np.sort(indices) if generator.integers(2) else indices
            else:
                self.indices[name] = count + 2, generator.permutation(count + 2)[:count]
        return self.indices[name]

    def _reach(self, name, use):
        """The capacity, each element's position, and the further arguments. Most arrays are just long enough."""
        count, number, generator = self.count, np.arange(self.count), self.random
        spare = int(generator.choice([0, 0, 3]))
        if use.has("Shared") or use.has("Indexed"):
            capacity, indices = self._indices(name)
            given = el.shared_indices(indices, self.block) if use.has("Shared") else indices.astype(np.uint32)
            return capacity, indices, [] if "reuse_indices_from" in use.options else [self.place(given)]
        if use.has("Default"):
            offset, stride = int(generator.integers(-count - 3, 2 * count + 3)), int(generator.integers(-3, 4))
            return int(generator.choice([0, 1, count, 2 * count])), number * stride + offset, [offset, stride]
        if use.has("Strided"):
            stride = int(generator.choice([-2, -1, 1, 3] + [0] * use.has("Read")))
            offset = int(generator.integers(3)) + max(-stride * (count - 1), 0)
            positions = number * stride + offset
            return int(positions.max(initial=-1)) + 1 + spare, positions, [offset, stride]
        if use.has("Unique"):
            return 1 + spare, number * 0, []
        if use.has("Sum"):
            return (
                (-(-count // self.block) + spare, number // self.block, []) if use.has("Block") else (1, number * 0, [])
            )
        positions = number * use.options.get("stride", 1) + use.options.get("offset", 0)
        return int(positions.max(initial=-1)) + 1 + use.has("Pair") + spare, positions, []

    def _array(self, name, use):
        capacity, positions, further = self._reach(name, use)
        dtype = use.options.get("dtype", self.case.params["dtype"])
        plain = self.random.integers(-8, 9, (capacity, use.size)).astype(dtype)
        self.arrays[name] = self.place(plain[0].copy() if use.accessor in ("WriteSum", "AddSum") else el.pack(plain))
        self.arguments += [self.arrays[name], *further]
        return plain.astype(np.float64), positions, further

    def read(self, name, use):
        plain, positions, further = self._array(name, use)
        sides = [positions, positions + (further[1] if use.has("Pair") and further else 1)][: 1 + use.has("Pair")]
        if use.has("Default"):
            sides = [np.where((side >= 0) & (side < len(plain)), side, len(plain)) for side in sides]
            plain = np.vstack([plain, np.broadcast_to(use.options.get("default", 0), (1, use.size))])
        return [column for side in sides for column in plain[side].T]

    def write(self, name, use, values):
        plain, positions, _ = self._array(name, use)
        if use.has("Write"):
            plain[slice(None) if use.accessor in ("WritePair", "WriteSum") else positions] = 0
        np.add.at(plain, positions, values[:, : use.size])
        if use.has("Pair"):
            np.add.at(plain, positions + 1, values[:, use.size :])
        return plain[0] if use.accessor in ("WriteSum", "AddSum") else plain


def every_accessor(size, **params):
    """Each output is a multiple of one input, and each input reaches an output."""
    default = {"default": [k - 2.0 for k in range(size)]}
    inputs = [Use(name, size, default if "Default" in name else {}) for name in READS]
    outputs = [Use(name, size) for name in WRITES]
    for output, (source, use) in zip(outputs, itertools.cycle(enumerate(inputs)), strict=False):
        output.terms = [
            [(1 + side + 2 * (k // size), source, k % size + side * size) for side in range(use.scalars // size)]
            for k in range(output.scalars)
        ]
    return Case(inputs, outputs, params)


def random_case(seed, block_sizes=(32, 64, 128, 256, 512, 1024)):
    generator = random.Random(seed)
    uses = {}

    def use(name, accessors):
        made = Use(generator.choice(accessors), generator.choice([1, 2, 3, 4, 5, 6, 7, 9, 14, 35]))
        if generator.random() < 0.2:
            made.options["dtype"] = generator.choice(["float32", "float64"])
        if made.has("Sequential") and generator.random() < 0.5:
            made.options |= {"stride": generator.randint(1, 3), "offset": generator.randint(0, 2)}
        if made.has("Default") and generator.random() < 0.7:
            made.options["default"] = generator.randint(-3, 3)
        for word in filter(made.has, ("Shared", "Indexed")):
            if (owners := [other for other in uses if uses[other].has(word)]) and generator.random() < 0.5:
                made.options["reuse_indices_from"] = generator.choice(owners)
        return uses.setdefault(name, made)

    inputs = [use(f"in{at}", READS + ["ReadShared"] * (seed % 2 * 4)) for at in range(generator.randint(1, 3))]
    outputs = [use(f"out{at}", WRITES + ["AddSharedSum"] * (seed % 2 * 6)) for at in range(generator.randint(1, 3))]
    scalars = [(source, k) for source, each in enumerate(inputs) for k in range(each.scalars)]
    for output in outputs:
        counts = [generator.choice(generator.choice([[0, 0, 0, 1], [0, 1, 2]])) for _ in range(output.scalars)]
        output.terms = [[(generator.randint(1, 3), *generator.choice(scalars)) for _ in range(n)] for n in counts]
    params = {"dtype": generator.choice(["float32", "float64"]), "block_size": generator.choice(block_sizes)}
    return Case(inputs, outputs, params | {"deterministic": generator.random() < 0.3})


def edge_sizes(case):
    block = case.params["block_size"]
    return [0, 1, block - 1, block, block + 1, 2 * block + 13]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="host")
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 100))
    parser.add_argument("--interpret", action="store_true")
    options = parser.parse_args()
    for seed in range(*options.seeds):
        case = random_case(seed, (32, 64)) if options.interpret else random_case(seed)
        try:
            function = (case.interpreted if options.interpret else case.compiled)(options.target)
            for count in edge_sizes(case) + [40_000] * (not options.interpret and "emulated" not in options.target):
                case.check(function, count, seed)
        except Exception:
            print(f"seed {seed} failed: {case}")
            raise
    print(f"{options.target}: seeds {options.seeds[0]} to {options.seeds[1] - 1} agree with NumPy")


if __name__ == "__main__":
    main()
