"""Installing Forgeline from its wheel and from git, and the script that sets a checkout up."""

import importlib.util
import os
import shutil
import sys
import sysconfig

import pytest

from tests.support.platforms import buildable, program
from tests.support.project import REPOSITORY, Project, files_shown


def install(place, *requirement):
    """Into a new environment, with no network. Gives the folder of its packages."""
    place.run(sys.executable, "-m", "venv", "--without-pip", "venv")
    # The dependencies are borrowed. A folder named in a .pth file has its own such files ignored, so not the checkout.
    borrowed = {
        os.path.dirname(importlib.util.find_spec(name).submodule_search_locations[0])
        for name in ("SCons", "numpy", "llvmlite", "PIL", "hatchling")
    }
    packages = sysconfig.get_path("purelib", "venv", {"base": str(place / "venv")})
    place.write({f"{packages}/borrowed.pth": "\n".join(borrowed)})
    place.variables["PYTHONPATH"] = ""
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile"]
    place.run(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", *offline, *requirement)
    return packages


def test_from_a_git_url_the_readmes_project_builds(tmp_path):
    pytest.importorskip("hatchling")
    buildable("linux-aarch64")
    place, git = (
        Project(tmp_path),
        [program("git"), "--git-dir=repository", "-c", "user.name=a", "-c", "user.email=a@a"],
    )
    place.run(*git, "init", "--bare")
    shipped = ["forgeline", "site_scons", "runtime", "toolchains", "pyproject.toml", "README.md", "LICENSE"]
    place.run(*git, f"--work-tree={REPOSITORY}", "add", *(REPOSITORY / name for name in shipped))
    place.run(*git, f"--work-tree={REPOSITORY}", "commit", "--no-gpg-sign", "-m", "All")
    # An older pip takes the URL only if it has a host.
    packages = install(place, f"forgeline[cross] @ git+file://localhost{tmp_path}/repository")
    python = tmp_path / "venv/bin/python"
    assert place.run(python, "-c", "import forgeline; print(forgeline.__file__)").out.startswith(packages)

    readme = (REPOSITORY / "README.md").read_text(encoding="utf-8")
    place.write({f"new/{name}": text for name, text in files_shown(readme).items()})
    place.run(python, "-m", "SCons", "--platforms=host,wasm32-wasi", folder="new")
    assert (place / "new/build/wasm32-wasi/imaging/libblur.a").exists()
    use = """if True:
        import filters, numpy as np
        for shape in (40, 70), (1, 3):
            image = np.random.default_rng(0).random(shape, np.float32)
            result, padded = np.empty_like(image), np.pad(image, ((0, 0), (1, 1)), "edge")
            filters.blur(image, result)
            assert np.allclose(result, (padded[:, :-2] + image + padded[:, 2:]) / 3)
    """
    place.run(python, "-c", use, folder="new/build/host/imaging")


def test_the_wheel_builds_a_new_project_outside_the_checkout(tmp_path):
    pytest.importorskip("hatchling")
    place = Project(tmp_path)
    place.run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, folder=REPOSITORY)
    packages = install(place, *tmp_path.glob("*.whl"))
    python, forgeline = tmp_path / "venv/bin/python", tmp_path / "venv/bin/forgeline"

    assert place.run(python, "-c", "import forgeline_rules; print(forgeline_rules.__file__)").out.startswith(packages)
    place.run(forgeline, "init", "new")
    place.run(python, "-m", "SCons", "//...", "test", folder="new")
    assert place.run("new/build/host/app/demo").out == "0 -> 40\n100 -> 140\n200 -> 240\n250 -> 255\n"
    assert "output: uint8 1536x2560" in place.run(forgeline, "run", "//imaging:brighten", folder="new").out


# Stands in for an environment's interpreter, and notes how it is called.
RECORDING_PYTHON = """
    #!/bin/sh
    echo "$2 $3" >>calls
    [ "$3" != install ] || [ ! -e offline ]
"""


def test_sconsw_installs_only_when_the_requirements_change_and_resumes_after_a_failure(tmp_path):
    clone = Project(tmp_path / "a clone").write({".venv/bin/python": RECORDING_PYTHON, "offline": ""})
    (clone / ".venv/bin/python").chmod(0o755)
    for name in ("sconsw", "pyproject.toml"):
        shutil.copy(REPOSITORY / name, clone.root)

    def calls(status=0):
        clone.write({"calls": ""}).run(clone / "sconsw", "two words", folder="..", status=status)
        return (clone / "calls").read_text().splitlines()

    assert calls(status=1)[-1] == "pip install"
    (clone / "offline").unlink()
    assert "pip install" in calls()
    clone.edit("pyproject.toml", "line-length = 120", "line-length = 100")
    assert calls() == ["SCons two words"]
    clone.edit("pyproject.toml", "\ndependencies = [", '\ndependencies = ["another", ')
    assert "pip install" in calls()
