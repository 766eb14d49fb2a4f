"""The loop directives that `Func` and `Stage` share, and `Stage` and `LoopLevel` themselves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from forgeline.ir import expr as ir
from forgeline.ir import stmt
from forgeline.ir.stmt import LoopKind
from forgeline.lang.enums import DeviceAPI, LoopAlignStrategy, Partition, TailStrategy, checked
from forgeline.lang.expr import to_condition
from forgeline.lang.overloads import bind, flattened, take_last
from forgeline.lang.pipeline import model, rfactor
from forgeline.lang.pipeline.loops import LoopEditor
from forgeline.lang.pipeline.state import FuncState, LevelState, LevelUse, Place, PrefetchState, Refusal, Source
from forgeline.lang.pipeline.variables import LoopName, Var, invariant_index, loop_name, require_invariant
from forgeline.lang.sites import fail, user_site, wrong_type

if TYPE_CHECKING:
    from forgeline.lang.pipeline.func import Func

_TILES = (
    "x y xo yo xi yi xfactor yfactor",
    "x y xi yi xfactor yfactor",
    "previous outers inners factors",
    "previous inners factors",
)
_GPU_TILES = (
    *("x bx tx x_size", "x y bx by tx ty x_size y_size", "x y z bx by bz tx ty tz x_size y_size z_size"),
    *("x tx x_size", "x y tx ty x_size y_size", "x y z tx ty tz x_size y_size z_size"),
)
_BLOCKS = ("block_x", "block_x block_y", "block_x block_y block_z")
_THREADS = ("thread_x", "thread_x thread_y", "thread_x thread_y thread_z")
_AUTO, _GPU = TailStrategy.Auto, DeviceAPI.Default_GPU


def state_of(handle: object, kind: type[Any], what: str, wanted: str) -> Any:
    state = getattr(handle, "_state", None)
    if not isinstance(state, kind):
        wrong_type(what, wanted, handle)
    return state


def func_state(handle: object, what: str) -> FuncState:
    state: FuncState = state_of(handle, FuncState, what, "a Func")
    return state


class LoopLevel:
    """A place in the loop nest. One made with no arguments can be used at once, and `set` before compiling."""

    def __init__(self, func: Func | None = None, var: object = None, stage_index: int = -1) -> None:
        self._state = LevelState("undefined")
        if func is not None:
            stage = None if stage_index < 0 else stage_index
            self._state.place = Place(func_state(func, "the Func of a loop level"), loop_name(var).name, stage)

    @staticmethod
    def root() -> LoopLevel:
        level = LoopLevel()
        level._state.place = Place(None)
        return level

    @staticmethod
    def inlined() -> LoopLevel:
        level = LoopLevel()
        level._state.place = "inlined"
        return level

    def set(self, other: LoopLevel) -> None:
        self._state.place = state_of(other, LevelState, "a loop level", "a LoopLevel").place

    def stage_index(self) -> int:
        place = self._state.place
        return place.stage if isinstance(place, Place) and place.stage is not None else -1

    def __repr__(self) -> str:
        return "<halide.LoopLevel>"


def _tail(strategy: object) -> model.Tail:
    return model.Tail(checked(strategy, TailStrategy, "tail").name)


def _factor(value: object) -> ir.Expr:
    return invariant_index(value, "A split factor")


def _names(variables: Sequence[object]) -> list[LoopName]:
    return [loop_name(variable) for variable in variables]


class Scheduled:
    """Each directive returns the handle that it was called on."""

    def _editor(self) -> LoopEditor:
        raise NotImplementedError

    def split(self, old: object, outer: object, inner: object, factor: object, tail: TailStrategy = _AUTO) -> Self:
        self._editor().split(loop_name(old), loop_name(outer), loop_name(inner), _factor(factor), _tail(tail))
        return self

    def fuse(self, inner: object, outer: object, fused: object) -> Self:
        self._editor().fuse(*_names((inner, outer, fused)))
        return self

    def rename(self, old_name: object, new_name: object) -> Self:
        self._editor().rename(*_names((old_name, new_name)))
        return self

    def reorder(self, *variables: object, vars: Sequence[object] = ()) -> Self:
        """Innermost first."""
        self._editor().reorder(_names([*flattened(variables), *vars]))
        return self

    def tile(self, *args: object, tail: TailStrategy = _AUTO, **keywords: object) -> Self:
        """`(x, y, [xo, yo,] xi, yi, xfactor, yfactor)`, or the same as three or four lists of any length."""
        given = list(args)
        tail = take_last(given, TailStrategy, tail)
        bound = bind("tile", given, keywords, *_TILES)
        if len(bound) > 4:
            return self._tile(bound, 2, tail)
        for group in bound:
            if not isinstance(group, list | tuple) or len(group) != len(bound[0]):
                fail("tile() takes three or four lists of the same length, or six or eight Vars and factors.")
        return self._tile([item for group in bound for item in group], len(bound[0]), tail)

    def _tile(self, args: Sequence[object], rank: int, tail: TailStrategy, *, on_gpu: bool = False) -> Self:
        old, outer, inner = args[:rank], args[-3 * rank : -2 * rank], args[-2 * rank : -rank]
        factors = [_factor(factor) for factor in args[-rank:]]
        self._editor().tile(_names(old), _names(outer), _names(inner), factors, _tail(tail))
        return self._mark(outer, LoopKind.GPU_BLOCK)._mark(inner, LoopKind.GPU_THREAD) if on_gpu else self

    def _mark(self, variables: Sequence[object], kind: LoopKind) -> Self:
        for variable in _names(variables):
            self._editor().set_kind(variable, kind)
        return self

    def _mark_part(self, var: object, factor: object, tail: TailStrategy, kind: LoopKind) -> Self:
        """With a factor, a parallel loop is the outer half of a split, and any other kind the inner half."""
        editor, loop = self._editor(), loop_name(var)
        if factor is not None:
            inner = editor.split_off(loop, _factor(factor), _tail(tail))
            loop = loop if kind is LoopKind.PARALLEL else inner
        editor.set_kind(loop, kind)
        return self

    def serial(self, var: object) -> Self:
        return self._mark([var], LoopKind.SERIAL)

    def parallel(self, var: object, task_size: object = None, tail: TailStrategy = _AUTO) -> Self:
        return self._mark_part(var, task_size, tail, LoopKind.PARALLEL)

    def vectorize(self, var: object, factor: object = None, tail: TailStrategy = _AUTO) -> Self:
        return self._mark_part(var, factor, tail, LoopKind.VECTORIZED)

    def unroll(self, var: object, factor: object = None, tail: TailStrategy = _AUTO) -> Self:
        return self._mark_part(var, factor, tail, LoopKind.UNROLLED)

    def partition(self, var: object, partition_policy: Partition) -> Self:
        policy = stmt.Partition[checked(partition_policy, Partition, "a partition policy").name.upper()]
        self._editor().set_partition(loop_name(var), policy)
        return self

    def never_partition(self, *variables: object, vars: Sequence[object] = ()) -> Self:
        for variable in (*flattened(variables), *vars):
            self.partition(variable, Partition.Never)
        return self

    def always_partition(self, *variables: object, vars: Sequence[object] = ()) -> Self:
        for variable in (*flattened(variables), *vars):
            self.partition(variable, Partition.Always)
        return self

    def never_partition_all(self) -> Self:
        self._editor().set_all_partitions(stmt.Partition.NEVER)
        return self

    def always_partition_all(self) -> Self:
        self._editor().set_all_partitions(stmt.Partition.ALWAYS)
        return self

    def _without_device(self, args: Sequence[object], device_api: DeviceAPI) -> list[object]:
        given = list(args)
        device = checked(take_last(given, DeviceAPI, device_api), DeviceAPI, "device_api")
        if device not in (DeviceAPI.Default_GPU, DeviceAPI.CUDA):
            self._editor().schedule.refusal = Refusal(f"the {device.name} device API", "use CUDA", user_site())
        return given

    def gpu_blocks(self, *args: object, device_api: DeviceAPI = _GPU, **keywords: object) -> Self:
        blocks = bind("gpu_blocks", self._without_device(args, device_api), keywords, *_BLOCKS)
        return self._mark(blocks, LoopKind.GPU_BLOCK)

    def gpu_threads(self, *args: object, device_api: DeviceAPI = _GPU, **keywords: object) -> Self:
        threads = bind("gpu_threads", self._without_device(args, device_api), keywords, *_THREADS)
        return self._mark(threads, LoopKind.GPU_THREAD)

    def gpu_lanes(self, thread_x: object, device_api: DeviceAPI = _GPU) -> Self:
        return self.gpu_threads(thread_x, device_api)

    def gpu(self, *args: object, device_api: DeviceAPI = _GPU, **keywords: object) -> Self:
        """One to three block variables, then as many thread variables."""
        forms = map(" ".join, zip(_BLOCKS, _THREADS, strict=True))
        loops = bind("gpu", self._without_device(args, device_api), keywords, *forms)
        return self.gpu_blocks(*loops[: len(loops) // 2]).gpu_threads(*loops[len(loops) // 2 :])

    def gpu_single_thread(self, device_api: DeviceAPI = _GPU) -> Self:
        return self.gpu_threads(Var.outermost(), device_api).gpu_blocks(Var.outermost())

    def gpu_tile(
        self, *args: object, tail: TailStrategy = _AUTO, device_api: DeviceAPI = _GPU, **keywords: Any
    ) -> Self:
        """`(x, [bx,] tx, x_size)`, and likewise in two and three dimensions."""
        given = self._without_device(args, device_api)
        tail = take_last(given, TailStrategy, tail)
        bound = bind("gpu_tile", given, keywords, *_GPU_TILES)
        return self._tile(bound, len(bound) // (3 if len(bound) % 4 else 4), tail, on_gpu=True)

    def hexagon(self, x: object = None) -> Self:
        self._editor().schedule.refusal = Refusal("hexagon()", "", user_site())
        return self

    def allow_race_conditions(self) -> Self:
        self._editor().schedule.allows_races = True
        return self

    def atomic(self, override_associativity_test: bool = False) -> Self:
        self._editor().make_atomic(override_associativity_test)
        return self

    def specialize(self, condition: object) -> Stage:
        """The schedule to use when a condition on the parameters holds. It starts as a copy of this one."""
        test = to_condition(condition, "Argument passed to specialize")
        return Stage._of(
            self._editor().specialize(require_invariant(test, "Specialization condition", may_read_inputs=True))
        )

    def specialize_fail(self, message: str) -> None:
        """Fail with this message when none of the specialisations applies."""
        editor = self._editor()
        if not message or not isinstance(message, str):
            fail("Argument passed to specialize_fail() must be a string that is not empty.")
        if editor.schedule.failure is not None:
            fail(f"Only one specialize_fail() may be defined per Stage, and {editor.label} has one.")
        editor.schedule.failure = message

    def prefetch(self, func: object, at: object, from_: object, offset: object = 1, strategy: object = None) -> Self:
        """A prefetch never faults here, so every `PrefetchBoundStrategy` gives the same code."""
        editor = self._editor()
        source = state_of(func, Source, "what is prefetched", "a Func or an ImageParam")
        distance = invariant_index(offset, "A prefetch offset")
        prefetch = PrefetchState(source, loop_name(at).name, loop_name(from_).name, distance, user_site())
        editor.schedule.prefetches += (prefetch,)
        return self

    def compute_with(self, *args: object, align: object = None, **keywords: object) -> Self:
        """Share loops with `(stage, var)`, or at a LoopLevel. Loops are joined unshifted, whatever `align` says."""
        given = list(args)
        take_last(given, LoopAlignStrategy, None) or take_last(given, list, None)
        first, *var = bind("compute_with", given, keywords, "stage var", "loop_level")
        if var:
            other = Stage(first)._editor()
            level = LevelState(Place(other.func, loop_name(var[0]).name, other.index))
        else:
            level = state_of(first, LevelState, "a loop level", "a LoopLevel")
        schedule = self._editor().schedule
        schedule.compute_with, schedule.is_touched = LevelUse(level, user_site()), True
        return self


class Stage(Scheduled):
    """One definition of a Func, or one specialisation of it."""

    def __init__(self, func: object) -> None:
        if not isinstance(func, Scheduled):
            wrong_type("a stage", "a Stage or a Func", func)
        self._loops = func._editor()

    @staticmethod
    def _of(editor: LoopEditor) -> Stage:
        self = Stage.__new__(Stage)
        self._loops = editor
        return self

    def _editor(self) -> LoopEditor:
        return self._loops

    def name(self) -> str:
        return self._loops.label

    def dump_argument_list(self) -> str:
        return f"Vars: {' '.join([*self._loops.loop_labels(), model.OUTERMOST])}\n"

    def unscheduled(self) -> Self:
        """Say that the default schedule is meant, which silences the warning about it."""
        if self._loops.schedule.is_touched:
            fail(f"Stage::unscheduled called on {self.name()}, which has been scheduled.")
        self._loops.schedule.is_touched = True
        return self

    def rfactor(self, *args: Any, **keywords: Any) -> Func:
        """`(r, v)`, or a list of such pairs."""
        from forgeline.lang.pipeline.func import Func  # It imports this module.

        bound = bind("rfactor", args, keywords, "r v", "preserved")
        pairs = [bound] if len(bound) == 2 else bound[0]
        return Func._of(rfactor.rfactor(self._loops, [(loop_name(rvar), loop_name(var)) for rvar, var in pairs]))
