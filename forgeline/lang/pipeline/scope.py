"""The canonical name of everything in one pipeline, and expressions rewritten in those names."""

from __future__ import annotations

from collections.abc import Sequence

from forgeline.contract.target import Target
from forgeline.ir import expr as ir
from forgeline.ir.expr import Op
from forgeline.ir.module import Routine, shape_var
from forgeline.ir.visit import rewrite
from forgeline.lang import routines
from forgeline.lang import target as public
from forgeline.lang.functions.maths import make_strict
from forgeline.lang.functions.target_queries import TargetQuery
from forgeline.lang.names import identifier, owner_of
from forgeline.lang.pipeline.embedding import layout
from forgeline.lang.pipeline.graph import Graph
from forgeline.lang.pipeline.naming import Namespace, VarNames
from forgeline.lang.pipeline.packets import is_position
from forgeline.lang.pipeline.parameters import USER_CONTEXT
from forgeline.lang.pipeline.state import SHAPE_FIELDS, FuncState, ParameterState, Source
from forgeline.lang.pipeline.wrappers import callee
from forgeline.lang.sites import fail


class Scope:
    def __init__(self, graph: Graph, arguments: Sequence[ParameterState], target: Target) -> None:
        self.target = target
        self.names: dict[Source, str] = {}
        self.buffers: dict[Source, tuple[str, ...]] = {}
        self.constants: list[ParameterState] = []
        self.routines: dict[str, Routine] = {}  # Those that the expressions so far call.
        self._space = Namespace()
        self._memos: dict[FuncState | None, dict[ir.Expr, ir.Expr]] = {}
        for parameter in (*arguments, *graph.written):
            self._name(parameter, self._space.claim(identifier(parameter.label), "_"))
        self.var = VarNames(self.names[argument] for argument in arguments if not argument.is_buffer)
        for parameter in graph.inputs:
            if parameter not in self.names:
                self._name_unlisted(parameter, arguments)
        for func in graph.funcs:
            self._name_func(func, func in graph.outputs)

    def _name(self, source: Source, name: str, buffers: Sequence[str] = ()) -> None:
        self.names[source], self.buffers[source] = name, tuple(buffers) or (name,)

    def _name_unlisted(self, parameter: ParameterState, arguments: Sequence[ParameterState]) -> None:
        if parameter.is_embedded or parameter is USER_CONTEXT:
            if parameter.is_buffer:
                self._name(parameter, self._space.claim_label(parameter.label))
                self.constants.append(parameter)
            return
        for argument in arguments:  # Halide matches arguments by name.
            if (argument.label, argument.type, argument.dimensions) == (
                parameter.label,
                parameter.type,
                parameter.dimensions,
            ):
                return self._name(parameter, self.names[argument])
        listed = ", ".join(argument.label for argument in arguments) or "none"
        fail(
            f"Generated code refers to parameter {parameter.label} (made at {parameter.site}), which was not found "
            f"in the argument list. The arguments are: {listed}."
        )

    def _name_func(self, func: FuncState, is_output: bool) -> None:
        written = [self.names[parameter] for parameter in func.output_parameters()] if is_output else []
        name = written[0] if len(written) == 1 else self._space.claim_label(func.label)
        if not written and len(func.types) > 1:
            written = [self._space.claim(f"{name}${index}") for index in range(len(func.types))]
        self._name(func, name, written)

    def expr(self, root: ir.Expr, consumer: FuncState | None = None) -> ir.Expr:
        """`consumer` is the Func whose definition it is in, which decides the wrappers that its calls go through."""

        def rename(node: ir.Expr) -> ir.Expr:
            if routine := routines.called_by(node):
                self.routines[routine.name] = routine
            if node.op is Op.LOAD:
                source = node.data.owner if consumer is None else callee(node.data.owner, consumer)
                return ir.load(self.buffers[source][node.data.part], node.type, *node.args)
            return self._variable(node) if node.op is Op.VAR and not is_position(node.data) else node

        renamed = rewrite(root, rename, memo=self._memos.setdefault(consumer, {}))
        return make_strict(renamed) if self.target.has("strict_float") else renamed

    def optional(self, root: ir.Expr | None, consumer: FuncState | None = None) -> ir.Expr | None:
        return None if root is None else self.expr(root, consumer)

    def _variable(self, node: ir.Expr) -> ir.Expr:
        owner = owner_of(node.data)
        if isinstance(owner, TargetQuery):
            return ir.const(owner.answer(public.Target(self.target)), node.type)
        if not isinstance(owner, ParameterState):
            return ir.var(self.var(node.data))
        if owner.is_buffer:
            field, axis = node.data.part
            if owner in self.constants:
                return ir.const(layout(owner.slot.value)[axis][SHAPE_FIELDS.index(field)])
            return shape_var(self.names[owner], field, axis)
        if owner in self.names:
            return ir.var(self.names[owner], node.type)
        return ir.const(owner.slot.value or 0, node.type)
