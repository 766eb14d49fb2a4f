"""The tuner on a GPU, and on each front end. Under the emulator this tests the path, and its times mean nothing."""

import contextlib
import textwrap
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from forgeline.contract.errors import Site
from forgeline.contract.executors import LocalExecutor
from forgeline.contract.host import with_local_gpus
from forgeline.contract.jobs import EvaluateJob
from forgeline.contract.target import Target
from forgeline.tune.library import Tuning
from forgeline.tune.plan import Plan, Request
from forgeline.tune.study import Crew

SOURCE = """
    from typing import Annotated

    import forgeline as fl
    from forgeline import In, Out, Tensor
    from forgeline.lang import tile as tl

    @fl.generator(name="risky")
    class Risky:
        input = fl.InputBuffer(fl.Int(32), 1)
        output = fl.OutputBuffer(fl.Int(32), 1)

        def generate(self):
            x, xo, xi = fl.vars("x xo xi")
            kind = fl.register_tunable("kind", fl.IntegerFragment(0, 3))
            wild = fl.unsafe_promise_clamped(x + (self.input[x] | 2**30), 0, 9)
            value = self.input[wild if kind == 2 else x]
            self.output[x] = fl.select(x == 5, fl.undef(fl.Int(32)), value) if kind == 1 else value
            self.output.gpu_tile(x, xo, xi, 64 if kind == 3 else 32).set_estimates([(0, 4096)])

    @tl.kernel
    def gather(
        ids: Annotated[Tensor, In(fl.Int(64), "count")],
        table: Annotated[Tensor, In(fl.BFloat(16), "rows width")],
        out: Annotated[Tensor, Out(fl.Float(32), "count")],
    ) -> None:
        for items in tl.tile(out.shape[0]):
            out[items] = tl.log(table[ids[items], :]).sum(1)
"""
GPUS = ["host-cuda_emulated", pytest.param("host-cuda", marks=pytest.mark.gpu)]


def tune(folder, generator, target, budget, *words):
    (folder / "source.py").write_text(textwrap.dedent(SOURCE))
    chosen = with_local_gpus(Target.parse(target))
    job = EvaluateJob(["source.py"], ["."], {}, generator, str(chosen), {}, {}, Site("SConstruct"))
    plan = Plan(generator, target, generator, job, (), (), "a.tuned.toml", "a.html", "state")
    with contextlib.closing(LocalExecutor(str(folder))) as executor, ThreadPoolExecutor(3) as pool:
        tuning = Tuning(plan, Request(folder, budget, words), executor, Crew(1, int(chosen.has("cuda"))))
        tuning.run(pool)
    [(selector, table)] = tomllib.loads((folder / "a.tuned.toml").read_text())["target"].items()
    return tuning.sections[0].trials, selector, table


@pytest.mark.parametrize("target", GPUS)
def test_a_kernel_that_faults_or_leaves_a_hole_is_dropped_and_the_run_goes_on(tmp_path, target):
    trials, selector, table = tune(tmp_path, "risky", target, 0.1)
    outcomes = {trial.values["kind"]: trial.outcome for trial in trials}
    assert outcomes.pop(2) in ("faulted", "crashed")
    assert outcomes == {0: "measured", 1: "wrong", 3: "measured"}
    assert selector.startswith("sm_")
    assert table["kind"] in (0, 3)


@pytest.mark.parametrize("target", ["host", GPUS[1]])
def test_a_tile_kernels_keys_are_searched_on_valid_indices(tmp_path, target):
    trials, _, table = tune(tmp_path, "gather", target, 0.1, "count=300", "table=7x40")
    assert len(trials) == 5
    assert {trial.outcome for trial in trials} <= {"measured", "same", "unfit"}
    assert isinstance(table["block_sizes"], list)
    assert table["_tuned"]["shapes"][0]["extents"] == {"ids": [300], "table": [40, 7], "out": [300]}
