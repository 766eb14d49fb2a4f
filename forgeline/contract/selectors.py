"""Selectors, such as `arm`, `cuda` or `linux-x86_64-avx512`: which targets they match, and which of two wins."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Generic, TypeVar

from forgeline.contract import features as vocabulary
from forgeline.contract.catalog import Catalog
from forgeline.contract.errors import ForgelineError, Site, suggestion
from forgeline.contract.frozen import frozen
from forgeline.contract.platforms import Platform
from forgeline.contract.target import Target

Value = TypeVar("Value")

_EXCLUSIVE = (vocabulary.ARCHITECTURES, vocabulary.BITS, vocabulary.SYSTEMS)
_FIELD_WORDS = frozenset(word for words in _EXCLUSIVE for word in words)
_PLATFORM = "platform:"  # keeps a platform's name apart from a feature of the same spelling
_OTHER_SPELLINGS = {
    "x86_64": "x86-64",
    "amd64": "x86-64",
    "aarch64": "arm-64",
    "arm64": "arm-64",
    "armv7": "arm-32",
    "neon": "arm",
    "riscv64": "riscv-64",
    "wasm32": "wasm",
    "wasi": "wasmrt",
    "macos": "osx",
    "darwin": "osx",
    "gpu": "cuda",
}


@frozen
class Selector:
    text: str
    parts: frozenset[str]  # all that it has or implies
    platform: str = ""  # the platform's name that starts the text, if one does

    def matches(self, platform: Platform, target: Target) -> bool:
        """`target` is one of `platform.targets()`, or its `base_target()`."""
        return self.parts <= _parts(platform.lineage, target)


DEFAULT = Selector("default", frozenset())


@frozen
class Option(Generic[Value]):
    """A value on offer under a selector."""

    selector: Selector
    value: Value
    site: Site | None = None


@cache
def parse_selector(text: str, catalog: Catalog) -> Selector:
    """Read a platform's name, parts of a target string, or the one followed by the other. "default" matches all."""
    if text == DEFAULT.text:
        return DEFAULT
    name, words = catalog.split_name(text)
    parts = {part for word in words for part in _parts_named(word, text, catalog)}
    if name:
        platform = catalog.get(name)
        parts |= _parts(platform.lineage, platform.target)
    for exclusive in _EXCLUSIVE:
        if len(both := sorted(parts.intersection(exclusive))) > 1:
            raise ForgelineError(f"selector '{text}' can never match: no target is both {both[0]} and {both[1]}")
    return Selector(text, frozenset(parts), name)


def choose(options: Sequence[Option[Value]], platform: Platform, target: Target, subject: str) -> Option[Value] | None:
    """Return the most specific option that matches, or None. `subject` names what is being set, for the message."""
    matching = [option for option in options if option.selector.matches(platform, target)]
    best = [
        option for option in matching if not any(option.selector.parts < other.selector.parts for other in matching)
    ]
    for other in best[1:]:
        if not _agree(best[0].value, other.value):
            raise _ambiguity(best[0], other, platform, subject)
    return best[0] if best else None


@cache
def _parts(lineage: tuple[str, ...], target: Target) -> frozenset[str]:
    return target.all_features.union((target.arch, str(target.bits), target.os), (_PLATFORM + name for name in lineage))


def _parts_named(word: str, text: str, catalog: Catalog) -> frozenset[str]:
    if word in _FIELD_WORDS:
        return frozenset({word})
    features = vocabulary.features_named(word)
    if features is None:
        raise ForgelineError(
            f"selector '{text}': '{word}' is not a known platform, architecture, system or feature"
            + _remedy(word, text, catalog)
        )
    architectures = filter(None, map(vocabulary.architecture_of, features))
    cuda = ["cuda" for name in features if name.startswith(vocabulary.CUDA_CAPABILITY)]
    return vocabulary.with_implied(frozenset(features)).union(architectures, cuda)


def _remedy(word: str, text: str, catalog: Catalog) -> str:
    if word in catalog.names:
        return "; a platform's name must come first"
    if word in _OTHER_SPELLINGS:
        return f"; did you mean '{_OTHER_SPELLINGS[word]}'?"
    return suggestion(word, [*_FIELD_WORDS, *vocabulary.FEATURES, *catalog.names]) or suggestion(text, catalog.names)


def _agree(first: object, second: object) -> bool:
    return first == second and isinstance(first, bool) == isinstance(second, bool)


def _ambiguity(first: Option[Value], second: Option[Value], platform: Platform, subject: str) -> ForgelineError:
    def describe(option: Option[Value]) -> str:
        line = f", line {option.site.line}" if option.site and option.site.line else ""
        return f"'{option.selector.text}' ({option.value!r}{line})"

    if first.selector.parts == second.selector.parts:
        remedy = "they mean the same, so keep one"
    else:
        remedy = f"neither is more specific, so settle it under '{_union(first.selector, second.selector, platform)}'"
    both = f"{describe(first)} and {describe(second)}"
    return ForgelineError(
        f"selectors {both} both match {platform.name} and disagree on {subject}; {remedy}", second.site
    )


def _union(first: Selector, second: Selector, platform: Platform) -> str:
    """The text of a selector that has all the parts of two that both match `platform`."""
    name = next((name for name in platform.lineage if name in (first.platform, second.platform)), "")
    words = [word for each in (first, second) for word in each.text.removeprefix(each.platform).split("-")]
    return "-".join(dict.fromkeys(filter(None, [name, *words])))
