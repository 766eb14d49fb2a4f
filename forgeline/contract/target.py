"""What code is compiled for, spelt as Halide spells it: `x86-64-linux-avx2-cuda`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from forgeline.contract import features as vocabulary
from forgeline.contract.errors import ForgelineError, suggestion
from forgeline.contract.features import CUDA_CAPABILITY, TUNE, VECTOR_BITS
from forgeline.contract.frozen import frozen

DEFAULT_CUDA_ARCHS = (80, 90)

_FIELD_OF = {
    **dict.fromkeys(vocabulary.ARCHITECTURES, "architecture"),
    **dict.fromkeys(vocabulary.BITS, "bit count"),
    **dict.fromkeys(vocabulary.SYSTEMS, "system"),
}

OLDEST_GPU = 75  # That NVIDIA's toolkit compiles for.


@frozen
class Target:
    """An architecture, a system and features. `parse` and `with_features` check their input; the constructor does not.

    `features` holds the names as they were given, `tune_*` and `vector_bits_*` included; `has` adds what they imply.
    """

    arch: str
    bits: int
    os: str
    features: frozenset[str] = frozenset()

    @staticmethod
    def parse(text: str) -> Target:
        """Read `arch-bits-os-feature…` in any order, or `host-feature…` for this machine."""
        first, *rest = words = text.split("-")
        fields: dict[str, str] = {}
        names: list[str] = []
        for word in rest if first == "host" else words:
            if word not in _FIELD_OF:
                names.append(word)
            elif fields.setdefault(_FIELD_OF[word], word) != word:
                field = _FIELD_OF[word]
                raise ForgelineError(f"target '{text}' has more than one {field}: '{fields[field]}' and '{word}'")
        features = _expand(names, f"target '{text}'", [*_FIELD_OF, *vocabulary.FEATURES, "host"])
        if first == "host":
            return _from_host(fields, features)
        missing = [field for field in ("architecture", "bit count", "system") if field not in fields]
        if missing:
            raise ForgelineError(
                f"target '{text}' has no {' and no '.join(missing)}; write arch-bits-os-features, "
                "as in 'x86-64-linux-avx2', or start with 'host'"
            )
        return Target(fields["architecture"], int(fields["bit count"]), fields["system"], features).checked()

    def __str__(self) -> str:
        ordered = sorted(
            self.features, key=lambda name: (not name.startswith(TUNE), name.startswith(VECTOR_BITS), name)
        )
        return "-".join([self.arch, str(self.bits), self.os, *ordered])

    @property
    def all_features(self) -> frozenset[str]:
        """The features, with all that they imply."""
        return vocabulary.with_implied(self.features)

    @property
    def cpu_features(self) -> frozenset[str]:
        """What a processor must have to run the code, implied features included."""
        return self.all_features & vocabulary.CPU_FEATURES.get(self.arch, frozenset())

    def has(self, feature: str) -> bool:
        return feature in self.all_features

    def is_same_kind(self, other: Target) -> bool:
        """Whether the two differ in features at most, so that their objects link together."""
        return (self.arch, self.bits, self.os) == (other.arch, other.bits, other.os)

    def with_features(self, *names: str) -> Target:
        added = _expand(names, "features", vocabulary.FEATURES)
        return replace(self, features=self.features | added).checked()

    def without_features(self, *names: str) -> Target:
        return replace(self, features=self.features.difference(names))

    def checked(self) -> Target:
        """Return the target, or refuse features that contradict its architecture or each other."""
        for name in sorted(self.features):
            owner = vocabulary.architecture_of(name)
            if owner not in (None, self.arch):
                raise ForgelineError(
                    f"target '{self}': '{name}' is a feature of {owner}, not of {self.arch}; remove it"
                )
        for prefix in (TUNE, VECTOR_BITS):
            if len(self._values(prefix)) > 1:
                raise ForgelineError(f"target '{self}' has more than one {prefix}* feature; keep one")
        return self

    @property
    def processor(self) -> str:
        """The processor to tune for, such as "znver3", or "" for none."""
        return next(iter(self._values(TUNE)), "")

    @property
    def vector_bits(self) -> int:
        """The promised width of scalable vector registers, or 0."""
        return int(next(iter(self._values(VECTOR_BITS)), 0))

    @property
    def vector_bytes(self) -> int:
        """The natural width of a vector of integers."""
        if self.has("avx512_skylake"):
            return 64
        if self.has("avx2"):
            return 32
        if self.vector_bits and (self.has("rvv") or self.has("sve")):
            return self.vector_bits // 8
        return 16

    @property
    def float_vector_bytes(self) -> int:
        """The natural width of a vector of floats, which x86 widened a generation before integers."""
        if self.has("avx512"):
            return 64
        return 32 if self.has("avx") else self.vector_bytes

    @property
    def cubin_archs(self) -> list[int]:
        """The architectures that get machine code."""
        return sorted({max(arch, OLDEST_GPU) for arch in self.cuda_archs})

    @property
    def cuda_archs(self) -> tuple[int, ...]:
        """The compute capabilities to make cubins for, in rising order."""
        return tuple(sorted(map(int, self._values(CUDA_CAPABILITY)))) or DEFAULT_CUDA_ARCHS

    def _values(self, prefix: str) -> list[str]:
        return [name.removeprefix(prefix) for name in self.features if name.startswith(prefix)]


def _expand(words: Sequence[str], where: str, known: Iterable[str]) -> frozenset[str]:
    features: set[str] = set()
    for word in words:
        named = vocabulary.features_named(word)
        if named is None:
            remedy = "; 'host' must come first" if word == "host" else suggestion(word, known)
            raise ForgelineError(f"{where}: '{word}' is not a known feature, architecture or system{remedy}")
        features.update(named)
    return frozenset(features)


def _from_host(fields: dict[str, str], features: frozenset[str]) -> Target:
    from forgeline.contract import host  # It imports this module.

    here = host.host_target()
    arch = fields.get("architecture", here.arch)
    inherited = here.features if arch == here.arch else frozenset()
    if any(name.startswith(TUNE) for name in features):
        inherited -= {TUNE + here.processor}
    target = Target(arch, int(fields.get("bit count", here.bits)), fields.get("system", here.os), inherited | features)
    return host.with_local_gpus(target.checked())
