import sysconfig
from pathlib import Path

import pytest

from forgeline.contract import runtime_files, toolchain, tools
from forgeline.contract.features import CPU_FEATURES
from forgeline.contract.host import host_target
from forgeline.contract.resources import runtime_dir
from forgeline.run.runtime_library import runtime
from tests.support.c_runtime import compile_in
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


SAME_AS_NVIDIAS = {
    "sizeof(cu_copy_2d_t)": "sizeof(CUDA_MEMCPY2D)",
    "offsetof(cu_copy_2d_t, to.device)": "offsetof(CUDA_MEMCPY2D, dstDevice)",
    "offsetof(cu_copy_2d_t, rows)": "offsetof(CUDA_MEMCPY2D, Height)",
    "sizeof(cu_kernel_node_t)": "sizeof(CUDA_KERNEL_NODE_PARAMS_v2)",
    "offsetof(cu_kernel_node_t, shared_bytes)": "offsetof(CUDA_KERNEL_NODE_PARAMS_v2, sharedMemBytes)",
    "offsetof(cu_kernel_node_t, parameters)": "offsetof(CUDA_KERNEL_NODE_PARAMS_v2, kernelParams)",
    "sizeof(cu_tensor_map_t)": "sizeof(CUtensorMap)",
    "CU_MAP_UINT16": "CU_TENSOR_MAP_DATA_TYPE_UINT16",
    "CU_MAP_UINT32": "CU_TENSOR_MAP_DATA_TYPE_UINT32",
    "CU_MAP_SWIZZLE_32": "CU_TENSOR_MAP_SWIZZLE_32B",
    "CU_MAP_SWIZZLE_64": "CU_TENSOR_MAP_SWIZZLE_64B",
    "CU_MAP_SWIZZLE_128": "CU_TENSOR_MAP_SWIZZLE_128B",
    "CU_MAP_FETCH_128_BYTES": "CU_TENSOR_MAP_L2_PROMOTION_L2_128B",
    "CU_DEVICE_PROCESSORS": "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT",
    "CU_DEVICE_MAJOR": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
    "CU_DEVICE_MOST_SHARED_BYTES": "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "CU_FUNCTION_DYNAMIC_SHARED_BYTES": "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES",
    "CU_POINTER_AS_SEEN_HERE": "CU_POINTER_ATTRIBUTE_DEVICE_POINTER",
    "CU_POINTER_DEVICE": "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL",
    "CU_CAPTURE_RELAXED": "CU_STREAM_CAPTURE_MODE_RELAXED",
}


def test_our_declarations_of_the_driver_agree_with_nvidias_header(tmp_path):
    headers = sorted(Path(sysconfig.get_path("purelib")).glob("nvidia/*/include/cuda.h"))
    header = headers[0] if headers else pytest.skip("needs the cuda extra")
    (tmp_path / "same.c").write_text(
        '#include "cuda/driver.h"\n'
        f'#define CU_STREAM_NON_BLOCKING NVIDIAS_NON_BLOCKING\n#include "{header}"\n'
        "#define MENTION(member, symbol, parameters) + sizeof &symbol\nsize_t all = 0 CU_FUNCTIONS(MENTION);\n"
        + "".join(f'_Static_assert((int){ours} == (int){theirs}, "");\n' for ours, theirs in SAME_AS_NVIDIAS.items())
    )
    compile_in(tmp_path, "cc", "-fsyntax-only", "same.c")
