"""The ways to run a program. Each returns a Result, and is meant to be called in a child process."""

import importlib
import re
from dataclasses import dataclass

import numpy as np

from forgeline.contract.errors import ForgelineError
from forgeline.ir.interpreter import CallFailed, Query, run_module
from forgeline.ir.verifier import verify
from forgeline.lower.passes import run_passes
from tests.differential.buffers import GuardedArray, contents
from tests.differential.isolation import Failure


@dataclass(eq=False)
class Result:
    outputs: list[np.ndarray]
    asked: dict[str, list[tuple[int, int]]]  # The min and extent that it asked of each input, by dimension.


def _dtype(type_):
    if type_.is_bool():
        return np.dtype(bool)
    family = "float" if type_.is_float() else "int" if type_.is_int() else "uint"
    spellings = {"int64": "longlong", "uint64": "ulonglong"}  # The halide module does not know NumPy's "long".
    name = f"{family}{type_.bits()}"
    return np.dtype(spellings.get(name, name))


class Case:
    """A program that has been run under one compiler's module, and so has built its pipeline."""

    def __init__(self, text, module_name, target_text, is_scheduled=True):
        self.hl = importlib.import_module(module_name)
        self.target = self.hl.Target(target_text)
        self.names = {"hl": self.hl, "SCHEDULED": is_scheduled}
        exec(compile(text, "case.py", "exec"), self.names)
        if not is_scheduled:
            for name, value in self.names.items():
                if re.fullmatch(r"f\d+", name) and value.defined():
                    value.compute_root()
        self.pipeline = self.hl.Pipeline(self.names["output"])
        self.inputs = {}  # The array and the mins of each input that has been made.

    def run(self):
        """Give each input exactly the region that the pipeline asks for, and compute the output."""
        types, extents, layout = self.names["output"].types(), self.names["EXTENTS"], self.names["LAYOUT"]
        outputs = [GuardedArray(_dtype(type_), extents, layout) for type_ in types]
        described = {name: entry for name, entry in self.names["INPUTS"].items() if name in self.names}
        for name, (layout, region) in described.items():
            if region:
                self._make_input(name, layout, *region)
        unsized = [name for name in described if name not in self.inputs]
        asked = self.ask(unsized, [guarded.array for guarded in outputs]) if unsized else {}
        for name, bounds in asked.items():
            mins, extents = zip(*bounds, strict=True)
            # An input that no point reads is asked for as empty, which a guarded array cannot be.
            self._make_input(name, described[name][0], mins, [max(extent, 1) for extent in extents])
        self.compute([guarded.array for guarded in outputs])
        results = [guarded.take() for guarded in outputs]
        return Failure("wrote outside the output") if any(r is None for r in results) else Result(results, asked)

    def _make_input(self, name, layout, mins, extents):
        array = GuardedArray(_dtype(self.names[name].type()), extents, layout).array
        array[...] = contents(name, array.dtype, mins, extents)
        self.inputs[name] = (array, list(mins))

    def _buffer(self, array, mins):
        buffer = self.hl.Buffer(array)
        buffer.set_min(mins)
        return buffer

    def _bind(self, outputs):
        if "p" in self.names:
            self.names["p"].set(self.names["P"])
        for name, (array, mins) in self.inputs.items():
            buffer = self._buffer(array, mins)
            buffer.set_host_dirty(True)
            self.names[name].set(buffer)
        return [self._buffer(array, self.names["MINS"]) for array in outputs]

    def ask(self, names, outputs):
        buffers = self._bind(outputs)
        try:
            self.pipeline.infer_input_bounds(buffers if len(buffers) > 1 else buffers[0], self.target)
        except ValueError:
            self.module()  # The halide module hides a compile error behind this one.
            raise
        answers = {name: self.names[name].get() for name in names}
        return {
            name: [(answer.dim(index).min(), answer.dim(index).extent()) for index in range(answer.dimensions())]
            for name, answer in answers.items()
            if answer.defined()
        }

    def compute(self, outputs):
        buffers = self._bind(outputs)
        self.pipeline.realize(buffers if len(buffers) > 1 else buffers[0], self.target)
        for buffer in buffers:
            buffer.copy_to_host()

    def module(self):
        return self.pipeline.compile_to_module(self.pipeline.infer_arguments(), "program", self.target)


class InterpretedCase(Case):
    """Runs Forgeline's IR, as the front end leaves it or after all the passes, with every access checked."""

    def __init__(self, text, target_text, after_passes):
        super().__init__(text, "forgeline", target_text)
        self._ir = self.module()._definition.lower("program")
        verify(self._ir)
        if after_passes:
            self._ir = run_passes(self._ir, lambda name, module, seconds: verify(module))

    def _interpret(self, outputs):
        given = {"p": self.names["P"], **self.inputs}
        inputs = [given.get(arg.name, Query()) for arg in self._ir.signature.arguments if not arg.is_written]
        try:
            return run_module(self._ir, inputs + [(array, self.names["MINS"]) for array in outputs])
        except CallFailed as failure:
            raise ForgelineError(str(failure)) from None

    def ask(self, names, outputs):
        proposed = (
            self._interpret(outputs).proposed if {a.name for a in self._ir.signature.arguments} & {*names} else {}
        )
        return {name: [dimension[:2] for dimension in proposed[name]] for name in names if name in proposed}

    def compute(self, outputs):
        self._interpret(outputs)


def compiled(text, module_name, target_text, is_scheduled=True):
    return Case(text, module_name, target_text, is_scheduled).run()


def interpreted(text, target_text, after_passes=False):
    return InterpretedCase(text, target_text, after_passes).run()


def accepted_by_halide_for_cuda(text):
    """Only lowers, so it needs no GPU."""
    Case(text, "halide", "host-cuda").module()
