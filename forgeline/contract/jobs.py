"""The work that the build hands to an executor, as plain data.

Discovering, evaluating and running a command need the project's files, so they run in its root. The other jobs carry
all that they need and can run on any machine that has the same compiler.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from forgeline.contract.errors import Site

if TYPE_CHECKING:
    from forgeline.contract.measuring import Inputs, Tolerance
    from forgeline.contract.signature import Signature
    from forgeline.contract.tuned import Tuned


class DiscoverJob(NamedTuple):
    """List the generators and aliases that one file registers.

    Makes `names`, a JSON object. For a generator that has aliases, a name's value lists the params that it lacks.
    """

    source: str
    folders: Sequence[str]  # searched for imports, before the root
    data: Mapping[str, Sequence[str]]  # what `data_path` answers


class EvaluateJob(NamedTuple):
    """Run one generator. Makes `definition`, `sites`, `space` (see `knobs`), and two JSON objects.

    `params` has the resolved values, and `externs` the place where each C function that it calls was declared.
    """

    sources: Sequence[str]
    folders: Sequence[str]
    data: Mapping[str, Sequence[str]]
    generator: str
    target: str
    params: Mapping[str, object]
    param_sites: Mapping[str, Site]
    rule_site: Site
    tuned: Tuned | None = None  # With it, also makes `stale`: why it is, or nothing.
    suggested: Mapping[str, Any] | None = None  # A trial of the tuner. With it, also makes `interface`.


class NumbaJob(NamedTuple):
    """Run files of `@cuda.jit` kernels. Makes `c_header`, and `<name>.definition` and `<name>.sites` for each."""

    sources: Sequence[str]
    folders: Sequence[str]
    data: Mapping[str, Sequence[str]]
    kernels: Mapping[str, tuple[str, str]]  # the exported name -> the name in Python, and the signature
    namespace: str
    target: str
    rule_site: Site


class CompileJob(NamedTuple):
    """Compile a definition. Makes one file for each kind in `emit`."""

    definition: str
    sites: str
    name: str
    symbol: str
    namespace: str
    emit: Sequence[str]

    @property
    def target(self) -> str:
        return str(json.loads(self.definition)["target"])


class DispatchJob(NamedTuple):
    """Compile the entry point that picks among variants, best first. Makes `object` and `c_header`."""

    definitions: Sequence[str]
    symbols: Sequence[str]
    name: str
    namespace: str


class ExtensionJob(NamedTuple):
    """Write the glue of a Python extension. Makes `source` and `stub`."""

    module: str
    target: str
    definitions: Sequence[str]
    names: Sequence[str]
    namespaces: Sequence[str]


class MeasureJob(NamedTuple):
    """Run objects on the target's own hardware: check each candidate against the reference, then time them in turns.

    Makes `measurement`, a JSON object. See `tune.measure`.
    """

    target: str
    signature: Signature
    symbol: str
    reference: bytes
    candidates: Sequence[bytes]
    inputs: Inputs
    tolerance: Tolerance
    seconds: float  # To spend on timing.
    call_limit: float  # A call that takes more seconds than this ends the job.
    hopeless: float = 0.0  # If given, timing stops early once a call is seen to take more seconds than this.
    times_reference: bool = False  # Whether the reference takes turns too, as the last.
    libraries: Sequence[bytes] = ()  # Shared libraries that hold the C functions it calls, in the order to load them.


class CommandJob(NamedTuple):
    """Run a program, with no shell. It writes its own files."""

    argv: Sequence[str]
    variables: Mapping[str, str]  # set on top of the build's environment


SourceJob = DiscoverJob | EvaluateJob | NumbaJob  # Those that run the user's Python.
Job = SourceJob | CompileJob | DispatchJob | ExtensionJob | MeasureJob | CommandJob


class Result(NamedTuple):
    files: Mapping[str, bytes] = {}
    reads: Mapping[str, str] = {}  # see `contract.reads`; given after a failure too
    log: str = ""  # all that the job printed
    error: str = ""  # the message for the user; empty on success

    @property
    def was_interrupted(self) -> bool:
        return self.error == INTERRUPTED.error


INTERRUPTED = Result(error="interrupted")
