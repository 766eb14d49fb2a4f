"""What the Python of a `Genrule` reads is tracked without being declared."""

import os
import sys

import pytest

SCRIPT = "import os, sys, helper; os.write(1, helper.text().encode()); os._exit(0)"
HELPER = "def text():\n    import inner\n    return inner.WORD + open('tools/suffix.txt').read()\n"


@pytest.mark.parametrize("python", ["$(PYTHON)", "sh -c '$$0 $$1' $(PYTHON)"])
def test_a_genrule_runs_again_when_what_its_script_imports_or_opens_changes(project, python):
    files = {"make.py": SCRIPT, "helper.py": HELPER, "inner.py": "WORD = 'a'", "suffix.txt": "1", "other.py": ""}
    project.write({f"tools/{name}": text for name, text in files.items()})
    project.rules(f'env.Genrule(name="g", srcs=["tools/make.py"], outs=["g.txt"], cmd="{python} $< > $@")')

    def made():
        return project.scons("//:g").ran("generate") and (project / "build/host/g.txt").read_text()

    assert made() == "a1"
    project.write({"tools/other.py": "UNUSED = 1"})
    assert not made()
    project.run(sys.executable, "-m", "compileall", "-q", "tools")
    before = (project / "tools/inner.py").stat()
    project.edit("tools/inner.py", "'a'", "'b'")
    os.utime(project / "tools/inner.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert made() == "b1"
    project.write({"tools/suffix.txt": "2"})
    assert made() == "b2"


def test_files_that_the_command_makes_for_itself_are_no_cause_to_run_and_the_users_sitecustomize_runs(project):
    project.write({"site/sitecustomize.py": "import builtins; builtins.WORD = 'mine'"})
    project.variables["PYTHONPATH"] = os.pathsep.join([str(project / "site"), os.environ.get("PYTHONPATH", "")])
    project.write({"make.py": "import sys; print(WORD, *(open(path).read() for path in sys.argv[1:]), end='')"})
    command = "printf 1 > kept; printf 2 > gone; $(PYTHON) $< kept gone > $@; rm gone"
    project.rules(f'env.Genrule(name="g", srcs=["make.py"], outs=["g.txt"], cmd="{command}")').scons("//:g")
    assert (project / "build/host/g.txt").read_text() == "mine 1 2"
    assert not project.scons("//:g").steps
