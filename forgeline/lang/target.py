"""The public, mutable `Target`, and the targets that the host and the environment name."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from forgeline.contract import host
from forgeline.contract import target as contract
from forgeline.contract.errors import ForgelineError
from forgeline.contract.features import TUNE, architecture_of
from forgeline.contract.platforms import check_supported
from forgeline.lang.enums import DeviceAPI, checked
from forgeline.lang.sites import WrongTypeError, fail, user_site, wrong_type
from forgeline.lang.target_enums import TargetArch, TargetFeature, TargetOS, TargetProcessorTune, word
from forgeline.lang.types import Type, as_type

_ARCHITECTURES = {word(arch): arch for arch in TargetArch}
_SYSTEMS = {word(system): system for system in TargetOS}
_PROCESSORS = {word(processor): processor for processor in TargetProcessorTune}
_GPU_FEATURES = frozenset({"cuda", "opencl", "metal", "d3d12compute", "vulkan", "webgpu"})
_DEVICE_FEATURES = {
    DeviceAPI.CUDA: TargetFeature.CUDA,
    DeviceAPI.OpenCL: TargetFeature.OpenCL,
    DeviceAPI.Metal: TargetFeature.Metal,
    DeviceAPI.Hexagon: TargetFeature.HVX,
    DeviceAPI.Vulkan: TargetFeature.Vulkan,
}


class Target:
    """`Target("x86-64-linux-avx2")`, or `Target(os, arch, bits[, processor_tune][, features])`."""

    def __init__(self, *parts: Any) -> None:
        self.os, self.arch, self.bits = TargetOS.OSUnknown, TargetArch.ArchUnknown, 0
        self.processor_tune = TargetProcessorTune.TuneGeneric
        self._features: frozenset[str] = frozenset()
        if len(parts) == 1 and isinstance(parts[0], str | contract.Target):
            self._assign(_parse(parts[0]) if isinstance(parts[0], str) else parts[0])
        elif len(parts) == 1 and isinstance(parts[0], Target):
            vars(self).update(vars(parts[0]))
        elif parts:
            self._assign_parts(list(parts))

    def _assign(self, target: contract.Target) -> None:
        self.os, self.arch, self.bits = _SYSTEMS[target.os], _ARCHITECTURES[target.arch], target.bits
        self.processor_tune = _PROCESSORS.get(TUNE + target.processor, TargetProcessorTune.TuneGeneric)
        self._features = target.features - {word(self.processor_tune)}

    def _assign_parts(self, parts: list[Any]) -> None:
        features = parts.pop() if isinstance(parts[-1], list | tuple) else ()
        kinds = [type(part) for part in parts]
        is_complete = kinds in ([TargetOS, TargetArch, int], [TargetOS, TargetArch, int, TargetProcessorTune])
        if not is_complete or not all(isinstance(feature, TargetFeature) for feature in features):
            raise WrongTypeError(
                "incompatible constructor arguments: a Target is made from a string, or from a TargetOS, a TargetArch, "
                "a number of bits, and optionally a TargetProcessorTune and a list of TargetFeatures",
                user_site(),
            )
        self.os, self.arch, self.bits = parts[:3]
        self.processor_tune = parts[3] if parts[3:] else self.processor_tune
        self.set_features(features)

    def _frozen(self) -> contract.Target:
        """The immutable form that the compiler takes. It is not checked."""
        is_tuned = self.processor_tune is not TargetProcessorTune.TuneGeneric
        features = self._features | {word(self.processor_tune)} if is_tuned else self._features
        return contract.Target(word(self.arch), self.bits, word(self.os), features)

    def to_string(self) -> str:
        return str(self._frozen())

    __str__ = to_string

    def __repr__(self) -> str:
        return f"<halide.Target {self}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self._frozen())

    @staticmethod
    def validate_target_string(name: str) -> bool:
        """Whether it is spelt rightly. Making a Target of it also refuses features of another architecture."""
        try:
            parsed = _parse("-".join(part for part in name.split("-") if architecture_of(part) is None) or name)
        except ForgelineError:
            return False
        return parsed.arch != word(TargetArch.ArchUnknown) and parsed.os != word(TargetOS.OSUnknown)

    def has_feature(self, feature: TargetFeature) -> bool:
        """Whether the feature was named. As in Halide, one CPU feature does not imply another here."""
        name = word(checked(feature, TargetFeature, "a feature"))
        return name in self._features or (feature is TargetFeature.CUDA and "cuda_emulated" in self._features)

    def features_any_of(self, features: Iterable[TargetFeature]) -> bool:
        return any(map(self.has_feature, features))

    def features_all_of(self, features: Iterable[TargetFeature]) -> bool:
        return all(map(self.has_feature, features))

    def set_feature(self, f: TargetFeature, value: bool = True) -> None:
        self.set_features([f], value)

    def set_features(self, features: Iterable[TargetFeature], value: bool = True) -> None:
        given = [checked(feature, TargetFeature, "a feature") for feature in features]
        names = {word(feature) for feature in given if feature is not TargetFeature.FeatureEnd}
        if not value and "cuda" in names:
            names.add("cuda_emulated")
        self._features = self._features | names if value else self._features - names

    def with_feature(self, feature: TargetFeature) -> Target:
        copy = Target(self)
        copy.set_feature(feature)
        return copy

    def without_feature(self, feature: TargetFeature) -> Target:
        copy = Target(self)
        copy.set_feature(feature, False)
        return copy

    def has_gpu_feature(self) -> bool:
        return not _GPU_FEATURES.isdisjoint(self._frozen().all_features)

    def supports_device_api(self, device: DeviceAPI) -> bool:
        if device is DeviceAPI.Default_GPU:
            return self.has_gpu_feature()
        return device not in _DEVICE_FEATURES or self.has_feature(_DEVICE_FEATURES[device])

    def supports_type(self, type: Type, device: DeviceAPI | None = None) -> bool:
        features = self._features if device is None else {word(target_feature_for_device_api(device))}
        if type.bits() < 64:
            return True
        if type.is_float() and "opencl" in features:
            return "cl_doubles" in self._features
        if "vulkan" in features:
            return ("vk_float64" if type.is_float() else "vk_int64") in self._features
        return {"d3d12compute", "webgpu", "metal"}.isdisjoint(features)

    def natural_vector_size(self, type: Type) -> int:
        if self.arch is TargetArch.ArchUnknown or self.os is TargetOS.OSUnknown or not self.bits:
            fail("natural_vector_size cannot be used on a Target with Unknown values.")
        element, target = as_type(type), self._frozen()
        if self.arch is TargetArch.WebAssembly and not target.has("wasm_simd128"):
            return 1
        return (target.float_vector_bytes if element.is_float() else target.vector_bytes) // element.bytes()

    def has_large_buffers(self) -> bool:
        return self.bits == 64 and "large_buffers" in self._features

    def maximum_buffer_size(self) -> int:
        return (1 << (63 if self.has_large_buffers() else 31)) - 1

    def supported(self) -> bool:
        """Whether Forgeline can compile for it."""
        try:
            check_supported(self._frozen().checked())
        except ForgelineError:
            return False
        return (_GPU_FEATURES - {"cuda"}).isdisjoint(self._features)


def _parse(text: str) -> contract.Target:
    try:
        return contract.Target.parse(text or "host")
    except ForgelineError as error:
        fail(error.message)


def get_host_target() -> Target:
    return Target(host.host_target())


def get_target_from_environment() -> Target:
    """The target in `HL_TARGET`, or the host."""
    return Target(os.environ.get("HL_TARGET", ""))


def get_jit_target_from_environment() -> Target:
    """The target in `HL_JIT_TARGET`, or the host."""
    return Target(os.environ.get("HL_JIT_TARGET", "")).with_feature(TargetFeature.JIT)


def target_feature_for_device_api(device: DeviceAPI) -> TargetFeature:
    return _DEVICE_FEATURES.get(checked(device, DeviceAPI, "a device"), TargetFeature.FeatureEnd)


def host_supports_target_device(target: Target) -> bool:
    """Whether this machine can run the GPU code, if any, that the target asks for."""
    features = target._frozen().all_features
    if not (_GPU_FEATURES - {"cuda"}).isdisjoint(features):
        return False
    return "cuda" not in features or "cuda_emulated" in features or bool(host.gpu_archs())


def compiler_target(given: object, variable: str) -> contract.Target:
    """The target to compile for: the one given, or else the one in this environment variable, or else the host."""
    if not isinstance(given, Target | contract.Target | str | None):
        wrong_type("a target", "a Target", given)
    chosen = None if given is None else Target(given)
    if chosen is None or chosen.arch is TargetArch.ArchUnknown:
        chosen = Target(os.environ.get(variable, ""))
    try:
        target = chosen._frozen().without_features("jit").checked()
        check_supported(target)
    except ForgelineError as error:
        fail(error.message)
    return target
