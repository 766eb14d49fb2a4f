"""Rules as the user declared them, and what a rule gives to its dependants on one platform."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from forgeline.contract.errors import ForgelineError, Site
from forgeline.contract.jobs import EvaluateJob
from forgeline.contract.params import Setting
from forgeline.contract.target import Target
from forgeline.contract.tuned import Table
from forgeline_rules.attributes import Attribute
from forgeline_rules.labels import Label

if TYPE_CHECKING:
    from forgeline_rules.context import Context


class Kind(NamedTuple):
    """A function of the environment, such as `CcBinary`."""

    name: str
    attributes: Mapping[str, Attribute]
    analyse: Callable[[Context], Provided]
    built_by_default: bool = False
    is_test: bool = False
    is_group: bool = False  # stands for those of its deps that suit the platform


class Rule(NamedTuple):
    kind: Kind
    label: Label
    attributes: Mapping[str, object]  # as written; they may hold `select()`
    site: Site


class Variant(NamedTuple):
    """One evaluation of a generator."""

    target: Target
    settings: Mapping[str, Setting]
    definition: str
    sites: str
    params: str = ""  # a file of the values that the params came to
    externs: str = ""  # a file of the C functions that it calls
    job: EvaluateJob | None = None
    table: Table | None = None  # of its tuned file


class Function(NamedTuple):
    name: str
    namespace: str
    variants: Sequence[Variant]


class Library:
    """Something to include and link."""

    def __init__(
        self,
        label: Label,
        deps: Sequence[Library],
        headers: Sequence[str] = (),
        binaries: Sequence[str] = (),
        *,
        plain_binaries: Sequence[str] | None = None,
        functions: Sequence[Function] = (),
        linkopts: Sequence[str] = (),
        cxx: bool = False,
        shared: bool = False,
    ) -> None:
        self.label = label
        self.deps = deps
        self.headers = headers
        self.binaries = binaries
        self.plain_binaries = binaries if plain_binaries is None else plain_binaries  # see `for_plain_programs`
        self.functions = functions
        self.linkopts = linkopts
        self.cxx = cxx
        self.shared = shared


class Provided(NamedTuple):
    rule: Rule
    files: Sequence[str]  # what building the label makes
    library: Library | None = None
    main: str = ""  # the one file that stands for it in `data_path` and `$(location)`, if it makes several
    needed_to_run: Sequence[str] = ()  # shared libraries and data
    test_report: str = ""


class Unsuitable(ForgelineError):
    """A target cannot be built for a platform. A wildcard skips it; naming it is an error."""

    def __init__(self, chain: Sequence[Label], platform: str, reason: str, site: Site) -> None:
        through = f"it depends on {chain[-1]}, and " if len(chain) > 1 else ""
        via = f" (through {', '.join(map(str, chain[1:-1]))})" if len(chain) > 2 else ""
        super().__init__(f"{chain[0]} cannot be built for {platform}: {through}{reason}{via}", site)
        self.chain = chain
        self.platform = platform
        self.reason = reason


def link_order(roots: Iterable[Library], *, into_shared: bool = True) -> list[Library]:
    """The libraries and all that they need, each before its deps. A shared library already holds its static deps."""
    finished: list[Library] = []
    seen: set[Library] = set()
    stack = [(library, False) for library in roots]
    while stack:
        library, deps_are_done = stack.pop()
        if deps_are_done:
            finished.append(library)
        elif library not in seen:
            seen.add(library)
            stack.append((library, True))
            if into_shared or not library.shared:
                stack.extend((dep, False) for dep in library.deps)
    return finished[::-1]
