"""Whole runs. The generator sleeps for a time that its tunables decide, so the right choice is known on any machine."""

import json
import os
import re
import signal
import tomllib
from urllib.parse import unquote

import pytest

from tests.support.cluster import Cluster
from tests.support.platforms import QUIET_BROWSER, program
from tests.support.project import FORGELINE, Project, finish, wait_until

SLEEPER = """
    import forgeline as fl

    @fl.generator(name="nap")
    class Nap:
        input = fl.InputBuffer(fl.Int(32), 1)
        output = fl.OutputBuffer(fl.Int(32), 1)

        def generate(self):
            x, pause = fl.Var("x"), fl.Func("pause")
            kind = fl.register_tunable("kind", fl.IntegerFragment(0, LAST))
            if kind == 6:
                raise ValueError("<script>no room</script>")
            is_small = self.input.width() < 100
            microseconds = {1: fl.select(is_small, 1000, 16000), 2: fl.select(is_small, 16000, 1000), 4: 10**9}
            call = fl.extern("abort" if kind == 5 else "SLEEP", None, [fl.Int(32)])
            extra = 100 * fl.register_tunable("extra", fl.IntegerFragment(0, 3))
            pause[()] = call(microseconds.get(kind, 8000) + extra)
            pause.compute_root()
            self.output[x] = self.input[x] // 2 + pause[()] + fl.select(x == 7, int(kind == 3), 0)
            self.output.set_estimates([(0, 10)])
"""
LOOK = """<script>
    const box = (element) => element.getBoundingClientRect();
    const inside = (a, b) => a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
    document.title = encodeURIComponent(JSON.stringify({
        scripts: document.scripts.length,
        fetched: performance.getEntriesByType("resource").length,
        text: document.body.innerText,
        plots: [...document.querySelectorAll("svg")].map((svg) => ({
            name: svg.getAttribute("aria-label"),
            height: box(svg).height,
            dots: svg.querySelectorAll("circle").length,
            best: [...svg.querySelector(".best").points].map((point) => point.y),
            fits: [...svg.children].every((part) => inside(box(part), box(svg))),
        })),
    }));
</script>"""


def sleeper(folder, last, sleep="usleep", rules=""):
    project = Project(folder).rules(rules or 'env.GeneratorLibrary(name="nap", srcs=["nap.py"])')
    return project.write(
        {"nap.py": SLEEPER.replace("LAST", str(last)).replace("SLEEP", sleep), "nap.toml": "extra = 1"}
    )


def tables(project):
    return tomllib.loads((project / "nap.tuned.toml").read_text(encoding="utf-8"))["target"]


@pytest.fixture(scope="module")
def eventful(tmp_path_factory):
    project = sleeper(tmp_path_factory.mktemp("eventful"), last=7).write(
        {"nap.tuned.toml": "kind = 0\n[target.wasm]\nkind = 2"}
    )
    return project, project.forgeline("tune", "//:nap", "--budget=200", "--call-limit=1")


def test_bad_candidates_are_dropped_and_the_best_is_kept_and_built_and_goes_stale(eventful):
    project, run = eventful
    assert "WRONG OUTPUT from kind=3" in run.err and "output[7] is" in run.err
    counts = re.search(r"8 trials: (.*); nothing is left to try", run.out)[1].split(", ")
    assert sorted(counts) == ["1 crashed", "1 hung", "1 unfit", "1 with the same code", "1 wrong", "3 measured"]
    [(selector, table)] = [item for item in tables(project).items() if item[0] != "wasm"]
    assert tables(project)["wasm"] == {"kind": 2}
    assert "host" not in selector
    assert table.keys() == {"kind", "_tuned"} and table["kind"] == 1
    [shape] = table["_tuned"]["shapes"]
    assert shape["extents"] == {"input": [10], "output": [10]}
    assert 0.001 < shape["seconds"] < shape["default_seconds"]
    assert not project.processes()

    assert not project.scons().err
    assert re.search(r"kind = 1 +nap.tuned.toml:\d+", project.forgeline("query", "params(//:nap)").out)
    project.edit("nap.py", "// 2", "// 3")
    first, second = project.scons(), project.scons()
    assert re.match(rf"warning: nap.tuned.toml:\d+: \[target.{selector}\] is stale.*`forgeline tune //:nap`", first.err)
    assert (second.err, second.steps) == (first.err, [])


def test_the_report_draws_its_plots_in_a_browser(eventful, tmp_path):
    browser, (project, _) = program("chromium", "chromium-browser", "google-chrome"), eventful
    page = tmp_path / "alone.html"
    page.write_bytes((project / "build/host/nap.tuning.html").read_bytes() + LOOK.encode())
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # Chromium's sandbox refuses to start as root.
    options = [*QUIET_BROWSER, *as_root, f"--user-data-dir={tmp_path}/profile", "--dump-dom"]
    seen = json.loads(
        unquote(re.search("<title>(.*?)</title>", Project(tmp_path).run(browser, *options, page.as_uri()).out)[1])
    )
    assert (seen["scripts"], seen["fetched"]) == (1, 0)
    assert "<script>no room</script>" in seen["text"] and "gave a wrong output" in seen["text"]
    history, effect = seen["plots"]
    assert (history["name"], effect["name"]) == ("The best time against trials", "The effect of kind")
    assert all(plot["height"] > 150 and plot["dots"] == 8 and plot["fits"] for plot in seen["plots"])
    assert history["best"] == sorted(history["best"]) and history["best"][0] < history["best"][-1]


def test_scons_tune_gives_each_shape_its_own_values_and_links_the_deps(tmp_path):
    rules = """
        env.CcLibrary(name="doze", srcs=["doze.c"])
        env.GeneratorLibrary(name="nap", srcs=["nap.py"], deps=[":doze"])
    """
    project = sleeper(tmp_path, last=2, sleep="doze", rules=rules)
    project.write({"doze.c": "int usleep(unsigned);\nvoid doze(int time) { usleep(time); }\n"})
    project.scons("tune", "--budget=200", "input=10,1000", "of_the_projects_own=1")
    [table] = tables(project).values()
    assert (table["kind"], table["_tuned"]["shapes"][1]["params"]) == (1, {"kind": 2})
    again = project.scons("tune", "//:nap", "--budget=200")
    assert again.out.count("resuming after 3 trials") == again.out.count("nothing was clearly faster") == 2
    assert not project.scons().err


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_ended_leaves_the_file_alone_and_is_resumed(tmp_path, ending):
    before = "[target.wasm]\nkind = 2\n"
    project = sleeper(tmp_path, last=4).write({"nap.tuned.toml": before})
    project.edit("nap.py", "4: 10**9", "4: 9000")
    process = project.start(*FORGELINE, "tune", "//:nap", "--budget=200", "--jobs=1")
    wait_until(lambda: any(path.stat().st_size for path in project.root.glob(".forgeline/tuning/nap/*")))
    os.killpg(process.pid, ending)
    run = finish(process, 130 if ending == signal.SIGINT else -ending)
    wait_until(lambda: not project.processes())
    assert (project / "nap.tuned.toml").read_text() == before
    assert "Traceback" not in run.err
    assert (project / "build/host/nap.tuning.html").exists() == (ending == signal.SIGINT)
    if ending == signal.SIGKILL:
        assert "resuming after" in project.forgeline("tune", "//:nap", "--budget=200").out
        assert {table["kind"] for table in tables(project).values()} == {1, 2}


def test_hardware_that_is_not_here_is_refused_and_never_emulated(tmp_path):
    project = sleeper(tmp_path, last=1)
    refusals = project.forgeline("tune", "//:nap", "--platform=wasm32-wasi,host-cuda_emulated", status=1).err
    assert re.fullmatch(r".*wasm32-wasi: there is no hardware to measure on.*\n.*never taken under one\n", refusals)
    assert not (project / "nap.tuned.toml").exists()


def test_a_cluster_compiles_and_measures(tmp_path):
    pytest.importorskip("distributed")
    project = sleeper(tmp_path / "project", last=1)
    with Cluster(tmp_path / "cluster") as cluster:
        cluster.workers("one", FL_NUM_THREADS="7")
        project.forgeline("tune", "//:nap", "--budget=200", f"--cluster={cluster.address}")
    [table] = tables(project).values()
    assert table["kind"] == 1
    assert table["_tuned"]["hardware"].endswith("7 threads")
