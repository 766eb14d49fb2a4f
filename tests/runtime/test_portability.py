import pytest

from forgeline.contract import runtime_files, toolchain, tools
from forgeline.contract.features import CPU_FEATURES
from forgeline.contract.host import host_target
from forgeline.contract.resources import runtime_dir
from forgeline.run.runtime_library import runtime
from tests.support.platforms import buildable

CORE, CUDA, EMULATED, PYTHON = runtime_files.CORE, runtime_files.CUDA, runtime_files.EMULATED, runtime_files.PYTHON
PARTS = {
    "linux-armv7": [CORE, PYTHON],
    "linux-riscv64": [CORE],
    "windows-x86_64": [CORE, CUDA, PYTHON],
    "macos-arm64": [CORE, CUDA, EMULATED, PYTHON],
    "android-arm64": [CORE],
    "ios-arm64": [CORE],
    "wasm32-wasi": [CORE],
}


@pytest.mark.parametrize("name", PARTS)
def test_the_runtime_compiles_without_warnings(tmp_path, name):
    platform = buildable(name)
    flags = [*runtime_files.compile_flags(platform.target), "-O0", "-Wall", "-Wextra", "-Werror"]
    for part in PARTS[name]:
        output = f"{part}.o"
        tools.run(
            platform, toolchain.compile_command(platform, str(runtime_dir() / part), output, copts=flags), tmp_path
        )
        assert b"fl_" in (tmp_path / output).read_bytes()


def test_the_runtime_finds_every_feature_that_the_host_target_has():
    assert runtime().fl_cpu_supports(str(host_target()).encode())
    assert not runtime().fl_cpu_supports(b"hexagon-32-linux")


def test_the_runtime_knows_every_feature_that_a_variant_may_need():
    sources = "".join(path.read_text() for path in runtime_dir().glob("core/cpu*.c"))
    features = CPU_FEATURES["x86"] | CPU_FEATURES["arm"] | CPU_FEATURES["riscv"]
    assert {feature for feature in features if f'{{"{feature}",' not in sources} == {"armv7s"}  # Only old iPhones.
