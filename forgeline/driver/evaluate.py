"""The jobs that run the user's Python: listing a file's generators, and evaluating one to a definition."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence

import forgeline.lang.public  # noqa: F401  Every generator needs it, so the worker should import it before it forks.
from forgeline.contract.data import DATA_VARIABLE
from forgeline.contract.errors import ForgelineError, Site, suggestion
from forgeline.contract.jobs import DiscoverJob, EvaluateJob, Result, SourceJob
from forgeline.contract.target import Target
from forgeline.driver.failures import describe_exception
from forgeline.driver.importing import Importer
from forgeline.driver.tracking import Tracker
from forgeline.driver.tuned import define_tuned, interface
from forgeline.lang import registry
from forgeline.lang.definition import Definition


def discover(job: DiscoverJob) -> Result:
    def list_names(modules: Sequence[str]) -> dict[str, bytes]:
        entries = registry.entries()
        aliased = {entry.alias_of for entry in entries.values()}
        unset = {
            name: entries[name].missing_params if name in aliased else () for name in own_names(job.source, modules)
        }
        return {"names": json.dumps(unset).encode()}

    return with_sources([job.source], job, Site(job.source), list_names)


def own_names(source: str, modules: Sequence[str]) -> list[str]:
    """What a loaded file registers itself. An alias is its own if it gives it, wherever the generator is from."""
    return [
        name
        for name, entry in registry.entries().items()
        if (entry.site.file == source if entry.is_alias and entry.site else entry.module in modules)
    ]


def evaluate(job: EvaluateJob) -> Result:
    rule_site = Site(*job.rule_site)

    def define(_: Sequence[str]) -> dict[str, bytes]:
        entries = registry.entries()
        if job.generator not in entries:
            remedy = suggestion(job.generator, entries) or f"; the generators there are: {', '.join(entries) or 'none'}"
            raise ForgelineError(f"{', '.join(job.sources)} has no generator '{job.generator}'{remedy}", rule_site)
        entry = entries[job.generator]
        sites = {key: Site(*site) for key, site in job.param_sites.items()}
        target = Target.parse(job.target)
        for_tuning: dict[str, str] = {}
        if job.tuned:
            definition, for_tuning["stale"] = define_tuned(entry, target, job.params, sites, job.tuned)
        else:
            definition = entry.define(target, job.params, sites, job.suggested)
        if job.suggested is not None:
            for_tuning["interface"] = repr(interface(definition))
        for_tuning["space"] = json.dumps(definition.space)
        text, positions = definition.dumps()
        params = json.dumps(_resolved_params(entry, definition), default=str)
        externs = json.dumps({each.name: each.site for each in definition.outside if each.is_raw})
        files = {"definition": text, "sites": positions, "params": params, "externs": externs, **for_tuning}
        return {role: content.encode() for role, content in files.items()}

    return with_sources(job.sources, job, rule_site, define)


def _resolved_params(entry: registry.Entry, definition: Definition) -> dict[str, Mapping[str, object]]:
    """Each value, and where it is from unless the build set it."""
    generator = registry.entries().get(entry.alias_of or entry.name, entry)
    alias, default = f"{entry.site} (alias {entry.name})", f"{generator.site} (default)"
    return {
        name: {"value": value, "origin": alias if name in entry.presets else default}
        for name, value in definition.params.items()
    }


def _warning_text(message: object, category: type[Warning], filename: str, lineno: int, line: str | None = None) -> str:
    """Python would quote the line, and so make an input of the build file that it is in."""
    return f"{Site(filename, lineno)}: {category.__name__}: {message}\n"


def with_sources(
    sources: Sequence[str],
    job: SourceJob,
    fallback: Site,
    work: Callable[[Sequence[str]], dict[str, bytes]],
) -> Result:
    """Load the sources, call `work` with their modules' names, and note all that both read."""
    tracker = Tracker()
    importer = Importer(tracker, sources, job.folders)
    tracker.start()
    warnings.formatwarning = _warning_text
    os.environ[DATA_VARIABLE] = json.dumps(job.data)
    try:
        with registry.fresh_job(importer.module_names):
            importer.load()
            files = work(importer.module_names)
    except BaseException as error:  # Even exit() must fail this generator alone.
        seen = tracker.finish()
        os.chdir(tracker.root)
        return Result(reads=seen, error=describe_exception(error, fallback))
    return Result(files, tracker.finish())
