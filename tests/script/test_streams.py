"""Streams from Python, C and C++, and through the build rules."""

import gc
import importlib.util
import weakref

import numpy as np
import pytest

import forgeline as fl
from forgeline.contract.resources import runtime_dir
from forgeline.contract.runtime_files import CORE
from forgeline.driver.compile import compile_definition
from forgeline.lang.target import compiler_target
from tests.support.c_runtime import STRICT, compile_in
from tests.support.platforms import buildable, program
from tests.support.project import Project
from tests.support.scripts import PREAMBLE, load

HOST = compiler_target("host", "")
SUMS = """\
@fl.stream
def sums(data: Ints, divisor: Long = 1) -> Iterator[tuple[Long, bool]]:
    history = np.zeros(len(data), np.int32)
    recent = [0, 0]
    total = 0
    for i in range(len(data)):
        scratch = [data[i], 1]
        doubled = 2 * scratch[0]
        history[i] = recent[i % 2] = doubled
        total += history[i // 2] + recent[0]
        yield total // (divisor + i), doubled > 4
"""
DATA = np.array([1, 2, 3, 4, 5], np.int32)


@pytest.fixture(scope="module")
def sums():
    return load(SUMS).sums


def test_the_state_has_the_arguments_and_only_what_is_live_across_a_yield(sums):
    fields = [(field.name.partition("$")[0], field.role, field.count) for field in sums.descriptor.signature.state]
    arguments = [("resume", "value", 1), ("data", "buffer", 1), ("divisor", "value", 1)]
    assert fields == [
        *arguments,
        ("total", "value", 1),
        ("i", "value", 1),
        ("array", "memory", 1),
        ("array", "value", 2),
    ]


def test_an_iterator_keeps_its_arrays_until_it_ends(sums):
    data = DATA.copy()
    alive, items = weakref.ref(data), sums(data)
    del data
    gc.collect()
    assert iter(items) is items and list(items) == list(sums.py_func(DATA))
    assert alive() is None and next(items, None) is None


def test_an_iterator_runs_no_further_than_it_is_asked(sums):
    data = DATA.copy()
    ours, plain = sums(data), sums.py_func(data)
    for i in range(4):
        assert next(ours) == next(plain)
        data[i + 1] += 10
    ours.close()
    assert list(ours) == []


def test_an_error_ends_an_iterator(sums):
    items = sums(DATA, divisor=-1)
    assert next(items) == (-4, False)
    with pytest.raises(fl.ForgelineError, match="sums: division by zero"):
        next(items)
    assert list(items) == []
    with pytest.raises(fl.ForgelineError, match="int32"):
        sums(DATA.astype(np.uint8))


ABANDON = r"""
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include "forgeline_runtime.h"
#include "sums.h"

static int held;
static void *take(size_t bytes) { return held++, malloc(bytes); }
static void give_back(void *memory) { held--, free(memory); }

int main(void) {
    int32_t numbers[] = {1, 2, 3, 4, 5};
    fl_buffer_t *data = fl_buffer_wrap_1d(numbers, FL_INT32, 5);
    sums_state *state = malloc(sizeof *state);
    int64_t totals[4];
    bool flags[4];
    fl_set_allocator(take, give_back);
    for (int wanted = 0; wanted <= 7; wanted++) {
        assert(sums_init(state, data, 1) == 0 && state->resume == 0);
        for (int i = 0; i < wanted; i++) assert(sums_next(state, totals, flags) == (i < 5));
        assert(held == (wanted >= 1 && wanted <= 5));
        sums_finalize(state);
        sums_finalize(state);
        assert(held == 0 && state->resume == -1 && sums_next(state, totals, flags) == 0);
    }
    assert(sums_init(state, data, -1) == 0 && sums_fill(state, 4, totals, flags) == FL_ERROR_ZERO_DIVISOR);
    assert(held == 0 && sums_next(state, totals, flags) == 0);
    assert(sums_init(state, NULL, 1) == FL_ERROR_NULL_ARGUMENT && sums_next(state, totals, flags) == 0);
    sums_finalize(state);
    assert(sums_init(NULL, data, 1) == FL_ERROR_NULL_ARGUMENT);
    assert(sums_init(state, data, 1) == 0 && sums_fill(state, -3, totals, flags) == 0);
    for (int count; (count = sums_fill(state, 4, totals, flags)) > 0;) {
        for (int i = 0; i < count; i++) printf("%d %d\n", (int)totals[i], flags[i]);
    }
    free(state);
    fl_buffer_free(data);
    return held;
}
"""


def expected_lines(sums):
    return [f"{total} {int(flag)}" for total, flag in sums.py_func(DATA)]


def test_a_stream_can_be_abandoned_at_every_point_under_the_address_sanitizer(sums, tmp_path):
    files = compile_definition(sums._fl_entry.define(HOST), "sums", emit=["object", "c_header"])
    project = Project(tmp_path).write({"sums.o": files["object"], "sums.h": files["c_header"], "main.c": ABANDON})
    sources = ["main.c", "sums.o", runtime_dir() / CORE]
    compile_in(
        tmp_path, "cc", "-std=c99", *STRICT, "-fsanitize=address", *sources, "-pthread", "-ldl", "-lm", "-o", "main"
    )
    assert project.run("./main").out.splitlines() == expected_lines(sums)


RANGE = r"""
#include <cstdio>
#include "forgeline_runtime.h"
#include "last.h"
#include "sums.h"

int main() {
    int32_t numbers[] = {1, 2, 3, 4, 5};
    fl_buffer_t *data = fl_buffer_wrap_1d(numbers, FL_INT32, 5);
    for (auto [total, flag] : a::b::sums(data, 1)) std::printf("%d %d\n", int(total), flag);
    auto failing = a::b::sums(data, -1);
    auto moved = std::move(failing);
    int64_t total = 0;
    int32_t count = 0;
    if (std::distance(moved.begin(), moved.end()) != 1 || a::last(data, &total, &count) != 0) return 1;
    std::printf("%d %d %d\n", moved.status(), int(total), count);
}
"""
LAST = """
@fl.function
def last(data: Ints) -> tuple[Long, int]:
    total: Long = 0
    for total, _ in sums(data):
        pass
    return total, len(data)
"""


def test_rules_build_a_range_for_cpp_and_an_iterator_for_python(sums, tmp_path):
    project = Project(tmp_path).write({"scripts.py": PREAMBLE + SUMS + LAST, "main.cpp": RANGE})
    project.rules("""
        env.GeneratorLibrary(name="sums", srcs=["scripts.py"], namespace="a::b")
        env.GeneratorLibrary(name="last", srcs=["scripts.py"], namespace="a")
        env.CcBinary(name="main", srcs=["main.cpp"], deps=[":sums", ":last"], copts=["-std=c++17", "-Wall", "-Werror"])
        env.PyExtension(name="scripted", deps=[":sums", ":last"])
    """)
    project.scons()
    final = list(sums.py_func(DATA))[-1][0]
    assert project.run("build/host/main").out.splitlines() == [*expected_lines(sums), f"-103 {final} 5"]

    spec = importlib.util.spec_from_file_location("scripted", project / "build/host/scripted.abi3.so")
    extension = importlib.util.module_from_spec(spec)
    assert list(extension.sums(DATA)) == list(sums.py_func(DATA)) and extension.last(DATA) == (final, 5)
    assert "divisor: int = ...) -> Iterator[tuple[int, bool]]" in (project / "build/host/scripted.pyi").read_text()

    np.save(project / "data.npy", DATA)
    assert f"result: ({final}, 5)" in project.forgeline("run", "//:last", "data=data.npy", "--seconds=0.01").out
    shown = ", ".join(f"({total}, {flag})" for total, flag in sums.py_func(DATA))
    assert f"result: {shown}\n" in project.forgeline("run", "//:sums", "data=data.npy", "--seconds=0.01").out

    project.edit("scripts.py", "    total = 0\n", "    # So far.\n    total = 0\n")
    assert project.scons().ran("compile") == []


def test_javascript_gets_a_generator_from_webassembly(sums, tmp_path):
    buildable("wasm32-wasi")
    project = Project(tmp_path).write({"scripts.py": PREAMBLE + SUMS + LAST})
    project.rules("""
        env.GeneratorLibrary(name="sums", srcs=["scripts.py"], namespace="a::b")
        env.GeneratorLibrary(name="last", srcs=["scripts.py"])
        env.CcSharedLibrary(name="scripted", deps=[":sums", ":last"])
    """)
    project.scons("--platforms=wasm32-wasi")
    script = """
        import("./build/wasm32-wasi/scripted.mjs").then((module) => module.default()).then(({ sums, last }) => {
            const data = Int32Array.of(1, 2, 3, 4, 5);
            for (const [total, flag] of sums(data, 1)) console.log(`${total} ${+flag} ${last(data)[1]}`);
        })
    """
    assert project.run(program("node"), "-e", script).out.splitlines() == [f"{each} 5" for each in expected_lines(sums)]
