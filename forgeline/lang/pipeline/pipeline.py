"""The public `Pipeline`, which computes several Funcs together, and `evaluate`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from forgeline.contract.errors import Site
from forgeline.ir import expr as ir
from forgeline.lang import hook, tunables
from forgeline.lang.absent import AutoSchedulerResults
from forgeline.lang.context import AutoschedulerParams
from forgeline.lang.expr import to_condition
from forgeline.lang.functions.effects import failure_message
from forgeline.lang.names import automatic
from forgeline.lang.pipeline import model
from forgeline.lang.pipeline.compiling import Compilable
from forgeline.lang.pipeline.func import Func, func_states
from forgeline.lang.pipeline.graph import Graph, PipelineState
from forgeline.lang.pipeline.parameters import ImageParam
from forgeline.lang.pipeline.variables import require_invariant
from forgeline.lang.registry import Setting
from forgeline.lang.sites import fail, user_site, warn, wrong_type
from forgeline.lang.target import Target, compiler_target, get_jit_target_from_environment
from forgeline.lang.tuples import is_tuple

_HALIDE_AUTOSCHEDULERS = ("Mullapudi2016", "Adams2019", "Li2018", "Anderson2021")


def requirement(condition: object, message: Iterable[object]) -> model.Requirement:
    test = require_invariant(to_condition(condition, "A requirement"), "Requirement")
    parts = [require_invariant(part, "A requirement's message") for part in failure_message(message)]
    return model.Requirement(test, tuple(part.data if part.op is ir.Op.STRING else part for part in parts))


def use_autoscheduler(state: PipelineState, name: str, target: Target, site: Site | None = None) -> None:
    """Its params are knobs of the active scope."""
    if name in _HALIDE_AUTOSCHEDULERS:
        warn(f"The autoscheduler '{name}' is Halide's; Forgeline's own, 'auto', is used in its place.", site=site)
    elif name != "auto":
        fail(f"There is no autoscheduler '{name}'; use 'auto', or leave it unset.", site)
    if state.script:
        fail("This Pipeline has been scheduled automatically already; for another target, define it again.", site)
    state.script = hook.autoschedule(state, compiler_target(target, "HL_TARGET"))


class Pipeline(Compilable):
    def __init__(self, outputs: object = ()) -> None:
        states = func_states(outputs)
        self._state = PipelineState(states) if states else None

    @staticmethod
    def _of(state: PipelineState) -> Pipeline:
        self = Pipeline()
        self._state = state
        return self

    def _pipeline(self) -> PipelineState:
        if self._state is None:
            fail("This Pipeline is undefined; give it a Func or a list of Funcs.")
        return self._state

    def defined(self) -> bool:
        return self._state is not None

    def outputs(self) -> list[Func]:
        return list(map(Func._of, self._state.outputs if self._state else ()))

    def get_func(self, index: int) -> Func:
        """Funcs are numbered so that each comes after all that it calls."""
        funcs = Graph(self._pipeline()).funcs
        if not 0 <= index < len(funcs):
            fail(f"Index value passed is {index}; however, there are only {len(funcs)} functions in the pipeline.")
        return Func._of(funcs[index])

    def get_input(self, index: int) -> ImageParam:
        """Input buffers are numbered in order of first use."""
        buffers = Graph(self._pipeline()).buffers
        if not 0 <= index < len(buffers):
            fail(f"Index value passed is {index}; however, the pipeline has only {len(buffers)} input buffers.")
        return ImageParam._of(buffers[index])

    def add_requirement(self, condition: object, *message: object) -> None:
        """Fail with the message, before anything is written, unless a condition on the parameters holds."""
        self._pipeline().requirements += (requirement(condition, message),)

    def invalidate_cache(self) -> None:
        """Free the compiled code. It is never stale: a change to the pipeline is noticed without this."""
        self._pipeline().compiled.clear()

    def apply_autoscheduler(self, target: Target, autoscheduler_params: AutoschedulerParams) -> AutoSchedulerResults:
        """Schedule the Funcs that have no schedule. The result's `schedule_source` is Python that does the same."""
        if not isinstance(autoscheduler_params, AutoschedulerParams):
            wrong_type("the second argument of apply_autoscheduler", "an AutoschedulerParams", autoscheduler_params)
        state, site = self._pipeline(), user_site()
        settings = {f"autoscheduler.{key}": Setting(value, site) for key, value in autoscheduler_params.extra.items()}
        scope = tunables.active_scope() or tunables.Scope("apply_autoscheduler", {})
        scope.settings = settings | scope.settings
        with scope.entered():
            use_autoscheduler(state, autoscheduler_params.name, target)
        return AutoSchedulerResults(target, autoscheduler_params, state.script)

    def __repr__(self) -> str:
        return f"<halide.Pipeline {[func.name() for func in self.outputs()] or 'Pipeline()'}>"


def _evaluate(expr: object, on_gpu: bool) -> Any:
    func = Func(automatic("evaluated"))
    func[()] = expr
    if on_gpu:
        func.gpu_single_thread()
    results = func.realize([])
    values = tuple(buffer[()] for buffer in (results if isinstance(results, tuple) else [results]))
    return values if is_tuple(expr) else values[0]


def evaluate(expr: object) -> Any:
    """Compile and run an expression, or a tuple of them, that uses no Vars."""
    return _evaluate(expr, on_gpu=False)


def evaluate_may_gpu(expr: object) -> Any:
    """As `evaluate`, but on the GPU if `HL_JIT_TARGET` names one."""
    return _evaluate(expr, get_jit_target_from_environment().has_gpu_feature())
