"""`main()`, called as another build system would call it."""

import sys

import pytest

from forgeline.contract.host import host_target
from tests.support.platforms import buildable, program
from tests.support.project import Project

GENERATOR = """
    import forgeline as hl
    from helper import BIAS

    x = hl.Var("x")


    @hl.alias(add_ten={"amount": 10})
    @hl.generator(name="add")
    class Add:
        amount = hl.GeneratorParam(1)
        table = hl.GeneratorParam("")
        input = hl.InputBuffer(hl.Int(32), 1)
        output = hl.OutputBuffer(hl.Int(32), 1)

        def generate(self):
            while self.amount < 0:
                pass
            extra = int(open(self.table).read()) if self.table else 0
            self.output[x] = self.input[x] + (self.amount + BIAS + extra)
            self.output.parallel(x)


    if __name__ == "__main__":
        hl.main()
"""
PROGRAM = """
    #include <stdio.h>
    #include "forgeline_runtime.h"
    #include "first.h"
    #include "second.h"

    int main(void) {
        int32_t a[] = {100}, b[1];
        fl_buffer_t *in = fl_buffer_wrap_1d(a, FL_INT32, 1), *out = fl_buffer_wrap_1d(b, FL_INT32, 1);
        if (first(in, out) || second(out, in)) return 1;
        printf("%d", a[0]);
        return 0;
    }
"""
BASELINE = str(host_target().without_features(*host_target().features))
BETTER = f"{BASELINE}-{'avx2' if host_target().arch == 'x86' else 'arm_dot_prod'}"


@pytest.fixture
def folder(tmp_path):
    return Project(tmp_path).write({"add.py": GENERATOR, "helper.py": "BIAS = 0", "main.c": PROGRAM})


def generate(folder, words, status=0, script="add.py"):
    return folder.run(sys.executable, script, *words.split(), status=status)


def written(folder, name="out"):
    return sorted(path.name for path in (folder / name).iterdir())


def link_and_run(folder, *inputs):
    includes = folder.forgeline("--include-dir").out.strip()
    folder.run(program("cc"), "main.c", "-Iout", f"-I{includes}", *inputs, "-lpthread", "-ldl", "-lm")
    return folder.run("./a.out").out


@pytest.mark.parametrize(("emit", "suffix"), [("", "a"), ("-e o,h", "o")])
def test_two_outputs_that_each_hold_the_runtime_link_into_one_program(folder, emit, suffix):
    generate(folder, f"-g add -f first -o out {emit} target=host amount=2")
    generate(folder, f"target=host -g add_ten {emit} -f second -o out")
    assert link_and_run(folder, f"out/first.{suffix}", f"out/second.{suffix}") == "112"


def test_code_without_a_runtime_links_with_a_standalone_one(folder):
    generate(folder, f"-g add -f first -o out target={BETTER}-no_runtime,{BASELINE}-no_runtime")
    generate(folder, "-g add -f second -o out -e object,c_header target=host-no_runtime")
    assert "U fl_rt_parallel_for" in folder.run(program("nm"), "out/second.o").out
    for kind, runtime in (("static_library", "out/rt.a"), ("object", "out/rt.o")):
        generate(folder, f"-r rt -o out -e {kind} target=host")
        assert link_and_run(folder, "out/first.a", "out/second.o", runtime) == "102"


@pytest.mark.parametrize(
    "words",
    [
        "-g add -e o,static_library,h,assembly,llvm_assembly,bitcode,stmt,stmt_html,python_extension target=host",
        f"-g add_ten -n base -r rt -e o,h,stmt target={BETTER},{BASELINE}",
        "-g add -f a::b -e static_library,o,h target=x86-64-windows-no_runtime-c_plus_plus_name_mangling",
    ],
)
def test_files_get_the_names_that_halide_gives_them(folder, words):
    pytest.importorskip("halide")
    buildable("windows-x86_64")
    folder.write({"peer.py": GENERATOR.replace("import forgeline", "import halide"), "theirs/.keep": ""})
    generate(folder, f"{words} -o theirs", script="peer.py")
    generate(folder, f"{words} -o out")
    assert [".keep", *written(folder)] == written(folder, "theirs")


def test_an_object_for_32_bit_ios_comes_without_the_runtime_and_says_so(folder):
    assert "runtime is left out" in generate(folder, "-g add -o out -e object target=arm-32-ios-armv7s").err
    assert (folder / "out/add.o").read_bytes().startswith(b"\xce\xfa\xed\xfe\x0c\0\0\0\x0b")


def test_the_python_extension_source_builds_a_module(folder):
    generate(folder, "-g add_ten -o out -e static_library,python_extension target=host")
    folder.run(program("c++"), "-shared", "-fPIC", "out/add_ten.py.cpp", "out/add_ten.a", "-o", "add_ten.so")
    script = "import add_ten, numpy; out = numpy.zeros(2, 'i'); add_ten.add_ten(numpy.int32([1, 2]), out); print(out)"
    assert folder.run(sys.executable, "-c", script).out == "[11 12]\n"


def test_ninja_reruns_the_generator_when_an_import_or_a_file_that_it_opened_changes(folder):
    ninja = program("ninja")
    rules = f"""
        rule generate
          command = "{sys.executable}" add.py -g add -o out -e stmt --depfile $out.d target=host "table=a $$#1.txt"
          depfile = $out.d
        build out/add.stmt: generate
    """
    folder.write({"build.ninja": rules.replace("$$#", "\\$$#"), "a $#1.txt": "1000"}).run(ninja)
    for change, total in [({"helper.py": "BIAS = 20"}, "1021"), ({"a $#1.txt": "3000"}, "3021")]:
        assert "no work to do" in folder.run(ninja).out
        folder.write(change).run(ninja)
        assert total in (folder / "out/add.stmt").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-o out target=host", "the generators are: add, add_ten"),
        ("-g addd -o out target=host", "did you mean 'add'"),
        ("-g add target=host", "with -o"),
        ("-g add -o out", "name a target"),
        ("-g add -o out target=host amount=1 amount=2", "'amount' is given twice"),
        ("-g add -o out target=host amont=1", "did you mean 'amount'"),
        ("-g add -o out target=host amount=1.5", "amount"),
        ("-g add -o out target=host table=absent.txt", "add.py:18: FileNotFoundError"),
        ("-g add -o out target=x86-64-linux,x86-64-linux-avx2", "can never be chosen"),
        ("-g add -o out target=x86-64-linux-avx2,arm-64-linux", "one architecture"),
        ("-g add -o out target=hexagon-32-qurt", "is not supported"),
        ("-g add -o out -e c_source target=host", "'c_source' is not supported"),
        ("-g add -o out -f 2x target=host", "cannot name a function"),
        ("-g add -o out -r add target=host", "would both be add.a"),
        ("-g add -o out -t 0.2 target=host amount=-1", "stopped after 0.2 s"),
    ],
)
def test_a_bad_command_gets_a_message_and_writes_nothing(folder, words, message):
    error = generate(folder, words, status=1).err
    assert message in error and "forgeline/" not in error
    assert not (folder / "out").exists()
