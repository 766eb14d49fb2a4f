"""Control flow, scopes, closures, failures and the exported functions."""

import ctypes
import dataclasses
import random

import numpy as np
import pytest

from forgeline.codegen import jit
from forgeline.codegen.artifacts import Artifacts, dispatcher_object
from forgeline.contract.errors import ForgelineError
from forgeline.contract.host import host_target
from forgeline.ir import expr as e
from forgeline.ir import stmt as s
from forgeline.ir import types as t
from forgeline.run.runtime_library import runtime, runtime_symbols
from tests.support.ir_modules import assert_runs_as_interpreted, compiled, module_of, result, scalar

N, X = e.var("n"), e.var("x")
ARGUMENTS = [scalar("n", t.INT32), result("out", t.INT32)]


def cell(buffer, index):
    return e.load(buffer, t.INT32, index)


def allocate(name, size, memory=s.Memory.HEAP):
    return s.Allocate(
        name, t.INT32, e.cast(t.INT64, size) if isinstance(size, e.Expr) else e.const(size, t.INT64), memory=memory
    )


class RandomProgram:
    """It reuses a few names and values on purpose, so that stale ones would show."""

    def __init__(self, seed):
        self.chance = random.Random(seed)

    def value(self, depth=2):
        if depth == 0:
            return self.chance.choice([N, X, e.ONE, cell("out", e.ONE), cell("local", e.ZERO)])
        a, b = self.value(depth - 1), self.value(self.chance.randrange(depth))
        return self.chance.choice([(a + b) % 101, a * b % 53, cell("out", a % 8), a])

    def block(self, depth, in_loop):
        return tuple(stmt for _ in range(self.chance.randint(1, 4)) for stmt in self.statements(depth, in_loop))

    def statements(self, depth, in_loop):
        value, condition, name = self.value(), e.lt(self.value(), self.value()), self.chance.choice("nx")
        memory = self.chance.choice([s.Memory.STACK, s.Memory.HEAP])
        choices = [
            lambda: [s.Let(name, value)],
            lambda: [s.Store("out", (self.value() % 8,), value)],
            lambda: [s.Store("out", (e.ONE,), (cell("out", e.ONE) * 7 + value) % 1009)],
            lambda: [s.Store("local", (e.ZERO,), value)],
            lambda: [s.Let(name, value), allocate("local", 1, memory), s.Store("local", (e.ZERO,), e.var(name))],
        ]
        if in_loop:
            choices.append(lambda: [s.If(condition, (self.chance.choice([s.Break(), s.Continue()]),))])
        if depth:
            once = (value % 3, value % 3 + 1)
            choices += [
                lambda: [s.If(condition, self.block(depth - 1, in_loop), self.block(depth - 1, in_loop))],
                lambda: [s.For(name, value % 3, self.value() % 6, self.block(depth - 1, True))],
                lambda: [s.For(name, *once, self.block(depth - 1, False), s.LoopKind.PARALLEL)],
                lambda: [s.Stage("stage", (s.Critical(self.block(depth - 1, in_loop)),))],
            ]
        return self.chance.choice(choices)()


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_run_as_interpreted(seed):
    start = (s.Let("x", N + 2), allocate("local", 1), s.Store("local", (e.ZERO,), N))
    program = RandomProgram(seed)
    module = module_of(ARGUMENTS, *start, *(stmt for _ in range(3) for stmt in program.block(3, False)))
    assert_runs_as_interpreted(module, 5, np.arange(8, dtype="int32"))


def test_a_while_loop_sees_its_own_stores_and_return_ends_the_call():
    count = cell("out", e.ZERO)
    step = (s.Store("out", (e.ZERO,), count + 3), s.If(e.eq(count, 12), (s.Return(),)))
    module = module_of(ARGUMENTS, s.Let("x", count), s.While(e.lt(count, N), step), s.Store("out", (e.ONE,), X + 1))
    assert list(assert_runs_as_interpreted(module, 7, np.zeros(2, "int32"))[1]) == [9, 1]
    assert list(assert_runs_as_interpreted(module, 70, np.zeros(2, "int32"))[1]) == [12, 0]


def test_nested_tasks_capture_scalars_of_every_kind_and_vectors():
    vector, flag, real = e.var("v", t.INT32.with_lanes(4)), e.var("flag", t.BOOL), e.var("real", t.FLOAT16)
    store = s.Store("out", (e.ramp(X * 12 + e.var("y") * 4, 1, 4),), e.select(flag, vector + e.cast(t.INT32, real), X))
    loops = s.For("x", e.ZERO, N, (s.For("y", e.ZERO, e.const(3), (store,), s.LoopKind.PARALLEL),), s.LoopKind.PARALLEL)
    arguments = [scalar("flag", t.BOOL), scalar("real", t.FLOAT16), *ARGUMENTS]
    module = module_of(arguments, s.Let("v", e.ramp(N, 3, 4)), loops)
    assert_runs_as_interpreted(module, True, 20.5, 5, np.zeros(60, "int32"))


@pytest.fixture
def live_blocks():
    """Routes the runtime's allocations through a list that holds those not yet freed."""
    live = {}

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
    def take(size):
        memory = ctypes.create_string_buffer(size)
        live[ctypes.addressof(memory)] = memory
        return ctypes.addressof(memory)

    release = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(live.pop)
    runtime().fl_set_allocator(take, release)
    yield live
    runtime().fl_set_allocator(None, None)


def failing_at(place):
    return s.Assert(e.ne(N, place), s.Fault.REQUIREMENT, ("stopped at ", N))


def test_a_failure_anywhere_frees_all_memory(live_blocks):
    task = (allocate("d", X + 1), failing_at(3))
    body = [allocate("a", 10), failing_at(0), allocate("b", N + 9), s.Free("a"), failing_at(1), allocate("c", 5)]
    body += [failing_at(2), s.For("x", e.ZERO, e.const(4), task, s.LoopKind.PARALLEL), s.Free("c"), failing_at(4)]
    function = compiled(module_of(ARGUMENTS, *body))
    for place in range(5):
        with pytest.raises(ForgelineError, match=f"stopped at {place}"):
            function(place, np.zeros(1, "int32"))
        assert not live_blocks
    function(9, np.zeros(1, "int32"))
    assert not live_blocks


def test_an_allocation_past_the_limit_fails_the_call():
    with pytest.raises(ForgelineError, match="huge needs 1073741824 elements"):
        compiled(module_of(ARGUMENTS, allocate("huge", N)))(2**30, np.zeros(1, "int32"))


def direct_call(library, name="subject"):
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int32)(library.address(name))


def test_deferred_calls_run_in_reverse_on_every_way_out():
    seen = []
    note = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(lambda number: seen.append(number) or 0)
    first, second, third = (s.Defer(e.call("note", t.INT32, e.const(number))) for number in (1, 2, 3))
    failure = dataclasses.replace(failing_at(0), code=e.const(-77))
    module = module_of(
        ARGUMENTS[:1], first, s.Stage("inner", (second, failure)), s.If(e.eq(N, 1), (s.Return(),)), third
    )
    symbols = runtime_symbols() | {"note": ctypes.cast(note, ctypes.c_void_p).value}
    library = jit.load(Artifacts(module).host.object(), symbols=symbols)
    assert [direct_call(library)(n) for n in range(3)] == [-77, 0, 0]
    assert seen == [2, 1, 2, 1, 2, 3, 1]


def test_a_message_shows_its_text_as_written_and_each_kind_of_value():
    values = [e.const(-3, t.INT8), e.const(2**64 - 1, t.UINT64), e.const(0.5, t.FLOAT16), e.TRUE, e.string("%n")]
    message = ('100%s "é" \\0A', *(part for value in values for part in (" ", value)))
    with pytest.raises(ForgelineError) as caught:
        compiled(module_of([], s.Assert(e.FALSE, s.Fault.REQUIREMENT, message)))()
    assert '100%s "é" \\0A -3 18446744073709551615 0.500000 true %n' in str(caught.value)


def test_no_asserts_drops_checks():
    body = (failing_at(0), s.Require("out", ((e.ZERO, e.const(99)),)), s.Store("out", (e.ZERO,), e.ONE))
    out = np.zeros(1, "int32")
    compiled(module_of(ARGUMENTS, *body, target=host_target().with_features("no_asserts")))(0, out)
    assert out[0] == 1
    with pytest.raises(ForgelineError, match="out"):
        compiled(module_of(ARGUMENTS, *body))(1, out)


def test_print_trace_and_profile_reach_the_runtime(capfd):
    work = (s.Print(("x is ", X, "\n")), s.Trace("store", "f", (X,), e.cast(t.FLOAT32, X)))
    body = s.Stage("busy", (allocate("busy", 1000), s.For("x", e.ONE, N, work, s.LoopKind.PARALLEL)))
    compiled(module_of(ARGUMENTS[:1], body, target=host_target().with_features("profile")))(2)
    printed = "".join(capfd.readouterr())
    assert all(text in printed for text in ("x is 1\n", "(1) = 1", "busy"))


def test_a_missing_function_is_named():
    with pytest.raises(ForgelineError, match="nowhere_to_be_found"):
        compiled(module_of([], s.Evaluate(e.call("nowhere_to_be_found", t.INT32))))


def test_a_call_cannot_name_an_llvm_intrinsic():
    with pytest.raises(ForgelineError, match="not the name of a C function"):
        compiled(module_of([], s.Evaluate(e.call("llvm.trap", t.INT32))))


def test_a_function_cannot_take_the_name_of_one_that_it_calls():
    value = e.intrinsic("sinh", t.FLOAT64, e.var("real", t.FLOAT64))
    with pytest.raises(ForgelineError, match="cannot be named sinh"):
        Artifacts(module_of([scalar("real", t.FLOAT64)], s.Print((value,))), "sinh").host.object()


def test_the_dispatcher_calls_the_best_variant_unless_told_otherwise():
    best = host_target()
    plain = best.without_features(*best.cpu_features)
    if best.cpu_features == plain.cpu_features:
        pytest.skip("this processor has only the baseline")
    libraries, symbols = [], dict(runtime_symbols())
    for symbol, target, code in (("fast", best, -71), ("slow", plain, -72)):
        module = module_of(ARGUMENTS[:1], dataclasses.replace(failing_at(0), code=e.const(code)), target=target)
        libraries.append(jit.load(Artifacts(module, symbol).host.object(), symbols=runtime_symbols()))
        symbols |= {symbol + end: libraries[-1].address(symbol + end) for end in ("_argv", "_metadata")}
    library = jit.load(
        dispatcher_object(module.signature, "subject", [(best, "fast"), (plain, "slow")], ""), symbols=symbols
    )
    assert direct_call(library)(0) == -71
    assert ctypes.CFUNCTYPE(ctypes.c_char_p)(library.address("subject_variant"))() == str(best).encode()
    assert (
        ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)(library.address("subject_set_variant"))(str(plain).encode())
        == 0
    )
    assert direct_call(library)(0) == -72


def test_an_object_does_not_depend_on_what_was_compiled_before():
    module = module_of(ARGUMENTS, s.Let("x", N), allocate("local", 1), *RandomProgram(1).block(3, False))
    first = Artifacts(module)
    outputs = first.host.object(), first.host.text()
    compiled(module_of(ARGUMENTS, failing_at(1)))
    second = Artifacts(module)
    second.host.assembly()
    assert (second.host.object(), second.host.text()) == outputs
