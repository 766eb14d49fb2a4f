import json

import pytest

from tests.support.project import Project

SHAPES = """
    import forgeline as fl

    print("loading")
    x = fl.Var("x")


    @fl.alias(copy_bytes={"input.type": "uint8"})
    @fl.generator()
    class Copy:
        extra = fl.GeneratorParam(True)
        input = fl.InputBuffer(None, 1)
        output = fl.OutputBuffer(fl.Int(32), 1)

        def configure(self):
            if self.extra:
                self.add_input("bias", fl.InputScalar(fl.Int(32)))

        def generate(self):
            self.output[x] = self.input[x] + self.bias


    if __name__ == "__main__":
        raise SystemExit("the main block ran")
"""


@pytest.fixture
def folder(tmp_path):
    return Project(tmp_path).write({"a/shapes.py": SHAPES})


def test_list_shows_aliases_params_and_the_arguments_that_configure_adds(folder):
    assert folder.forgeline("list", "a/shapes.py").out.splitlines() == [
        "Copy: generator, at a/shapes.py:8",
        "    param   extra       bool = true",
        "    param   input.type  Type (must be given)",
        "    input   input       ?, 1-dimensional",
        "    output  output      int32, 1-dimensional",
        "",
        "copy_bytes: alias of Copy, at a/shapes.py:7",
        "    param   extra       bool = true",
        '    param   input.type  Type = "uint8"',
        "    input   input       uint8, 1-dimensional",
        "    scalar  bias        int32",
        "    output  output      int32, 1-dimensional",
    ]


def test_list_goes_on_past_files_that_fail_and_lets_files_share_a_name(folder):
    folder.write({"b/shapes.py": SHAPES, "broken.py": "\n\nx = 1\ndef (", "dies.py": "import os; os._exit(3)"})
    files = ["a/shapes.py", "broken.py", "dies.py", "absent.py", "b/shapes.py"]
    done = folder.forgeline("list", "--output=json", *files, status=1)
    assert [entry["site"] for entry in json.loads(done.out) if entry["alias_of"]] == ["a/shapes.py:7", "b/shapes.py:7"]
    assert all(text in done.err for text in ("broken.py:2: SyntaxError", "dies.py: ", "absent.py: there is no such"))
    assert "Traceback" not in done.err


def test_init_never_replaces_a_file(folder):
    folder.write({"app/main.c": "mine"})
    assert "app/main.c: this file exists" in folder.forgeline("init", status=1).err
    assert (folder / "app/main.c").read_text() == "mine"
    assert not (folder / "SConstruct").exists()


def test_init_adds_to_an_existing_gitignore(folder):
    folder.write({".gitignore": "__pycache__/\n*.log"}).forgeline("init")
    lines = (folder / ".gitignore").read_text().splitlines()
    assert lines[:3] == ["__pycache__/", "*.log", "/build/"]
    assert lines.count("__pycache__/") == 1


def test_a_misspelt_command_gets_a_suggestion(folder):
    assert "did you mean 'query'" in folder.forgeline("qeury", status=2).err
