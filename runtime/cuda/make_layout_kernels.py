"""Writes layout_kernels.h: the GPU's side of fl_pack, fl_unpack and fl_shared_indices, compiled from the IR below.

    python runtime/cuda/make_layout_kernels.py

The runtime is built by a C compiler alone, so the PTX is kept beside it. core/layout.c says what each kernel does.
"""

from __future__ import annotations

import re
from pathlib import Path

from forgeline.codegen.cuda.kernel import entry_name
from forgeline.codegen.cuda.ptx import Assemblies
from forgeline.contract.signature import Signature
from forgeline.contract.target import OLDEST_GPU, Target
from forgeline.ir.expr import Expr, Op, binary, cast, const, eq, le, lt, maximum, minimum, ne, node, select, var
from forgeline.ir.module import Kernel, KernelBuffer, Module
from forgeline.ir.stmt import Allocate, Barrier, Memory
from forgeline.ir.types import INT32, INT64, UINT32, UINT64, Type
from forgeline.lang.element.lowering.code import Array, Code, pieces
from forgeline.lang.element.model import LARGEST_BLOCK, NO_INDEX

# The fields of fl_layout_job_t.
FIELDS = ("task", "block_size", "count", "element_stride", "scalar_stride", "words", "word_shift")
MOVING_THREADS = 256
SORT_BYTES_OF_A_THREAD = 16

_SCALARS = tuple(var(name, INT64) for name in FIELDS)
_, _BLOCK_SIZE, _COUNT, _ELEMENT_STRIDE, _SCALAR_STRIDE, _WORDS, _WORD_SHIFT = (cast(INT32, each) for each in _SCALARS)
_THREAD, _BLOCK = (node(Op.GPU_ID, INT32, (), (kind, 0)) for kind in ("thread", "block"))
_SOURCE, _RESULT = Array("source", UINT32), Array("result", UINT32)
_FIRST = _BLOCK * _BLOCK_SIZE
_OWN_COUNT = minimum(_COUNT - _FIRST, _BLOCK_SIZE)


def _move_words(code: Code, *, is_packing: bool) -> None:
    """Neighbouring threads take neighbouring words of the packed array."""
    plain, packed = (_SOURCE, _RESULT) if is_packing else (_RESULT, _SOURCE)
    with code.loop("chunk", 0, pieces(_WORDS, 4)) as chunk:
        width_shift = code.let(minimum(_WORDS - chunk * 4 - 1, 2))
        with code.loop("turn", 0, pieces(binary(Op.SHL, _OWN_COUNT, width_shift) - _THREAD, MOVING_THREADS)) as turn:
            word = code.let(binary(Op.SHL, _FIRST, width_shift) + turn * MOVING_THREADS + _THREAD)
            element = code.let(binary(Op.SHR, word, width_shift))
            k = code.let(chunk * 4 + word - binary(Op.SHL, element, width_shift))
            within = binary(Op.SHR, k, _WORD_SHIFT) * _SCALAR_STRIDE + (k & _WORD_SHIFT)
            here, there = packed.at(chunk * 4 * _COUNT + word), plain.at(element * _ELEMENT_STRIDE + within)
            if is_packing:
                code.add(here.store(there.load_if(lt(k, _WORDS), 1)))
            else:
                with code.when(lt(k, _WORDS)):
                    code.add(there.store(here.load()))


def _shared(code: Code, name: str, type_: Type, offset: Expr) -> Array:
    code.add(Allocate(name, type_, cast(INT64, _BLOCK_SIZE), memory=Memory.SHARED, offset=offset))
    return Array(name, type_)


def _exchanged(code: Code, memory: Array, own: Expr, other: Expr) -> Expr:
    code.add(memory.at(_THREAD).store(own), Barrier())
    fetched = code.let(memory.at(other).load())
    code.add(Barrier())
    return fetched


def _share_indices(code: Code) -> None:
    """A bitonic sort of each index together with its position, and then a running count of the distinct ones."""
    keys = _shared(code, "keys", UINT64, const(0))
    counts, places = (_shared(code, name, INT32, _BLOCK_SIZE * at) for name, at in (("counts", 8), ("places", 12)))
    is_active = code.let(lt(_THREAD, _OWN_COUNT))
    given = _SOURCE.at(select(is_active, _FIRST + _THREAD, 0) * _ELEMENT_STRIDE).load_if(is_active, 1)
    index = select(is_active, minimum(given, NO_INDEX - 1), NO_INDEX)
    key = code.cell(binary(Op.SHL, cast(UINT64, index), 32) | cast(UINT64, _THREAD))
    size = code.cell(const(2))
    with code.repeat(le(size.value, _BLOCK_SIZE)):
        distance = code.cell(binary(Op.SHR, size.value, 1))
        with code.repeat(lt(0, distance.value)):
            own = code.let(key.value)
            other = _exchanged(code, keys, own, binary(Op.XOR, _THREAD, distance.value))
            keeps_smaller = eq(eq(_THREAD & distance.value, 0), eq(_THREAD & size.value, 0))
            code.add(key.set(select(keeps_smaller, minimum(own, other), maximum(own, other))))
            code.add(distance.set(binary(Op.SHR, distance.value, 1)))
        code.add(size.set(size.value * 2))
    own = code.let(key.value)
    earlier = _exchanged(code, keys, own, maximum(_THREAD - 1, 0))
    index, order = code.let(binary(Op.SHR, own, 32)), code.let(cast(INT32, own & LARGEST_BLOCK - 1))
    is_new = code.let(is_active & ne(index, binary(Op.SHR, earlier, 32)))
    place, distance = code.cell(cast(INT32, is_new)), code.cell(const(1))
    with code.repeat(lt(distance.value, _BLOCK_SIZE)):
        before = _exchanged(code, counts, code.let(place.value), maximum(_THREAD - distance.value, 0))
        code.add(place.set(place.value + select(le(distance.value, _THREAD), before, 0)))
        code.add(distance.set(distance.value * 2))
    code.add(places.at(order).store(place.value), counts.at(_THREAD).store(place.value), Barrier())
    with code.when(is_active):
        with code.when(is_new | eq(_THREAD, 0)):
            code.add(_RESULT.at((_FIRST + place.value) * 2).store(index))
        with code.when(lt(counts.at(_BLOCK_SIZE - 1).load(), _THREAD)):
            code.add(_RESULT.at((_FIRST + _THREAD) * 2).store(const(NO_INDEX, UINT32)))
        code.add(_RESULT.at((_FIRST + _THREAD) * 2 + 1).store(places.at(_THREAD).load() | binary(Op.SHL, order, 16)))
    with code.when(eq(_BLOCK | _THREAD, 0)):
        code.add(_RESULT.at(_COUNT * 2).store(_BLOCK_SIZE), _RESULT.at(_COUNT * 2 + 1).store(_COUNT))


def kernels() -> tuple[Kernel, ...]:
    codes = {name: Code() for name in ("fl_pack", "fl_unpack", "fl_shared_indices")}
    _move_words(codes["fl_pack"], is_packing=True)
    _move_words(codes["fl_unpack"], is_packing=False)
    _share_indices(codes["fl_shared_indices"])
    buffers = KernelBuffer("source", UINT32, False), KernelBuffer("result", UINT32, True)
    # The bound on threads keeps their registers few enough for the largest block.
    return tuple(
        Kernel(name, _SCALARS, buffers, code.finished(), (LARGEST_BLOCK, 1, 1), is_final=True)
        for name, code in codes.items()
    )


def header() -> str:
    module = Module("layout", Target.parse("x86-64-linux-cuda"), Signature(()), (), kernels=kernels(), is_flat=True)
    ptx = Assemblies(module).for_arch(OLDEST_GPU)
    for position, kernel in enumerate(module.kernels):
        ptx = ptx.replace(entry_name(module, position), kernel.name)
    lines = [" ".join(line.split()) for line in re.sub("//.*", "", ptx).splitlines() if line.strip()]
    rows = [""]
    for line in lines:
        rows += [""] if len(rows[-1]) + len(line) > 110 else []
        rows[-1] += f"{line}\\n"
    size = sum(len(line) + 1 for line in lines) + 1
    return (
        "/* Generated by make_layout_kernels.py. */\n\n"
        f"enum {{ LAYOUT_PTX_CAPABILITY = {OLDEST_GPU}, LAYOUT_PTX_BYTES = {size} }};\n\n"
        "static const char *const LAYOUT_PTX[] = {\n" + "".join(f'    "{row}",\n' for row in rows) + "};\n"
    )


if __name__ == "__main__":
    Path(__file__).with_name("layout_kernels.h").write_text(header())
