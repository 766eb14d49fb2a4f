"""The projects that are timed: the same generators under our rules and under Halide's, and a bare SCons graph."""

import importlib.util
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.build.timing import run
from benchmarks.workloads import ROOT

LARGEST = "generators/enhance/local_laplacian.py"
LARGEST_NAME = "local_laplacian"
SCONS = (sys.executable, "-m", "SCons", "-Q", f"-j{len(os.sched_getaffinity(0))}")

_LIBRARIES_IN_A_PACKAGE = 50

_SMALL_GENERATOR = """\
import forgeline as fl

x, y = fl.Var("x"), fl.Var("y")


@fl.generator(name="{name}")
class Smooth:
    input = fl.InputBuffer(fl.UInt(16), 2)
    output = fl.OutputBuffer(fl.UInt(16), 2)

    def generate(self):
        across = fl.Func("across")
        across[x, y] = (self.input[x, y] + self.input[x + 1, y] + {constant}) // 2
        self.output[x, y] = (across[x, y] + across[x, y + 1]) // 2
        lanes = self.natural_vector_size(fl.UInt(16))
        self.output.vectorize(x, lanes).parallel(y)
        across.compute_at(self.output, y).vectorize(x, lanes)
"""

# With no tools and no scanners, this is the least that SCons can do for three steps a library.
_BARE_SCONSTRUCT = """\
DefaultEnvironment(tools=[])
env = Environment(tools=[])

def copy(target, source, env):
    for node in target:
        with open(node.abspath, "wb") as file:
            file.write(source[0].get_contents())

env["BUILDERS"]["Step"] = Builder(action=Action(copy, None))
for package in {packages}:
    SConscript(package + "/SConscript", exports="env")
"""

_BARE_LIBRARY = """\
definition = env.Step("#build/{package}/{name}.definition", "{name}.py")
compiled = env.Step(["#build/{package}/{name}.o", "#build/{package}/{name}.h"], definition)
env.Step("#build/{package}/lib{name}.a", compiled[0])
"""

_CMAKE_START = """\
cmake_minimum_required(VERSION 3.28)
project(peer C CXX)
find_package(Python 3 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Halide REQUIRED COMPONENTS Python)
add_custom_target(runtimes)
add_custom_target(libraries)
"""


def small_generator(index: int, constant: int = 1) -> tuple[str, str]:
    """A path and its text. No two have one definition, so no cache could help."""
    name = f"smooth{index}"
    text = _SMALL_GENERATOR.format(name=name, constant=constant + 2 * index)
    return f"p{index // _LIBRARIES_IN_A_PACKAGE}/{name}.py", text


def small_generators(count: int) -> dict[str, str]:
    return dict(map(small_generator, range(count)))


def largest_generator() -> dict[str, str]:
    return {LARGEST: (ROOT / LARGEST).read_text()}


def _write(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def _helpers() -> dict[str, str]:
    return {f"generators/{path.name}": path.read_text() for path in (ROOT / "generators").glob("*.py")}


def _sconscripts(generators: Mapping[str, str], library: str) -> dict[str, str]:
    scripts: dict[str, str] = {}
    for path in map(Path, generators):
        script = f"{path.parent}/SConscript"
        scripts[script] = scripts.get(script, 'Import("env")\n') + library.format(name=path.stem, package=path.parent)
    return scripts


def write_ours(folder: Path, generators: Mapping[str, str]) -> Path:
    """Each file's generator has the file's name."""
    scripts = _sconscripts(generators, 'env.GeneratorLibrary(name="{name}", srcs=["{name}.py"])\n')
    packages = [os.path.dirname(script) for script in scripts]
    top = f"import forgeline_rules\n\nenv = forgeline_rules.Environment()\nenv.Packages({packages})\n"
    _write(folder, {**generators, **_helpers(), **scripts, "SConstruct": top})
    return folder


def write_bare(folder: Path, generators: Mapping[str, str]) -> Path:
    scripts = _sconscripts(generators, _BARE_LIBRARY)
    top = _BARE_SCONSTRUCT.format(packages=[os.path.dirname(script) for script in scripts])
    _write(folder, {**generators, **scripts, "SConstruct": top})
    return folder


def halide_is_missing() -> str:
    if not importlib.util.find_spec("halide"):
        return "pip install halide==21.0.0"
    return "" if _program("cmake") and _program("ninja") else 'pip install "cmake>=3.28" ninja'


def _program(name: str) -> str:
    return shutil.which(name, path=os.path.dirname(sys.executable)) or shutil.which(name) or ""


def write_halide(folder: Path, generators: Mapping[str, str], targets: Sequence[str]) -> list[str]:
    """Returns the command that builds the libraries. Configuring, and building the runtimes, is done here, untimed."""
    main = '\nif __name__ == "__main__":\n    fl.main()\n'
    start = f"import sys; sys.path.insert(0, {str(folder)!r}); import halide_peer, halide as fl"
    sources = {path: text + main for path, text in generators.items()} | _helpers()
    sources["halide_peer.py"] = (ROOT / "benchmarks" / "halide_peer.py").read_text()
    lines = [_CMAKE_START]
    for path in generators:
        lines.append(f"add_halide_generator({Path(path).stem}_generator SOURCES {path})")
    for number, target in enumerate(targets):
        lines += [
            f"add_halide_runtime(runtime{number} TARGETS {target})",
            f"add_dependencies(runtimes runtime{number})",
        ]
        for name in (Path(path).stem for path in generators):
            options = f"FROM {name}_generator GENERATOR {name} TARGETS {target} USE_RUNTIME runtime{number}"
            lines += [f"add_halide_library({name}_{number} {options})", f"add_dependencies(libraries {name}_{number})"]
    _write(folder, {path: text.replace("import forgeline as fl", start) for path, text in sources.items()})
    _write(folder, {"CMakeLists.txt": "\n".join(lines) + "\n"})
    spec = importlib.util.find_spec("halide")
    assert spec and spec.origin
    configs = ";".join(str(path) for path in Path(spec.origin).parent.glob("lib*/cmake"))
    settings = [f"-DCMAKE_PREFIX_PATH={configs}", f"-DPython_EXECUTABLE={sys.executable}", "-DCMAKE_BUILD_TYPE=Release"]
    run([_program("cmake"), "-GNinja", f"-DCMAKE_MAKE_PROGRAM={_program('ninja')}", "-Bbuild", *settings], folder)
    ninja = [_program("ninja"), "-Cbuild", SCONS[-1]]
    run([*ninja, "runtimes"], folder)
    return [*ninja, "libraries"]
