import fcntl
import shutil
import signal
import socket
import subprocess

import pytest

from tests.support.cluster import Cluster
from tests.support.project import REPOSITORY, Project, finish, wait_until
from tests.support.rules_sources import IMPORT, generator, source

distributed = pytest.importorskip("distributed")

PLATFORMS = "--platforms=host,linux-aarch64"


def three_libraries(folder):
    project = Project(folder).write({"fx.py": IMPORT + "".join(generator(name, ord(name)) for name in "abc")})
    project.variables = {}
    return project.rules('env.GeneratorLibraries(name="fx", srcs=["fx.py"])')


def one_library(folder):
    return Project(folder).write({"a.py": source("a")}).rules('env.GeneratorLibrary(name="a", srcs=["a.py"])')


def held_turn(folder):
    """While this file is open, the jobs of a worker with this FL_CACHE_DIR wait as they would for a measurement."""
    folder.mkdir()
    lock = (folder / f"worker-{socket.gethostname()}-processor.lock").open("w")
    fcntl.flock(lock, fcntl.LOCK_EX)
    return lock


def wait_for_a_job_on(name, cluster, build):
    with distributed.Client(cluster.address, set_as_default=False) as client:
        (address,) = (key for key, each in client.scheduler_info(-1)["workers"].items() if each["name"] == name)
        wait_until(lambda: client.processing()[address] or build.poll() is not None)
    assert build.poll() is None, finish(build, None)


def test_a_build_that_loses_a_worker_ends_in_a_local_builds_bytes(tmp_path):
    with Cluster(tmp_path / "cluster") as cluster, held_turn(tmp_path / "stuck"):
        (victim,) = cluster.workers("victim", FL_CACHE_DIR=str(tmp_path / "stuck"))
        (survivor,) = cluster.workers("survivor")
        remote = three_libraries(tmp_path / "remote")
        build = remote.start_scons(PLATFORMS, f"--cluster={cluster.address}")
        wait_for_a_job_on("victim", cluster, build)
        victim.kill()
        run = finish(build)
        assert len(run.ran("compile")) == 6 and not run.err

        local = three_libraries(tmp_path / "local")
        local.scons(PLATFORMS)
        assert remote.outputs() == local.outputs()

        remote.write({"bad.py": source("bad", body='self.output[fl.Var("x")] = 0; self.output.vectorize(fl.Var("x"))')})
        remote.rules('env.GeneratorLibrary(name="bad", srcs=["bad.py"])')
        assert remote.refusal(f"--cluster={cluster.address}").startswith("bad.py:10: ")

        cluster.scheduler.terminate()
        assert "has gone" in finish(survivor, 1).err


def test_a_worker_with_another_compiler_is_refused_and_one_whose_compiler_changes_leaves(tmp_path):
    copy = tmp_path / "copy"
    shutil.copytree(REPOSITORY / "forgeline", copy / "forgeline")
    project = one_library(tmp_path / "project")
    with Cluster(tmp_path / "cluster") as cluster:
        (upgraded,) = cluster.workers("upgraded", PYTHONPATH=str(copy))
        with (copy / "forgeline/lower/passes.py").open("a") as file:
            file.write("# A later release.\n")
        cluster.workers("later", PYTHONPATH=str(copy))
        message = project.refusal(f"--cluster={cluster.address}")
        assert "the worker later is refused: it has another Forgeline than this build" in message
        assert "no worker at" in message and "forgeline worker" in message
        assert "files have changed" in finish(upgraded, 1).err
    assert not (project / "build/host/liba.a").exists()


def test_an_interrupt_and_a_lost_scheduler_end_a_waiting_build(tmp_path):
    project = one_library(tmp_path / "project")
    with Cluster(tmp_path / "cluster") as cluster, held_turn(tmp_path / "stuck"):
        cluster.workers("stuck", FL_CACHE_DIR=str(tmp_path / "stuck"))
        build = project.start_scons(f"--cluster={cluster.address}")
        wait_for_a_job_on("stuck", cluster, build)
        build.send_signal(signal.SIGINT)
        message = finish(build, 2).err
        assert "interrupted" in message and "Traceback" not in message

        build = project.start_scons(f"--cluster={cluster.address}")
        wait_for_a_job_on("stuck", cluster, build)
        cluster.scheduler.kill()
        message = finish(build, 2).err
        assert f"the cluster at {cluster.address} has gone" in message and "Traceback" not in message


def test_an_unreachable_cluster_is_told_once_and_a_build_with_nothing_to_compile_never_asks(tmp_path):
    project = three_libraries(tmp_path / "project")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        option = f"--cluster=tcp://127.0.0.1:{unused.getsockname()[1]}"
        message = project.refusal(option)
        assert message.count("cannot reach the cluster") == 1 and "Traceback" not in message
        project.scons()
        assert not project.scons(option).steps


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_dasks_tls_settings_are_honoured(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = "DASK_DISTRIBUTED__COMM__TLS__"
    settings = {f"{tls}CA_FILE": str(certificate), "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings |= {f"{tls}{role}__KEY": str(key), f"{tls}{role}__CERT": str(certificate)}
    project = one_library(tmp_path / "project")
    with Cluster(tmp_path / "cluster", "tls", settings) as cluster:
        assert cluster.address.startswith("tls://")
        cluster.workers("sealed")
        assert "cannot reach the cluster" in project.refusal(f"--cluster={cluster.address}")
        project.variables |= settings
        assert project.scons(f"--cluster={cluster.address}").ran("compile") == ["//:a"]
