"""Everything that `import forgeline` offers, but for `Buffer`, which needs NumPy, and the language of scripts."""

import os

from forgeline.contract.data import data_path
from forgeline.contract.errors import ForgelineError
from forgeline.contract.errors import ForgelineError as HalideError
from forgeline.lang.absent import AutoSchedulerResults, link_modules, load_plugin
from forgeline.lang.callable import Callable, cuda_check
from forgeline.lang.context import AutoschedulerParams, GeneratorContext, active_generator_context
from forgeline.lang.enums import (
    ArgInfoDirection,
    ArgInfoKind,
    ArgumentKind,
    DeviceAPI,
    LinkageType,
    LoopAlignStrategy,
    MemoryType,
    NameMangling,
    OutputFileType,
    Partition,
    PrefetchBoundStrategy,
    StmtOutputFormat,
    TailStrategy,
    TypeCode,
)
from forgeline.lang.expr import Expr, logical_not
from forgeline.lang.fragments import (
    BooleanFragment,
    EnumFragment,
    IntegerFragment,
    PowerOfTwoFragment,
    RegisterTunableArgTypes,
)
from forgeline.lang.functions.casts import (
    bf16,
    cast,
    concat_bits,
    count_leading_zeros,
    count_trailing_zeros,
    extract_bits,
    f16,
    f32,
    f64,
    i8,
    i8_sat,
    i16,
    i16_sat,
    i32,
    i32_sat,
    i64,
    i64_sat,
    popcount,
    reinterpret,
    saturating_cast,
    u8,
    u8_sat,
    u16,
    u16_sat,
    u32,
    u32_sat,
    u64,
    u64_sat,
)
from forgeline.lang.functions.choice import (
    clamp,
    gather,
    likely,
    likely_if_innermost,
    mux,
    scatter,
    select,
    unsafe_promise_clamped,
)
from forgeline.lang.functions.choice import max_ as max
from forgeline.lang.functions.choice import min_ as min
from forgeline.lang.functions.effects import memoize_tag, print_when, require, undef
from forgeline.lang.functions.effects import print_ as print
from forgeline.lang.functions.fixed_point import (
    div_round_to_zero,
    halving_add,
    halving_sub,
    mod_round_to_zero,
    mul_shift_right,
    rounding_halving_add,
    rounding_mul_shift_right,
    rounding_shift_left,
    rounding_shift_right,
    saturating_add,
    saturating_sub,
    widen_right_add,
    widen_right_mul,
    widen_right_sub,
    widening_add,
    widening_mul,
    widening_shift_left,
    widening_shift_right,
    widening_sub,
)
from forgeline.lang.functions.maths import abs_ as abs
from forgeline.lang.functions.maths import (
    absd,
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    ceil,
    cos,
    cosh,
    erf,
    exp,
    fast_cos,
    fast_exp,
    fast_inverse,
    fast_inverse_sqrt,
    fast_log,
    fast_pow,
    fast_sin,
    floor,
    fract,
    hypot,
    is_finite,
    is_inf,
    is_nan,
    lerp,
    log,
    sin,
    sinh,
    sqrt,
    strict_float,
    tan,
    tanh,
    trunc,
)
from forgeline.lang.functions.maths import pow_ as pow
from forgeline.lang.functions.maths import round_ as round
from forgeline.lang.functions.randomness import random_float, random_int, random_uint
from forgeline.lang.functions.target_queries import (
    target_arch_is,
    target_bits,
    target_has_feature,
    target_natural_vector_size,
    target_os_is,
)
from forgeline.lang.hook import main
from forgeline.lang.outside.calls import extern, numba_function
from forgeline.lang.outside.exports import numba_device
from forgeline.lang.pipeline import boundary_conditions as BoundaryConditions
from forgeline.lang.pipeline.adjoints import Derivative, propagate_adjoints
from forgeline.lang.pipeline.calls import FuncRef, FuncTupleElementRef
from forgeline.lang.pipeline.compiling import Module, compile_standalone_runtime
from forgeline.lang.pipeline.declarations import (
    ArgInfo,
    GeneratorParam,
    InputBuffer,
    InputScalar,
    OutputBuffer,
    OutputScalar,
)
from forgeline.lang.pipeline.func import ExternFuncArgument, Func, funcs, lambda_func
from forgeline.lang.pipeline.generator import Generator, create_callable_from_generator, generator
from forgeline.lang.pipeline.inline_reductions import argmax, argmin, maximum, minimum, product
from forgeline.lang.pipeline.inline_reductions import sum_ as sum
from forgeline.lang.pipeline.introspection import Argument, ArgumentEstimates, Parameter
from forgeline.lang.pipeline.parameters import Dimension, ImageParam, OutputImageParam, Param, user_context_value
from forgeline.lang.pipeline.pipeline import Pipeline, evaluate, evaluate_may_gpu
from forgeline.lang.pipeline.serialization import deserialize_parameters, deserialize_pipeline, serialize_pipeline
from forgeline.lang.pipeline.stage import LoopLevel, Stage
from forgeline.lang.pipeline.storage import EvictionKey
from forgeline.lang.pipeline.variables import Range, RDom, RVar, Var, VarOrRVar
from forgeline.lang.pipeline.variables import vars_ as vars
from forgeline.lang.registry import alias
from forgeline.lang.target import (
    Target,
    get_host_target,
    get_jit_target_from_environment,
    get_target_from_environment,
    host_supports_target_device,
    target_feature_for_device_api,
)
from forgeline.lang.target_enums import TargetArch, TargetFeature, TargetOS, TargetProcessorTune
from forgeline.lang.tunables import TunableNameConflict, TunableTypeNotSupported, register_tunable
from forgeline.lang.tuples import Tuple
from forgeline.lang.types import BFloat, Bool, Float, Handle, Int, Type, UInt

# fmt: off
__all__ = [  # noqa: RUF022
    "_", "_0", "_1", "_2", "_3", "_4", "_5", "_6", "_7", "_8", "_9", "ArgInfo", "ArgInfoDirection", "ArgInfoKind",
    "Argument", "ArgumentEstimates", "ArgumentKind", "AutoschedulerParams", "AutoSchedulerResults", "BFloat", "Bool",
    "BoundaryConditions", "Callable", "Derivative", "DeviceAPI", "Dimension", "EvictionKey", "Expr",
    "ExternFuncArgument", "Float", "ForgelineError", "Func", "FuncRef", "FuncTupleElementRef", "Generator",
    "GeneratorContext", "GeneratorParam", "HalideError", "Handle", "ImageParam", "InputBuffer", "InputScalar", "Int",
    "LinkageType", "LoopAlignStrategy", "LoopLevel", "MemoryType", "Module", "NameMangling", "OutputBuffer",
    "OutputFileType", "OutputImageParam", "OutputScalar", "Param", "Parameter", "Partition", "Pipeline",
    "PrefetchBoundStrategy", "Range", "RDom", "RVar", "Stage", "StmtOutputFormat", "TailStrategy", "Target",
    "TargetArch", "TargetFeature", "TargetOS", "TargetProcessorTune", "Tuple", "Type", "TypeCode", "UInt", "Var",
    "VarOrRVar", "abs", "absd", "acos", "acosh", "active_generator_context", "alias", "argmax", "argmin", "asin",
    "asinh", "atan", "atan2", "atanh", "bf16", "cast", "ceil", "clamp", "compile_standalone_runtime", "concat_bits",
    "cos", "cosh", "count_leading_zeros", "count_trailing_zeros", "create_callable_from_generator", "data_path",
    "deserialize_parameters", "deserialize_pipeline", "div_round_to_zero", "erf", "evaluate", "evaluate_may_gpu", "exp",
    "extern", "numba_device", "numba_function",
    "extract_bits", "f16", "f32", "f64", "fast_cos", "fast_exp", "fast_inverse", "fast_inverse_sqrt", "fast_log",
    "fast_pow", "fast_sin", "floor", "fract", "funcs", "gather", "generator", "get_host_target",
    "get_jit_target_from_environment", "get_target_from_environment", "halving_add", "halving_sub",
    "host_supports_target_device", "hypot", "i16", "i16_sat", "i32", "i32_sat", "i64", "i64_sat", "i8", "i8_sat",
    "install_dir", "is_finite", "is_inf", "is_nan", "lambda_func", "lerp", "likely", "likely_if_innermost",
    "link_modules", "load_plugin", "log", "logical_not", "main", "max", "maximum", "memoize_tag", "min", "minimum",
    "mod_round_to_zero", "mul_shift_right", "mux", "popcount", "pow", "print", "print_when", "product",
    "propagate_adjoints", "random_float", "random_int", "random_uint", "reinterpret", "require", "round",
    "rounding_halving_add", "rounding_mul_shift_right", "rounding_shift_left", "rounding_shift_right", "saturating_add",
    "saturating_cast", "saturating_sub", "scatter", "select", "serialize_pipeline", "sin", "sinh", "sqrt",
    "strict_float", "sum", "tan", "tanh", "target_arch_is", "target_bits", "target_feature_for_device_api",
    "target_has_feature", "target_natural_vector_size", "target_os_is", "trunc", "u16", "u16_sat", "u32", "u32_sat",
    "u64", "u64_sat", "u8", "u8_sat", "undef", "unsafe_promise_clamped", "user_context_value", "vars",
    "widen_right_add", "widen_right_mul", "widen_right_sub", "widening_add", "widening_mul", "widening_shift_left",
    "widening_shift_right", "widening_sub", "cuda_check",
    "register_tunable", "BooleanFragment", "EnumFragment", "IntegerFragment", "PowerOfTwoFragment",
    "RegisterTunableArgTypes", "TunableNameConflict", "TunableTypeNotSupported",
]
# fmt: on

_ = Var("_")
_0, _1, _2, _3, _4, _5, _6, _7, _8, _9 = map(Var.implicit, range(10))


def install_dir() -> str:
    return os.path.dirname(os.path.dirname(__file__))
