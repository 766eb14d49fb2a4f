"""The Funcs and parameters that a pipeline's outputs depend on, in an order that only the definitions decide."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from forgeline.contract.target import Target
from forgeline.ir import expr as ir
from forgeline.ir.visit import find
from forgeline.lang.names import owners
from forgeline.lang.pipeline import model
from forgeline.lang.pipeline.state import FuncState, ParameterState, Slot, Source, Tracked
from forgeline.lang.pipeline.wrappers import callee
from forgeline.lang.sites import fail


class PipelineState(Tracked):
    def __init__(self, outputs: Sequence[FuncState], requirements: Sequence[model.Requirement] = ()) -> None:
        for position, output in enumerate(outputs):
            if not output.is_defined:
                fail(f'Can\'t compile or realize undefined Func "{output.label}".')
            if output in outputs[:position]:
                fail(f'Func "{output.label}" is listed twice among the outputs of a Pipeline.')
            output.is_sealed = True
        self.outputs = tuple(outputs)
        self.requirements = tuple(requirements)
        self.script = ""  # Python for what the autoscheduler did.
        self.compiled: dict[Target, Any] = {}  # What `running` keeps for each target.
        self.last_target = Slot()


def called(func: FuncState) -> list[Source]:
    """The sources whose values it reads, before any is replaced by a wrapper."""
    passed = [arg for arg in func.extern.args if isinstance(arg, Source)] if func.extern else []
    loads = find((expr for stage in func.stages for expr in stage.computed()), ir.Op.LOAD)
    return [source for source in dict.fromkeys([*passed, *(load.data.owner for load in loads)]) if source is not func]


def _sources(func: FuncState) -> list[Source]:
    return [*(callee(source, func) for source in called(func)), *owners(func.exprs(), ParameterState)]


def callees_first(outputs: Sequence[FuncState], needs: Callable[[FuncState], list[Source]]) -> list[Source]:
    """The outputs and all that they need, each after all that it needs. A long chain costs no stack."""
    order: list[Source] = []
    is_done: dict[Source, bool] = {}
    stack: list[Source] = list(outputs[::-1])
    while stack:
        source = stack[-1]
        if source in is_done:
            order += [source] * (not is_done[source])
            is_done[stack.pop()] = True
            continue
        is_done[source] = False
        for needed in reversed(needs(source) if isinstance(source, FuncState) else []):
            if is_done.get(needed) is False:
                fail(f"Func {needed.label} depends on itself, through its wrappers or clones.", needed.site)
            stack.append(needed)
    return order


class Graph:
    def __init__(self, pipeline: PipelineState) -> None:
        self.outputs, self.script = pipeline.outputs, pipeline.script
        sources = callees_first(pipeline.outputs, _sources)
        self.funcs = [source for source in sources if isinstance(source, FuncState)]
        self._parameters: dict[ParameterState, None] = {}
        self.add_parameters([source for source in sources if isinstance(source, ParameterState)])
        inherited = (requirement for func in self.funcs for requirement in func.requirements)
        self.requirements = tuple(dict.fromkeys((*pipeline.requirements, *inherited)))
        self.written = [parameter for output in self.outputs for parameter in output.output_parameters()]
        for requirement in self.requirements:
            parts = [part for part in requirement.message if isinstance(part, ir.Expr)]
            self.add_parameters(owners([requirement.condition, *parts], ParameterState))
        self.add_parameters(self.written)

    @property
    def inputs(self) -> list[ParameterState]:
        """In order of first use."""
        return [parameter for parameter in self._parameters if parameter.output_of is None]

    @property
    def buffers(self) -> list[ParameterState]:
        return [parameter for parameter in self.inputs if parameter.is_buffer]

    def add_parameters(self, parameters: Sequence[ParameterState]) -> None:
        """Add them, and all that their constraints mention."""
        pending = list(parameters)
        for parameter in pending:
            if parameter not in self._parameters:
                self._parameters[parameter] = None
                pending += owners(parameter.exprs(), ParameterState)
            if parameter.output_of is not None and parameter.output_of not in self.outputs:
                fail(f"The pipeline uses the output buffer of {parameter.label}, which is not one of its outputs.")
