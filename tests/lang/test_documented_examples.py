"""The examples on the language's pages run as they are written; each asserts its own result."""

import linecache
import re
import shutil

import pytest

from forgeline.lang import registry
from tests.support.project import REPOSITORY


@pytest.mark.parametrize(
    "page",
    [
        "generators.md",
        "pipelines.md",
        "autoscheduler.md",
        "functions.md",
        "streams.md",
        "tiles.md",
        "elements.md",
        "solvers.md",
        "tuning.md",
        "buffers.md",
    ],
)
def test_the_examples_on_a_page_run(page, monkeypatch, tmp_path):
    shutil.copy(REPOSITORY / "generators/demo/coffee.png", tmp_path / "photo.png")
    monkeypatch.chdir(tmp_path)
    text = (REPOSITORY / "docs" / page).read_text(encoding="utf-8")
    source = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    assert "\nassert " in source
    monkeypatch.setitem(linecache.cache, page, (len(source), None, source.splitlines(keepends=True), page))
    with registry.fresh_job():
        exec(compile(source, page, "exec"), {"__name__": "__main__"})
