"""What the runtime declares for itself of CUDA, Python and DLPack, held against their own headers."""

import re
import sysconfig
from pathlib import Path

import pytest

from forgeline.contract.resources import runtime_dir
from tests.support.c_runtime import compile_in

# Our declarations have handles as void * and enums as int, so two types agree if they are passed alike.
PASSED_ALIKE = """
#include <cstddef>
#include <cstdint>
#include <type_traits>

template <class A, class B> constexpr bool alike() {
    if constexpr (std::is_void_v<A> || std::is_void_v<B>) return std::is_void_v<A> && std::is_void_v<B>;
    else if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B>) {
        using P = std::remove_cv_t<std::remove_pointer_t<A>>;
        using Q = std::remove_cv_t<std::remove_pointer_t<B>>;
        if constexpr (std::is_scalar_v<P> && std::is_scalar_v<Q>) return alike<P, Q>();
        else return !std::is_scalar_v<P> || std::is_void_v<Q>;
    } else return sizeof(A) == sizeof(B) && std::is_floating_point_v<A> == std::is_floating_point_v<B>;
}
template <class R, class... A, class S, class... B> constexpr bool same_call(R (*)(A...), S (*)(B...)) {
    return alike<R, S>() && (alike<A, B>() && ...);
}
template <class R, class... A, class S, class... B> constexpr bool same_call(R (*)(A..., ...), S (*)(B..., ...)) {
    return alike<R, S>() && (alike<A, B>() && ...);
}
"""


def installed(pattern):
    found = sorted(Path(sysconfig.get_path("purelib")).glob(pattern))
    return found[0] if found else pytest.skip("needs the cuda extra")


def check_agreement(folder, ours, theirs, constants, structs, more, *flags):
    """`structs` gives, for each of ours, their name for it and then pairs of fields, as "ours=theirs"."""
    declared = re.findall(r"\b([A-Z][A-Z\d_]+) = ", (runtime_dir() / ours).read_text())
    assert sorted(declared) == sorted(constants)
    claims = [f"(long)ours::{name} == (long)({value})" for name, value in constants.items() if value]
    for name, description in structs.items():
        other, *fields = description.split()
        claims += [f"sizeof(ours::{name}) == sizeof({other})", f"alignof(ours::{name}) % alignof({other}) == 0"]
        for mine, _, its in (field.partition("=") for field in fields):
            claims.append(f"offsetof(ours::{name}, {mine}) == offsetof({other}, {its or mine})")
            claims.append(f"sizeof(ours::{name}{{}}.{mine}) == sizeof({other}{{}}.{its or mine})")
    checks = "".join(f"static_assert({claim});\n" for claim in claims)
    includes = f'namespace ours {{\n#include "{ours}"\n}}\n#include "{theirs}"\n'
    (folder / "same.cc").write_text(PASSED_ALIKE + includes + checks + more)
    compile_in(folder, "c++", "-std=c++17", "-fsyntax-only", f"-I{theirs.parent}", *flags, "same.cc")


def test_the_cuda_driver(tmp_path):
    header = installed("nvidia/*/include/cudaTypedefs.h")
    errors = ["INVALID_VALUE", "OUT_OF_MEMORY", "INVALID_DEVICE", "INVALID_CONTEXT", "INVALID_HANDLE", "NOT_FOUND"]
    constants = {
        "CU_SUCCESS": "CUDA_SUCCESS",
        **{f"CU_ERROR_{name}": f"CUDA_ERROR_{name}" for name in (*errors, "LAUNCH_FAILED")},
        "CU_ERROR_CAPTURE_UNSUPPORTED": "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
        "CU_DEVICE_PROCESSORS": "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT",
        "CU_DEVICE_MAJOR": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
        "CU_DEVICE_MINOR": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR",
        "CU_DEVICE_MOST_SHARED_BYTES": "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
        "CU_FUNCTION_DYNAMIC_SHARED_BYTES": "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES",
        "CU_HOST_MEMORY_MAPPED": "CU_MEMHOSTALLOC_DEVICEMAP",
        "CU_STREAM_NON_BLOCKING": "CU_STREAM_NON_BLOCKING",
        "CU_EVENT_UNTIMED": "CU_EVENT_DISABLE_TIMING",
        "CU_CAPTURE_RELAXED": "CU_STREAM_CAPTURE_MODE_RELAXED",
        "CU_POINTER_AS_SEEN_HERE": "CU_POINTER_ATTRIBUTE_DEVICE_POINTER",
        "CU_POINTER_DEVICE": "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL",
        **{f"CU_MEMORY_{side}": f"CU_MEMORYTYPE_{side}" for side in ("HOST", "DEVICE")},
        **{f"CU_MAP_UINT{bits}": f"CU_TENSOR_MAP_DATA_TYPE_UINT{bits}" for bits in (8, 16, 32)},
        **{f"CU_MAP_SWIZZLE_{size}": f"CU_TENSOR_MAP_SWIZZLE_{size}B" for size in (32, 64, 128)},
        "CU_MAP_FETCH_128_BYTES": "CU_TENSOR_MAP_L2_PROMOTION_L2_128B",
        # The hardware's limits are in no header.
        **dict.fromkeys(["CU_WARP_THREADS", "CU_BLOCK_THREADS", "CU_BLOCK_DEPTH", "CU_GRID_HEIGHT"]),
        "CU_SHARED_BYTES_UNASKED": None,
    }
    side = "from.x_bytes=srcXInBytes from.y=srcY from.memory=srcMemoryType from.host=srcHost from.device=srcDevice "
    side += "from.pitch=srcPitch "
    structs = {
        "cu_copy_2d_t": f"CUDA_MEMCPY2D {side}{side.replace('from', 'to').replace('src', 'dst')}"
        "row_bytes=WidthInBytes rows=Height",
        "cu_kernel_node_t": "CUDA_KERNEL_NODE_PARAMS_v2 function=func grid[0]=gridDimX block[0]=blockDimX "
        "shared_bytes=sharedMemBytes parameters=kernelParams extra kernel=kern context=ctx",
        "cu_tensor_map_t": "CUtensorMap opaque",
    }
    # This header has a type for each version of a function, named for the release that brought it.
    releases = re.findall(r"\*PFN_(\w+?)_v(\d+)\)", header.read_text())
    calls = ""
    for member, symbol in re.findall(r"X\((\w+), (cu\w+),", (runtime_dir() / "cuda/driver.h").read_text()):
        name = symbol.removesuffix("_v2")
        versions = sorted({int(release) for other, release in releases if other == name})
        release = versions[symbol != name]
        assert release <= 12000, f"{symbol} is not in a 12.0 driver"
        calls += f"static_assert(same_call(ours::fl_rt_driver_t{{}}.{member}, PFN_{name}_v{release}()));\n"
    check_agreement(tmp_path, "cuda/driver.h", header, constants, structs, calls)


def test_the_stable_abi_of_python_3_11(tmp_path):
    header = Path(sysconfig.get_path("include"), "Python.h")
    if not header.exists():
        pytest.skip("needs Python's headers")
    constants = {
        "METH_FASTCALL_WITH_KEYWORDS": "METH_FASTCALL | METH_KEYWORDS",
        "PYBUF_RECORDS_RO": "PyBUF_RECORDS_RO",
        "STABLE_ABI_VERSION": "PYTHON_ABI_VERSION",
        "SLOT_DEALLOC": "Py_tp_dealloc",
        "SLOT_ITER": "Py_tp_iter",
        "SLOT_NEXT": "Py_tp_iternext",
        "SLOT_METHODS": "Py_tp_methods",
        "NO_INSTANTIATION": "Py_TPFLAGS_DISALLOW_INSTANTIATION",
        "PRINT_AS_STR": "Py_PRINT_RAW",
    }
    structs = {
        "PyObject": "PyObject type=ob_type",
        "Py_buffer": "Py_buffer buf obj len itemsize readonly ndim format shape strides suboffsets",
        "PyMethodDef": "PyMethodDef name=ml_name call=ml_meth flags=ml_flags documentation=ml_doc",
        "PyModuleDef": "PyModuleDef name=m_name documentation=m_doc state_bytes=m_size methods=m_methods free=m_free",
        "PyType_Slot": "PyType_Slot slot value=pfunc",
        "PyType_Spec": "PyType_Spec name bytes=basicsize item_bytes=itemsize flags slots",
    }
    # Under Py_LIMITED_API, the header declares only what that version's stable ABI has.
    symbols = """
        #define FUNCTION(result, name, parameters) static_assert(same_call((result(*) parameters) nullptr, &name));
        #define EXCEPTION(name) static_assert(sizeof PyExc_##name);
        PYTHON_FUNCTIONS(FUNCTION) PYTHON_EXCEPTIONS(EXCEPTION)
    """
    check_agreement(tmp_path, "python/api.h", header, constants, structs, symbols, "-DPy_LIMITED_API=0x030b0000")


def test_dlpack(tmp_path):
    constants = {
        "DLPACK_CPU": "kDLCPU",
        "DLPACK_CUDA": "kDLCUDA",
        "DLPACK_PINNED": "kDLCUDAHost",
        "DLPACK_MANAGED": "kDLCUDAManaged",
        "DLPACK_BOOL": "kDLBool",
        "DLPACK_READ_ONLY": "DLPACK_FLAG_BITMASK_READ_ONLY",
        "DLPACK_COPIED": "DLPACK_FLAG_BITMASK_IS_COPIED",
        "DLPACK_MAJOR": "DLPACK_MAJOR_VERSION",
    }
    structs = {
        "dlpack_tensor_t": "DLTensor data device_type=device.device_type device_id=device.device_id axes=ndim "
        "code=dtype.code bits=dtype.bits lanes=dtype.lanes shape strides byte_offset",
        "dlpack_versioned_t": "DLManagedTensorVersioned major=version.major minor=version.minor flags tensor=dl_tensor",
    }
    codes = {"INT": "Int", "UINT": "UInt", "FLOAT": "Float", "HANDLE": "OpaqueHandle", "BFLOAT": "Bfloat"}
    more = '#include "forgeline_runtime.h"\nstatic_assert(offsetof(DLManagedTensor, dl_tensor) == 0);\n'
    more += "".join(f"static_assert((int)FL_CODE_{ours} == (int)kDL{theirs});\n" for ours, theirs in codes.items())
    check_agreement(tmp_path, "python/dlpack.h", installed("cuda/core/**/dlpack.h"), constants, structs, more)
