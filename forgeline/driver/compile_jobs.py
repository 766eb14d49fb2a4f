"""The jobs that read definitions and nothing else."""

from __future__ import annotations

from forgeline.abi.header import c_header
from forgeline.abi.python import Function, extension_source, stub
from forgeline.contract.errors import ForgelineError
from forgeline.contract.jobs import CompileJob, DispatchJob, ExtensionJob, Result
from forgeline.contract.signature import Argument
from forgeline.contract.target import Target
from forgeline.driver.compile import compile_definition, compile_dispatcher
from forgeline.lang.definition import Definition


def compile_variant(job: CompileJob) -> Result:
    definition = Definition.loads(job.definition, job.sites)
    return Result(compile_definition(definition, job.name, symbol=job.symbol, namespace=job.namespace, emit=job.emit))


def compile_dispatch(job: DispatchJob) -> Result:
    definitions = [Definition.loads(text) for text in job.definitions]
    first = definitions[0]
    for other in definitions[1:]:
        ours, theirs = (list(map(_declaration, each.signature.arguments)) for each in (first, other))
        if ours != theirs:
            raise ForgelineError(
                f"the variants of {job.name} must have one signature, but it takes ({', '.join(ours)}) "
                f"for {first.target} and ({', '.join(theirs)}) for {other.target}; "
                "set the params that change it for the whole platform"
            )
        if (first.signature.results, first.signature.solver) != (other.signature.results, other.signature.solver):
            raise ForgelineError(
                f"the variants of {job.name} must have the same results and state, but those for {first.target} and "
                f"{other.target} differ; set the params that change them for the whole platform"
            )
        for mine, its in zip(first.signature.constants, other.signature.constants, strict=False):
            if mine.is_interface and mine != its:
                raise ForgelineError(
                    f"callers of {job.name} depend on its {mine.name}, but it is {mine.value} for {first.target} and "
                    f"{its.value} for {other.target}; set it for the whole platform"
                )
    variants = [(definition.target, symbol) for definition, symbol in zip(definitions, job.symbols, strict=True)]
    dispatcher = compile_dispatcher(first.signature, job.name, variants, job.namespace)
    return Result({"object": dispatcher, "c_header": c_header(first.signature, job.name, job.namespace).encode()})


def _declaration(argument: Argument) -> str:
    shape = f"[{argument.dimensions}D {argument.role}]" if argument.is_buffer else ""
    return f"{argument.type}{shape} {argument.name}"


def write_extension(job: ExtensionJob) -> Result:
    functions = [
        Function(name, Definition.loads(text).signature, namespace)
        for name, text, namespace in zip(job.names, job.definitions, job.namespaces, strict=True)
    ]
    source = extension_source(job.module, functions, Target.parse(job.target))
    return Result({"source": source.encode(), "stub": stub(functions).encode()})
