import os
import subprocess
import sys

import forgeline_rules

DEMO_PLATFORMS = ["host", "linux-aarch64", "host-cuda"]

env = forgeline_rules.Environment()
env.Packages(Glob("generators/*/SConscript"))

Help(
    """
This project's targets:
  scons demo                  build generators/ for three platforms, and filter a photograph
  scons check                 lint, check types and layers, and run the tests
  scons bench                 run every benchmark, and rewrite the table in docs/performance.md
""",
    append=True,
    local_only=True,
)


def command(alias, *commands):
    """An alias that runs these programs of the current Python environment in turn, until one fails."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])

    def run(target, source, env):
        for words in commands:
            print(*words, flush=True)
            if status := subprocess.run(words, env={**os.environ, "PATH": path}, check=False).returncode:
                return status
        return 0

    env.AlwaysBuild(env.Alias(alias, [], Action(run, None)))


command(
    "check",
    ["ruff", "check"],
    ["ruff", "format", "--check"],
    ["mypy"],
    ["lint-imports"],
    ["pytest", "-n", str(GetOption("num_jobs"))],
)
command("bench", ["python", "-m", "benchmarks.report"])

if "demo" in COMMAND_LINE_TARGETS:
    libraries = [env.Outputs("//generators/...", platform) for platform in DEMO_PLATFORMS]
    (picture,) = env.Outputs("//generators/demo:filtered")
    announce = Action(lambda target, source, env: print(f"The filtered photograph is {picture}"), None)
    shown = env.AlwaysBuild(env.Alias("demo-picture", picture, announce))  # First, since the rest takes minutes.
    env.AlwaysBuild(env.Alias("demo", [shown, libraries], announce))
