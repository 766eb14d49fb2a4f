import shutil
from xml.etree import ElementTree

import pytest

from benchmarks import figures
from benchmarks.figures import Aim, Figure, Work
from benchmarks.report.__main__ import CHART, PAGE, STORE
from benchmarks.report.chart import chart
from benchmarks.report.groups import grouped, merged
from benchmarks.report.limits import completed
from benchmarks.report.table import with_table

WIN = Figure("Pipelines: CPU", "win", 0.001, "Peer", 0.008, Aim(0.9, 1.1), hardware="Chip")
LOSS = WIN._replace(workload="a <loss>", seconds=0.016, limit="memory", limit_seconds=0.004)


def test_the_page_and_the_chart_show_the_stored_figures():
    groups, page = grouped(figures.read(STORE)), PAGE.read_text(encoding="utf-8")
    assert groups
    assert with_table(page, groups) == page
    assert chart(groups) == CHART.read_text(encoding="utf-8")


def test_a_loss_is_marked_in_the_table_and_in_the_chart():
    groups = grouped([WIN, LOSS])
    assert with_table("", groups).splitlines()[2:] == [
        "| **Pipelines: CPU** |  |  | 2.00× | 1.1× |  | Chip |",
        "| win | 1.00 ms | Peer | 8.00× | 0.9× |  |  |",
        "| a <loss> | 16.00 ms | Peer | **0.50×** | 0.9×, **missed** | 25% memory |  |",
    ]
    win, loss = ElementTree.fromstring(chart(groups)).findall("{*}circle")
    assert float(loss.get("cx")) < float(win.get("cx"))
    assert loss.get("fill") != win.get("fill")


def test_a_run_replaces_its_own_groups_whole_and_keeps_the_others(tmp_path, monkeypatch):
    elsewhere, again = WIN._replace(group="Pipelines: CUDA"), WIN._replace(seconds=0.002, work=Work(8, 16.0))
    monkeypatch.setenv(figures.VARIABLE, str(tmp_path / "new"))
    figures.record(again)
    assert merged([WIN, LOSS, elsewhere], figures.read(tmp_path / "new")) == [again, elsewhere]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(("work", "limit"), [(Work(1 << 20, 1), "memory"), (Work(64, 1e12), "arithmetic")])
def test_the_limit_is_whichever_of_memory_and_arithmetic_takes_longer(work, limit):
    figure = completed(WIN._replace(work=work))
    assert figure.limit == limit
    assert figure.limit_seconds > 0
    assert figure.hardware.endswith(", 1 thread")
