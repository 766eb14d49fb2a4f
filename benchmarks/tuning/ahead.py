"""Tune the pipelines of generators/ for a GPU that can be had for seconds only, by compiling the candidates elsewhere.

    python -m benchmarks.tuning.ahead pack FOLDER     anywhere: compile the default's neighbours for sm_90
    python -m benchmarks.tuning.ahead check FOLDER    on the GPU: drop those whose output is not the default's
    python -m benchmarks.tuning.ahead race FOLDER     on the GPU, alone: time the rest in turns, then the winner afresh
    python -m benchmarks.tuning.ahead adopt FOLDER    anywhere: write the winners into the tuned files

The arguments are the benchmarks' own. Unlike `forgeline tune`, this cannot learn from one trial before the next.
"""

import argparse
import contextlib
import itertools
import json
import lzma
import math
import pickle
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import forgeline as fl
from benchmarks import tables, workloads
from benchmarks.compilers import FORGELINE, target_string
from benchmarks.tuning.subjects import BUILD_LIMIT, plan_for
from benchmarks.workloads import HEIGHT, ROOT, WIDTH, Workload
from forgeline.contract.executors import LocalExecutor
from forgeline.contract.knobs import Knob
from forgeline.contract.signature import Signature
from forgeline.contract.target import Target
from forgeline.driver.tuned import tuning_digest
from forgeline.lang.definition import Definition
from forgeline.run.callable import load_object
from forgeline.tune.bench import is_really_faster, speedup
from forgeline.tune.comparison import difference, tolerance_for
from forgeline.tune.measure import describe_hardware
from forgeline.tune.progress import changes
from forgeline.tune.search import Values
from forgeline.tune.tuned_file import write_table
from forgeline.tune.workshop import SYMBOL, Dropped, Workshop

_BATCH_SECONDS, _HEAT_ROUNDS, _FINAL_ROUNDS = 0.001, 4, 12


class Field(NamedTuple):
    """One pipeline's candidates. The default is the first."""

    target: str
    signature: Signature
    definition: str
    candidates: list[tuple[Values, bytes]]


def _neighbours(knobs: Sequence[Knob]) -> Iterator[Values]:
    """The default, each change of one knob by up to two steps, and then changes of two knobs by one step."""

    def steps(knob: Knob, most: int) -> list[Values]:
        at, spacing = list(knob.choices).index(knob.value), 1 + len(knob.choices) // 8
        near = (at + step * spacing for step in range(-most, most + 1) if step)
        return [{knob.key: knob.choices[other]} for other in near if 0 <= other < len(knob.choices)]

    yield {}
    yield from (change for knob in knobs for change in steps(knob, 2))
    pairs = [{**a, **b} for two in itertools.combinations(knobs, 2) for a in steps(two[0], 1) for b in steps(two[1], 1)]
    random.Random(0).shuffle(pairs)
    yield from sorted(pairs, key=lambda pair: -sum(key.startswith("thread_") for key in pair))


def _pack(workload: Workload, options: argparse.Namespace) -> None:
    with contextlib.closing(LocalExecutor(str(ROOT))) as executor:
        workshop = Workshop(plan_for(workload.source, workload.name, options.target, Path()), executor)
        default = workshop.evaluate({}, BUILD_LIMIT)

        def matters(knob: Knob) -> bool:
            other = next(choice for choice in knob.choices if choice != knob.value)
            return workshop.evaluate({knob.key: other}, BUILD_LIMIT).definition != default.definition

        candidates = []
        for values in itertools.islice(_neighbours([*filter(matters, default.searched(()))]), options.most):
            with contextlib.suppress(Dropped):
                candidates.append(
                    (values, workshop.compile(workshop.evaluate(values, BUILD_LIMIT), BUILD_LIMIT).object)
                )
    field = options.target, Definition.loads(default.definition).signature, default.definition, candidates
    (options.folder / f"{workload.name}.xz").write_bytes(lzma.compress(pickle.dumps(field)))
    print(f"{workload.name}: {len(candidates)} candidates", flush=True)


def _load(field: Field, code: bytes) -> Any:
    return load_object(code, field.signature, SYMBOL, Target.parse(field.target))


def _check(workload: Workload, options: argparse.Namespace) -> None:
    field = Field(*pickle.loads(lzma.decompress((options.folder / f"{workload.name}.xz").read_bytes())))
    *inputs, blank = (each.item() if each.ndim == 0 else each for each in workload.arguments(*options.size))
    buffers = [fl.Buffer(each) if isinstance(each, np.ndarray) else each for each in inputs]
    sound = []
    outputs: list[workloads.Array] = []
    for values, code in field.candidates:
        output = fl.Buffer(workloads.aligned(np.ones_like(blank)))
        output.copy_to_device(fl.Target(field.target))
        try:
            _load(field, code).call(*buffers, output)
            outputs = [*outputs[:1], np.array(output)]
            wrong = difference("output", outputs[-1], outputs[0], tolerance_for(field.definition))
        except fl.ForgelineError as error:
            wrong = str(error)
        if wrong:
            print(f"{workload.name}: dropped {changes(values, {})}: {wrong[:200]}", flush=True)
        else:
            sound.append((values, code))
    checked = tuple(field._replace(candidates=sound)), [*inputs, blank]
    (options.folder / f"{workload.name}.checked").write_bytes(pickle.dumps(checked))


def _in_turns(calls: Sequence[Callable[[], object]], wait: Callable[[], object], rounds: int) -> list[list[float]]:
    def batch(call: Callable[[], object], count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        return (time.perf_counter() - start) / count

    count = math.ceil(_BATCH_SECONDS / min(batch(call, turns) for call in calls for turns in (3, 2)))
    return [list(times) for times in zip(*([batch(call, count) for call in calls] for _ in range(rounds)), strict=True)]


def _race(workload: Workload, options: argparse.Namespace) -> None:
    fields, arguments = pickle.loads((options.folder / f"{workload.name}.checked").read_bytes())
    field = Field(*fields)
    passed = [fl.Buffer(workloads.aligned(each)) if isinstance(each, np.ndarray) else each for each in arguments]
    calls = [partial(_load(field, code).enqueue, *passed) for _, code in field.candidates]
    heat = list(map(min, _in_turns(calls, passed[-1].device_sync, _HEAT_ROUNDS)))
    best = heat.index(min(heat))
    default, winner = _in_turns([calls[0], calls[best]], passed[-1].device_sync, _FINAL_ROUNDS)
    gain = speedup(winner, default) if best and is_really_faster(winner, default) else 1.0
    named = dict(zip((argument.name for argument in field.signature.arguments), arguments, strict=True))
    result = {
        "name": workload.name,
        "hardware": describe_hardware(Target.parse(field.target))["hardware"],
        "extents": {name: each.shape[::-1] for name, each in named.items() if isinstance(each, np.ndarray)},
        "scalars": {name: each for name, each in named.items() if isinstance(each, int)},
        "seconds": float(f"{statistics.median(default) / gain:.4g}"),
        "default_seconds": float(f"{statistics.median(default):.4g}"),
        "values": field.candidates[best if gain > 1 else 0][0],
        "heat": [round(each / heat[0], 2) for each in heat],
    }
    print(json.dumps(result), flush=True)
    (options.folder / f"{workload.name}.json").write_text(json.dumps(result))


def _adopt(workload: Workload, options: argparse.Namespace) -> None:
    result = json.loads((options.folder / f"{workload.name}.json").read_text())
    with contextlib.closing(LocalExecutor(str(ROOT))) as executor:
        workshop = Workshop(plan_for(workload.source, workload.name, options.target, Path()), executor)
        evaluated = workshop.evaluate(result["values"], BUILD_LIMIT)
    digest = tuning_digest([Definition.loads(evaluated.definition)])
    record = {"target": options.target, "hardware": result["hardware"], "definition": digest}
    shape = {"given": [], **{key: result[key] for key in ("extents", "scalars", "seconds", "default_seconds")}}
    shape |= {"trials": len(result["heat"]), "params": result["values"]}
    write_table(workload.path.parent, f"{workload.name}.tuned.toml", "sm_90", record, [shape])
    print(workload.name, tables.ratio(result["default_seconds"] / result["seconds"]), changes(result["values"], {}))


def main() -> None:
    steps = {"pack": _pack, "check": _check, "race": _race, "adopt": _adopt}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=steps)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="parts of the names of the pipelines (default: all)")
    parser.add_argument("--target", default=target_string(FORGELINE, "sm_90"))
    parser.add_argument("--size", type=int, nargs=2, default=[WIDTH, HEIGHT], metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--most", type=int, default=18, help="candidates for each pipeline")
    options = parser.parse_intermixed_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for workload in workloads.named(options.names):
        try:
            steps[options.step](workload, options)
        except (FileNotFoundError, fl.ForgelineError) as error:
            print(f"{workload.name}: {error}", flush=True)


if __name__ == "__main__":
    main()
