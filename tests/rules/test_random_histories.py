"""Whatever has happened to a project, an incremental build ends in the same bytes as a clean one elsewhere.

FL_HISTORIES=N tries N seeds in place of the usual few.
"""

import os
import random
import shutil
import signal

import pytest

from tests.support.project import Project, finish
from tests.support.rules_sources import IMPORT, caller, generator

RULES = """
    libraries = env.GeneratorLibraries(srcs=Glob("gen_*.py"))
    env.CcBinary(name="demo", srcs=["main.c"], deps=[":first"])
"""
CHANGES = 10


class History:
    def __init__(self, project, seed):
        self.project = project
        self.random = random.Random(seed)
        self.states = []
        self.files = {
            "fx/gen_0.py": self.source("first"),
            "fx/main.c": '#include "fx/local.h"\n' + caller("fx/first").replace("values[0]", "values[0] + LOCAL"),
            "fx/local.h": "#define LOCAL 0\n",
            "helper.py": "N = 1\n",
            "table.txt": "1",
        }
        project.rules("", fx=RULES).write(self.files)

    def number(self):
        return self.random.randrange(1, 4)

    def source(self, name):
        terms = [str(self.number()), "self.gain", "helper.N", "int(open('table.txt').read())"]
        return IMPORT + "import helper\n" + generator(name, " + ".join(self.random.sample(terms, 3)))

    def generators(self):
        return sorted(name for name in self.files if name.startswith("fx/gen_"))

    def edit_generator(self):
        path = self.random.choice(self.generators())
        return {path: self.source(self.files[path].split('name="')[1].split('"')[0])}

    def add_comment(self):
        path = self.random.choice(self.generators())
        return {path: "# A comment.\n" + self.files[path]}

    def add_generator(self):
        return {f"fx/gen_{len(self.states)}.py": self.source(f"added{len(self.states)}")}

    def delete_file(self):
        needed = ("helper.py", "table.txt", "fx/main.c", "fx/local.h")
        spare = [name for name, text in self.files.items() if name not in needed and 'name="first"' not in text]
        return dict.fromkeys(self.random.sample(spare, min(len(spare), 1)))

    def rename_generator_file(self):
        path = self.random.choice(self.generators())
        return {path: None, f"fx/gen_moved{len(self.states)}.py": self.files[path]}

    def edit_input(self):
        forms = {
            "helper.py": "N = {}\n",
            "fx/helper.py": "N = 1{}\n",
            "table.txt": "{}",
            "fx/first.toml": "gain = {}\n",
        }
        path, form = self.random.choice([*forms.items(), ("fx/local.h", "#define LOCAL {}\n")])
        return {path: form.format(self.number())}

    def revert(self):
        return dict.fromkeys(self.files) | self.random.choice(self.states)

    def change(self):
        self.states.append(dict(self.files))
        kinds = [
            self.edit_generator,
            self.add_comment,
            self.add_generator,
            self.delete_file,
            self.rename_generator_file,
        ]
        for path, text in self.random.choice([*kinds, *[self.edit_input, self.revert] * 2])().items():
            if text is None:
                del self.files[path]
                (self.project / path).unlink()
            else:
                self.files[path] = text
                self.project.write({path: text})
                os.utime(self.project / path, (1e9, 1e9))

    def build(self, *options):
        process = self.project.start_scons(f"-j{self.number()}", *options)
        if self.random.random() < 0.5:
            finish(process)
            return
        for _ in range(self.random.randrange(1, 7)):
            process.stdout.readline()
        os.killpg(process.pid, self.random.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT]))
        finish(process, status=None)


@pytest.mark.parametrize("seed", range(int(os.environ.get("FL_HISTORIES", 2))))
def test_edits_reverts_deletions_renames_and_kills_end_in_a_clean_builds_bytes(project, tmp_path, seed):
    history = History(project, seed)
    options = [f"--cache-dir={tmp_path / 'cache'}"] if seed % 2 else []
    project.scons(*options)
    for _ in range(CHANGES):
        history.change()
        history.build(*options)
    project.scons(*options)

    clean = Project(
        shutil.copytree(project.root, tmp_path / "else where", ignore=shutil.ignore_patterns("build", ".*"))
    )
    clean.scons("-j1")
    assert project.outputs() == clean.outputs()
    project.scons("-q")
