"""The verifier names what is wrong with malformed IR."""

import pytest

from forgeline.contract.signature import Argument, Signature
from forgeline.contract.target import Target
from forgeline.ir import expr as e
from forgeline.ir import stmt as s
from forgeline.ir import types as t
from forgeline.ir.expr import Op
from forgeline.ir.module import Module
from forgeline.ir.verifier import VerificationError, verify

X, FOUR = e.var("x"), e.ramp(e.ZERO, 1, 4)
SIGNATURE = Signature((Argument("a", "input", "int32", 1), Argument("out", "output", "int32", 1)))
SCRATCH = s.Allocate("tmp", t.INT32, e.const(1, t.INT64))

MALFORMED = {
    "variable x is not in scope": [s.If(e.TRUE, (s.Let("x", e.ONE),)), s.Evaluate(X)],
    "x is float32, not int32": [s.Let("x", e.const(1, t.FLOAT32)), s.Evaluate(X)],
    "ADD cannot make int32": [s.Evaluate(e.node(Op.ADD, t.INT32, (e.ONE, e.const(1, t.INT8))))],
    "SHUFFLE cannot make": [s.Evaluate(e.shuffle([FOUR], [0, 4]))],
    "INTRINSIC cannot make": [s.Evaluate(e.intrinsic("sqrt", t.INT32, e.ONE))],
    "SELECT cannot make": [s.Evaluate(e.node(Op.SELECT, t.INT32))],
    "a holds int32, not uint8": [s.Evaluate(e.load("a", t.UINT8, e.ZERO))],
    "a takes 1 indices, not 2": [s.Evaluate(e.load("a", t.INT32, e.ZERO, e.ZERO))],
    "a is read-only": [s.Store("a", (e.ZERO,), e.ONE)],
    "not int32 in 4 lanes": [s.Store("out", (e.ZERO,), FOUR)],
    "buffer tmp is not in scope": [SCRATCH, s.Free("tmp"), s.Store("tmp", (), e.ONE)],
    "not a live allocation of this block": [SCRATCH, s.If(e.TRUE, (s.Free("tmp"),))],
    "1 is int32, not bool": [s.While(e.ONE, ())],
    "no serial loop to leave": [s.For("x", e.ZERO, e.ONE, (s.Break(),), s.LoopKind.PARALLEL)],
    "there is no kernel k": [s.Launch("k", (e.ONE,) * 3, (e.ONE,) * 3, e.ZERO, (), ())],
}


@pytest.mark.parametrize("problem", MALFORMED)
def test_malformed_ir_is_refused(problem):
    with pytest.raises(VerificationError, match=problem):
        verify(Module("subject", Target.parse("x86-64-linux"), SIGNATURE, tuple(MALFORMED[problem])))
