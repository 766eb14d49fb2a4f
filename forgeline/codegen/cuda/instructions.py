"""`Instruction` statements: as inline PTX, or as calls to the emulated device.

Both get the same matrix descriptors, which the emulated device decodes bit by bit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from forgeline.codegen.emit.addresses import first_address, split_index
from forgeline.codegen.emit.function import Function
from forgeline.codegen.llvm.syntax import Value, i32, i64
from forgeline.ir.expr import Expr, Op
from forgeline.ir.instructions import INSTRUCTIONS, MATRIX_OPTIONS, MOST_BOX_RANK, steps
from forgeline.ir.stmt import Instruction

_NUMBERS = {name: number for number, name in enumerate(INSTRUCTIONS)}
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}
_CONSTRAINTS = {"i32": "r", "i64": "l", "float": "f"}
_NEW_LINE = r"\0A\09"
_SHARED_POINTER = "ptr addrspace(3)"
_Offset = Callable[[Value], Value]  # From a pointer into shared memory to its int32 address there.


def _pointer(fn: Function, operand: Expr) -> Value:
    if operand.op is Op.VAR:
        return fn.lookup(operand.data)
    return first_address(fn, operand.data, fn.program.element_types[operand.data], split_index(fn, operand.args[0]))


def _is_pointer(operand: Expr) -> bool:
    return operand.type.kind == "handle"


def _descriptor(fn: Function, matrix: Expr, options: Sequence[int], offset_of: _Offset) -> Value:
    """The constant part of the address is added last, so that the matrices of one tile share the rest."""
    swizzle, group_bytes, panel_bytes, _ = options
    type_, index = fn.program.element_types[matrix.data], split_index(fn, matrix.args[0])
    start = offset_of(first_address(fn, matrix.data, type_, index._replace(offset=0)))
    field = fn.pure("i32", f"and {fn.pure('i32', f'lshr {start}, 4')}, {(1 << 14) - 1}")
    low = fn.pure("i32", f"add {field}, {(index.offset * type_.bytes >> 4) + (panel_bytes >> 4 << 16)}")
    high = (_SWIZZLE_MODES[swizzle] << 30 | group_bytes >> 4) << 32
    return fn.pure("i64", f"or {fn.convert('zext', low, 'i64')}, {high - (high >> 63 << 64)}")


def _descriptors(fn: Function, stmt: Instruction, offset_of: _Offset) -> list[Value]:
    """Those of a group product: the right matrix's, and the left's unless that is in registers."""
    size, options = len(MATRIX_OPTIONS), stmt.options[2:]
    groups = [options[start : start + size] for start in range(0, len(options), size)]
    return [_descriptor(fn, matrix, group, offset_of) for matrix, group in zip(stmt.operands[2:], groups, strict=False)]


def emulate_instruction(thread: Value, fn: Function, stmt: Instruction) -> None:
    def word(operand: Expr) -> Value:
        if _is_pointer(operand):
            return fn.convert("ptrtoint", _pointer(fn, operand), "i64")
        return fn.convert("zext", fn.value(operand), "i64")

    def offset_of(pointer: Value) -> Value:
        return fn.call("i32", "fl_rt_emulated_shared_offset", pointer)

    for step in steps(stmt):
        words = [word(operand) for operand in step.operands]
        if step.name.startswith("group_product"):
            descriptors = _descriptors(fn, step, offset_of)
            words[2 : 2 + len(descriptors)] = descriptors
        if step.name.endswith("_box"):
            words += [i64(0)] * (MOST_BOX_RANK - 1)
        arguments = fn.scratch([*map(i64, step.options), *words])
        fn.call("void", "fl_rt_emulated_instruction", thread, i32(_NUMBERS[step.name]), arguments)


def _operand(fn: Function, operand: Expr) -> Value:
    if not _is_pointer(operand):
        return fn.value(operand)
    pointer = _pointer(fn, operand)
    return fn.convert("ptrtoint", pointer, "i32" if pointer.type == _SHARED_POINTER else "i64")


def _registers(fn: Function, first: Expr, count: int, type_: str) -> list[Value]:
    pointer = _pointer(fn, first)
    return [fn.offset(pointer, type_, position) for position in range(count)]


def _assembly(
    fn: Function,
    text: str,
    inputs: Sequence[Value] = (),
    outputs: Sequence[Value] = (),
    type_: str = "float",
    *,
    reads_outputs: bool = True,
    is_ordered: bool = True,
) -> None:
    """`outputs` point at registers of `type_`. In the text they are $0 and up, and the inputs follow them."""
    tied = [fn.load(type_, each) for each in outputs] if reads_outputs else []
    constraints = [f"={_CONSTRAINTS[type_]}"] * len(outputs) + [_CONSTRAINTS[each.type] for each in inputs]
    constraints += [*map(str, range(len(tied))), *["~{memory}"] * is_ordered]
    result = {0: "void", 1: type_}.get(len(outputs), f"{{{', '.join([type_] * len(outputs))}}}")
    arguments = ", ".join(map(str, (*inputs, *tied)))
    call = f'call {result} asm sideeffect "{text}", "{",".join(constraints)}"({arguments}) convergent nounwind'
    if not outputs:
        fn.emit(call)
        return
    results = fn.assign(result, call)
    for position, output in enumerate(outputs):
        fn.store(results if len(outputs) == 1 else fn.assign(type_, f"extractvalue {results}, {position}"), output)


def _vector(start: int, count: int) -> str:
    return "{" + ", ".join(f"${number}" for number in range(start, start + count)) + "}"


def _element_types(stmt: Instruction) -> str:
    return "f32.bf16.bf16" if stmt.options[0] else "f32.f16.f16"


def _warp_product(fn: Function, stmt: Instruction) -> None:
    operands = ", ".join((_vector(0, 4), _vector(4, 4), _vector(8, 2), _vector(0, 4)))
    text = f"mma.sync.aligned.m16n8k16.row.col.{_element_types(stmt)}.f32 {operands};"
    words = [fn.value(each) for each in stmt.operands[1:]]
    _assembly(fn, text, words, _registers(fn, stmt.operands[0], 4, "float"), is_ordered=False)


def _load_matrices(fn: Function, stmt: Instruction) -> None:
    text = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * stmt.options[0]}.shared.b16 {_vector(0, 4)}, [$4];"
    outputs = _registers(fn, stmt.operands[0], 4, "i32")
    _assembly(fn, text, [_operand(fn, stmt.operands[1])], outputs, "i32", reads_outputs=False)


def _group_product(fn: Function, stmt: Instruction) -> None:
    """Its steps are one piece of assembly, since LLVM is slow over each that has so many operands."""
    columns, count, options = stmt.options[1], stmt.options[1] // 2, stmt.options
    heading = f"wgmma.mma_async.sync.aligned.m64n{columns}k16.{_element_types(stmt)} {_vector(0, count)}"
    lines, inputs = [f".reg .pred adds; setp.ne.b32 adds, ${count}, 0;"], [fn.value(stmt.operands[1])]
    for number, step in enumerate(steps(stmt)):
        right, *left = _descriptors(fn, step, lambda pointer: fn.convert("ptrtoint", pointer, "i32"))
        first = count + len(inputs)
        inputs += [right, *(left or map(fn.value, step.operands[3:]))]
        matrices = f"${first + 1}, ${first}" if left else f"{_vector(first + 1, 4)}, ${first}"
        transposes = f"{options[-1]}, {options[1 + len(MATRIX_OPTIONS)]}" if left else options[-1]
        lines.append(f"{heading}, {matrices}, {1 if number else 'adds'}, 1, 1, {transposes};")
    _assembly(fn, f"{{ {_NEW_LINE.join(lines)} }}", inputs, _registers(fn, stmt.operands[0], count, "float"))


def _await_products(fn: Function, stmt: Instruction) -> None:
    """Passing the accumulators through keeps LLVM from moving their uses above it."""
    count, pending = stmt.options
    outputs = [register for first in stmt.operands for register in _registers(fn, first, count, "float")]
    _assembly(fn, f"wgmma.wait_group.sync.aligned {pending};", (), outputs)


def _box_copy(fn: Function, stmt: Instruction) -> None:
    first = 3 if stmt.name == "load_box" else 2
    rank = len(stmt.operands) - first
    box = f"[${first - 1}, {_vector(first, rank)}]"
    if stmt.name == "load_box":
        rest = f"shared::cluster.global.mbarrier::complete_tx::bytes [$0], {box}, [$1]"
    else:
        rest = f"global.shared::cta.bulk_group {box}, [$0]"
    _assembly(fn, f"cp.async.bulk.tensor.{rank}d.{rest};", [_operand(fn, each) for each in stmt.operands])


def _resize_registers(fn: Function, stmt: Instruction) -> None:
    count, is_more = stmt.options
    _assembly(fn, f"setmaxnreg.{'inc' if is_more else 'dec'}.sync.aligned.u32 {count};")


_SPECIAL: dict[str, Callable[[Function, Instruction], None]] = {
    "warp_product": _warp_product,
    "load_matrices": _load_matrices,
    "group_product": _group_product,
    "group_product_of_registers": _group_product,
    "await_products": _await_products,
    "load_box": _box_copy,
    "store_box": _box_copy,
    "resize_registers": _resize_registers,
}
# `#` stands for the option.
_TEXTS = {
    "store_matrices": "stmatrix.sync.aligned.m8n8.x4.shared.b16 [$0], {$1, $2, $3, $4};",
    "copy": "cp.async.cg.shared.global [$0], [$1], 16, $2;",
    "commit_copies": "cp.async.commit_group;",
    "await_copies": "cp.async.wait_group #;",
    "partial_barrier": "bar.sync $0, $1;",
    "pass_barrier": "bar.arrive $0, $1;",
    "init_signal": "mbarrier.init.shared::cta.b64 [$0], #;",
    "arrive": "mbarrier.arrive.shared::cta.b64 _, [$0];",
    "arrive_expecting": "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;",
    "await_phase": (
        "{ .reg .pred over; again: mbarrier.try_wait.parity.shared::cta.b64 over, [$0], $1; @!over bra again; }"
    ),
    "publish_shared": "fence.proxy.async.shared::cta;",
    "commit_stores": "cp.async.bulk.commit_group;",
    "await_stores": "cp.async.bulk.wait_group.read #;",
    "meet_warp": "bar.warp.sync -1;",
    "begin_products": "wgmma.fence.sync.aligned;",
    "commit_products": "wgmma.commit_group.sync.aligned;",
}


def emit_instruction(fn: Function, stmt: Instruction) -> None:
    if stmt.name in _SPECIAL:
        _SPECIAL[stmt.name](fn, stmt)
    else:
        text = _TEXTS[stmt.name].replace("#", "".join(map(str, stmt.options)))
        _assembly(fn, text, [_operand(fn, each) for each in stmt.operands])
