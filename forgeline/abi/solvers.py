"""A solver from outside: what its header declares, its class in an extension, and what it tells the runtime."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from forgeline.abi.describe import describe
from forgeline.abi.metadata import Integer, Pointer, Record
from forgeline.abi.scalars import SCALAR_TYPES
from forgeline.contract.signature import Signature
from forgeline.contract.solver_shape import Method, SolverShape


def struct_tag(name: str, namespace: str) -> str:
    """The struct is in no namespace, so its tag spells out the solver's."""
    return "".join(f"{part}_" for part in namespace.split("::") if part) + f"{name}_solver"


def element_type(shape: SolverShape, method: Method) -> str:
    return shape.type if method.width else "uint32"


def _declaration(shape: SolverShape, name: str, method: Method) -> str:
    array = f"{'' if method.action == 'get' else 'const '}{SCALAR_TYPES[element_type(shape, method)].c_name} *"
    size = f" `values` is count rows of {method.width}." if method.width else ""
    parameters = f"{name}_t *solver, {array}{'values' if method.width else 'indices'}, int32_t count"
    return f"/* {method.doc}{size} */\nint {name}_{method.name}({parameters});"


def declarations(shape: SolverShape, name: str, namespace: str) -> str:
    methods = "\n".join(_declaration(shape, name, method) for method in shape.methods)
    return f"""\
typedef struct {struct_tag(name, namespace)} {name}_t;

/* NULL if there is no memory. One thread at a time may use a solver. */
{name}_t *{name}_create(void);
void {name}_destroy({name}_t *solver);

/* Arrays are in host memory, and are copied. */

{methods}

/* Minimise the cost, from the present values. `options` (see fl_solver_defaults) and `summary` may be NULL.
 * Meeting a NaN is no error: it is the summary's reason, and the values are the last good ones. */
int {name}_solve({name}_t *solver, const fl_solver_options_t *options, fl_solver_summary_t *summary);"""


def class_arguments(signature: Signature, name: str) -> tuple[str, str, str, Sequence[tuple[str, str, int, str]]]:
    """The first arguments of `solver_class`."""
    assert signature.solver is not None
    methods = [(each.name, each.action, each.width, each.doc) for each in signature.solver.methods]
    return name, "\n".join(describe(signature)), signature.solver.type, methods


def class_source(signature: Signature, name: str) -> str:
    """Python for `fl_py_run`, which adds the class to an extension."""
    text = Path(__file__).with_name("solver_class.py").read_text(encoding="utf-8")
    return f"{text}\nmodule.{name} = solver_class(*{class_arguments(signature, name)!a}, addresses, module.Error)\n"


STUB_PREAMBLE = """\
from collections.abc import Callable
from typing import NamedTuple, Self

class _Progress(NamedTuple):
    iteration: int
    linear_iterations: int
    cost: float
    trial_cost: float
    damping: float
    is_accepted: bool

class _Summary(NamedTuple):
    initial_cost: float
    final_cost: float
    iterations: int
    linear_iterations: int
    reason: str
    bytes: int
    @property
    def converged(self) -> bool: ...

class _Solver:
    dtype: str
    @classmethod
    def create(cls) -> Self: ...
    def solve(self, *, progress: Callable[[_Progress], object] | None = None, **options: float) -> _Summary: ...
    def destroy(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *failure: object) -> None: ...
"""


def class_stub(shape: SolverShape, name: str) -> str:
    lines = [f"class {name}(_Solver):"]
    for method in shape.methods:
        rest = ") -> Any" if method.action == "get" else ", values: Any, /) -> None"
        lines += [f"    def {method.name}(self{rest}:", f'        """{method.doc}"""']
    return "\n".join(lines) + "\n"


def _integers(*numbers: int) -> tuple[Integer, ...]:
    return tuple(Integer(32, number) for number in numbers)


def description(shape: SolverShape) -> Record:
    """An `fl_rt_solver_shape_t`."""
    operands = [operand for factor in shape.factors for operand in factor.operands]
    firsts = itertools.accumulate((len(factor.operands) for factor in shape.factors), initial=0)
    tables: tuple[list[tuple[Any, ...]], ...] = (
        [(each.name, each.size, each.stride, each.work, each.row) for each in shape.pools],
        [(each.name, first, len(each.operands)) for each, first in zip(shape.factors, firsts, strict=False)],
        [(each.name, each.code, each.size, each.stride, each.pool, each.kept) for each in operands],
    )
    counts = _integers(SCALAR_TYPES[shape.type].packed, shape.lanes, *map(len, tables), int(shape.is_on_device))
    rows = (tuple(Record((Pointer(row[0]), *_integers(*row[1:]))) for row in table) for table in tables)
    return Record((*counts, *(Pointer(Record(table)) for table in rows)))
