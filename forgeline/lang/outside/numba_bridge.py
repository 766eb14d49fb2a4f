"""All use of numba and numba-cuda, whose internals this relies on. Nothing here needs a GPU or a driver.

numba's front end runs when a definition is made. What the definition keeps is input for LLVM or for nvJitLink, so
compiling it later needs no numba.
"""

from __future__ import annotations

import contextlib
import inspect
import re
import types
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from forgeline.abi.scalars import SCALAR_TYPES
from forgeline.contract.errors import ForgelineError, Site
from forgeline.contract.host import host_target
from forgeline.contract.target import OLDEST_GPU, Target
from forgeline.ir.outside import DeviceObject, ObjectKind, Outside
from forgeline.lang.outside.launcher import Parameter
from forgeline.lang.outside.nvvm_text import canonical

try:
    import numba
    import numba_cuda  # noqa: F401  Without it, numba offers an older CUDA target of its own.
    from numba import cuda
    from numba.cuda import codegen, compiler, dispatcher
    from numba.cuda.core import config, sigutils
    from numba.cuda.cudadrv import linkable_code, nvrtc, nvvm
except ImportError as missing:
    raise ForgelineError(
        f"compiling code written for numba needs numba-cuda ({missing}); install it with: pip install 'forgeline[cuda]'"
    ) from None

# This numba-cuda compiles nothing without a name that NumPy 2.5 removed.
vars(np).setdefault("row_stack", lambda arrays: np.vstack(arrays))

# The front end's choices must suit every GPU; each architecture gets its own code from NVVM afterwards.
_ANY_GPU = types.SimpleNamespace(compute_capability=divmod(OLDEST_GPU, 10))
_KINDS_BY_SUFFIX: dict[str, ObjectKind] = {
    **{".ptx": "ptx", ".cubin": "cubin", ".fatbin": "fatbin", ".ltoir": "ltoir"},
    **{".o": "object", ".a": "library", ".lib": "library"},
}
_SUFFIXES_BY_CLASS = {
    **{"CUSource": ".cu", "PTXSource": ".ptx", "Cubin": ".cubin", "Fatbin": ".fatbin"},
    **{"LTOIR": ".ltoir", "Object": ".o", "Archive": ".a"},
}
_C_ENTRY = "entry"
_NEEDS_PYTHON = re.compile(r"^declare [^@]*@\"?(numba_|NRT_|_?Py)|\.const\.pickledata", re.MULTILINE)
_PLACE = re.compile(r'^File "(.*)", line (\d+):', re.MULTILINE)
_NOISE = re.compile(r"\x1b\[[\d;]*m|^Failed in \w+ mode pipeline.*\n|^During: Pass .*", re.MULTILINE)


def _eager_signatures(kernel: object) -> list[object]:
    signatures: list[object] = vars(kernel).setdefault("eager_signatures", [])
    return signatures


def work_without_gpu() -> None:
    """For a process that only builds: let modules be imported whose kernels and functions have eager signatures."""
    kernel_class = dispatcher.CUDADispatcher
    disable_compile = kernel_class.disable_compile
    dispatcher.get_current_device = lambda: _ANY_GPU
    kernel_class.compile = lambda kernel, signature: _eager_signatures(kernel).append(signature)
    kernel_class.disable_compile = lambda kernel, val=True: disable_compile(kernel, val and bool(kernel.overloads))
    kernel_class.enable_caching = lambda kernel: None
    # These read the whole environment before each compilation, which would make all of it an input.
    config.reload_config = numba.core.config.reload_config = lambda: None


@contextlib.contextmanager
def _compiling(function: Any) -> Iterator[None]:
    def capability(library: object, wanted: tuple[int, ...] | None) -> tuple[int, ...]:
        return wanted or _ANY_GPU.compute_capability

    with (
        mock.patch.object(dispatcher, "get_current_device", lambda: _ANY_GPU),
        mock.patch.object(codegen.CUDACodeLibrary, "_ensure_cc", capability),
    ):
        try:
            yield
        except ForgelineError:
            raise
        except Exception as error:  # Besides its own errors, numba raises TypeError, NotImplementedError and others.
            reason = _NOISE.sub("", str(error)).strip()
            own = site_of(function)
            lines = [int(line) for file, line in _PLACE.findall(reason) if Path(file).name == Path(own.file).name]
            site = Site(own.file, lines[0]) if lines else own
            raise ForgelineError(f"numba cannot compile {function.__name__}: {reason}", site) from None


def python_function(function: object) -> Any:
    """What `@cuda.jit` or `@njit` was put on, or the plain function itself. None for anything else."""
    plain = getattr(function, "py_func", function)
    return plain if isinstance(plain, types.FunctionType) else None


def site_of(function: object) -> Site:
    code = python_function(function).__code__
    return Site(code.co_filename, code.co_firstlineno)


def is_kernel(value: object) -> bool:
    return isinstance(value, dispatcher.CUDADispatcher) and not value.targetoptions.get("device")


class DeviceCode(NamedTuple):
    """What numba's front end made of a function and of all that it calls."""

    function: Any
    library: Any
    entry: str
    is_link_time_optimized: bool

    def modules(self, symbol: str) -> list[str]:
        """NVVM's text, in which the function is named `symbol`."""
        return canonical(self.library.llvm_strs, self.entry, symbol)

    def objects(self, symbol: str, target: Target) -> tuple[DeviceObject, ...]:
        library, modules = self.library, self.modules(symbol)
        # numba's own callback, which comes with 16-bit floats, only warns.
        callbacks = [each for each in library._setup_functions if not each.__module__.startswith("numba.")]
        if library.use_cooperative or callbacks or library.referenced_objects:
            raise ForgelineError(
                f"{self.function.__name__} uses a cooperative grid, a setup callback or a global device array, "
                "which need numba at run time; launch it from Python",
                site_of(self.function),
            )
        is_lto = self.is_link_time_optimized
        kind: ObjectKind = "ltoir" if is_lto else "ptx"
        options = library._nvvm_options | ({"gen-lto": None} if is_lto else {})
        objects = []
        with _compiling(self.function):
            linked = sorted({_read_linked(each) for each in library._linking_files})
            for arch in target.cubin_archs:
                capability = divmod(arch, 10)
                code = nvvm.compile_ir(modules, arch=nvrtc.get_arch_option(*capability), **options)
                objects.append(DeviceObject(arch, kind, bytes(code)))
                for suffix, data in linked:
                    if suffix == ".cu":
                        objects.append(DeviceObject(arch, "ltoir", _compile_cuda_c(data, capability)))
                    else:
                        objects.append(DeviceObject(arch, _KINDS_BY_SUFFIX[suffix], data))
        return tuple(objects)


def _compile_cuda_c(source: bytes, capability: tuple[int, int]) -> bytes:
    """To LTO-IR, since making PTX asks the driver for its version. NVRTC puts the working directory in its output."""
    searched = ":".join(filter(None, [str(Path.cwd()), config.CUDA_NVRTC_EXTRA_SEARCH_PATHS]))
    with mock.patch.object(config, "CUDA_NVRTC_EXTRA_SEARCH_PATHS", searched), contextlib.chdir("/"):
        compiled, _ = nvrtc.compile(source, "linked.cu", capability, ltoir=True)
    return bytes(compiled.code)


def _read_linked(item: Any) -> tuple[str, bytes]:
    """An item of `link=`: the suffix that tells its kind, and its contents."""
    if isinstance(item, linkable_code.LinkableCode):
        return _SUFFIXES_BY_CLASS[type(item).__name__], item.data.encode() if isinstance(item.data, str) else item.data
    path = Path(item)
    if path.suffix not in (".cu", *_KINDS_BY_SUFFIX):
        raise ValueError(f"{path} is not a kind of file that can be linked")
    return path.suffix, path.read_bytes()


def _parse(signature: object) -> tuple[tuple[Any, ...], Any]:
    try:
        parameters, result = sigutils.normalize_signature(signature)
    except Exception as error:  # numba evaluates the text as Python.
        raise ForgelineError(
            f'{signature!r} is not a numba signature ({error}); one looks like "void(float32, float32[::1])"'
        ) from None
    return tuple(parameters), result


def _type_name(numba_type: Any) -> str | None:
    name = "handle" if isinstance(numba_type, cuda.types.CPointer) else str(numba_type)
    return name if name in SCALAR_TYPES else None


def _parameter(name: str, numba_type: Any) -> Parameter:
    is_array = isinstance(numba_type, cuda.types.Array)
    element = _type_name(numba_type.dtype if is_array else numba_type)
    if element is None:
        raise ForgelineError(
            f"argument {name} is {numba_type}, but only booleans, integers, floats, arrays of them and pointers "
            "can be passed from C"
        )
    return Parameter(name, element, numba_type.layout, numba_type.ndim) if is_array else Parameter(name, element)


def _parameters(function: Any, numba_types: Sequence[Any]) -> tuple[Parameter, ...]:
    names = list(inspect.signature(function).parameters)
    if len(names) != len(numba_types):
        raise ForgelineError(
            f"{function.__name__} ({site_of(function)}) takes {len(names)} arguments, "
            f"but its signature gives {len(numba_types)} types"
        )
    return tuple(map(_parameter, names, numba_types))


class CompiledKernel(NamedTuple):
    parameters: tuple[Parameter, ...]
    code: DeviceCode
    most_registers: int


def compile_kernel(kernel: Any, signature: str) -> CompiledKernel:
    """An empty signature stands for the one that `@cuda.jit` was given."""
    function, eager = kernel.py_func, _eager_signatures(kernel)
    if not signature and len(eager) != 1:
        raise ForgelineError(f"@cuda.jit gives {function.__name__} {len(eager)} signatures; give one in kernels")
    numba_types, result = _parse(signature or eager[0])
    if result not in (None, cuda.types.void):
        raise ForgelineError(f"the signature of {function.__name__} returns {result}, but a kernel returns void")
    if kernel.targetoptions.get("debug"):
        message = f"{function.__name__} has debug=True, whose exceptions only Python can raise; remove it"
        raise ForgelineError(message, site_of(function))
    parameters = _parameters(function, numba_types)
    # Line numbers would put paths in the output. numba appends to the list of files, so it gets a copy.
    options = {**kernel.targetoptions, "lineinfo": False, "link": list(kernel.targetoptions.get("link") or ())}
    with _compiling(function):
        compiled = dispatcher._Kernel(function, numba_types, **options)
    code = DeviceCode(function, compiled.library, compiled.entry_name, bool(options["lto"]))
    return CompiledKernel(parameters, code, options.get("max_registers") or 0)


def scalar_types(function_name: str, signature: object) -> tuple[str, list[str]]:
    """The names of the types of the result and of the parameters."""
    numba_types, result = _parse(signature)
    # numba passes a boolean and a 16-bit float in one way on the CPU and in another on the GPU.
    names = [_type_name(each) for each in (result, *numba_types)]
    if any(name in (None, "handle", "float16", "bfloat16") for name in names) or "bool" in names[1:]:
        raise ForgelineError(
            f"{function_name} must take integers, float32 and float64, and return one of those or a boolean, "
            f"but its signature is {signature}"
        )
    return str(names[0]), list(map(str, names[1:]))


def declare_device_function(symbol: str, signature: object, ptx: str) -> Any:
    return cuda.declare_device(symbol, signature, link=cuda.PTXSource(ptx.encode(), name="forgeline.ptx"))


def compile_function(function: Any, signature: object, name: str, site: Site | None, target: Target) -> Outside:
    """For both sides of a target. A side that fails is an error only once the function is called there."""
    parameters, result = _parse(signature)
    in_c = (cuda.types.uint8 if result == cuda.types.boolean else result)(*parameters)
    outside = Outside(name, site)
    try:
        outside = replace(outside, host_code=_host_code(function, in_c, name, target))
    except ForgelineError as error:
        outside = replace(outside, host_refusal=error.message)
    if target.has("cuda") and not target.has("cuda_emulated"):
        try:
            outside = replace(outside, device_objects=_device_code(function, in_c).objects(name, target))
        except ForgelineError as error:
            outside = replace(outside, device_refusal=error.message)
    return outside


def _device_code(function: Any, signature: Any) -> DeviceCode:
    plain, fastmath = python_function(function), bool(getattr(function, "targetoptions", {}).get("fastmath"))
    with _compiling(plain):
        library, _ = compiler._compile_pyfunc_with_fixup(
            plain, signature, fastmath=fastmath, cc=_ANY_GPU.compute_capability, abi_info={"abi_name": _C_ENTRY}
        )
    return DeviceCode(plain, library, _C_ENTRY, is_link_time_optimized=False)


def _host_code(function: Any, signature: Any, name: str, target: Target) -> str:
    plain = python_function(function)
    if not target.is_same_kind(host_target()):
        raise ForgelineError(
            f"numba compiles {plain.__name__} only for this machine's CPU and for CUDA kernels, not for {target}; "
            "write it as an @fl.function, or limit the rule with compatible_with"
        )
    with _compiling(plain):
        options = {**_cpu_options(function), "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        (compiled,) = numba.njit(signature, **options)(_for_cpu(plain, {})).overloads.values()
    text: str = compiled.library.get_llvm_str()
    if _NEEDS_PYTHON.search(text):
        raise ForgelineError(
            f"on the CPU, {plain.__name__} needs numba's run-time library, because it may raise, print or allocate; "
            "keep it to arithmetic"
        )
    result, *parameters = map(compiled.target_context.get_value_type, (signature.return_type, *signature.args))
    arguments = [f"{type_} %argument{position}" for position, type_ in enumerate(parameters)]
    # numba's own wrapper for C reports exceptions to Python, even where there can be none.
    return f"""{text}
define {result} @{name}({", ".join(arguments)}) {{
  %result = alloca {result}
  %exception = alloca ptr
  call i32 @"{compiled.fndesc.mangled_name}"({", ".join(["ptr %result", "ptr %exception", *arguments])})
  %value = load {result}, ptr %result
  ret {result} %value
}}
"""


def _cpu_options(function: Any) -> dict[str, object]:
    """As on the GPU, dividing by zero raises nothing."""
    return {"error_model": "numpy", "fastmath": getattr(function, "targetoptions", {}).get("fastmath", False)}


def _for_cpu(function: Any, compiled: dict[object, object]) -> types.FunctionType:
    """A copy in which each device function that it names is compiled for the CPU too."""

    def stand_in(value: object) -> object:
        if not isinstance(value, dispatcher.CUDADispatcher):
            return value
        if value not in compiled:
            compiled[value] = value  # Recursion ends here, and numba then refuses it.
            compiled[value] = numba.njit(**_cpu_options(value))(_for_cpu(value.py_func, compiled))
        return compiled[value]

    code, scope = function.__code__, function.__globals__
    named = {name: stand_in(scope[name]) for name in code.co_names if name in scope}
    cells = tuple(types.CellType(stand_in(cell.cell_contents)) for cell in function.__closure__ or ())
    return types.FunctionType(code, scope | named, function.__name__, function.__defaults__, cells)
