"""Programs built by scons for each platform, run natively, under qemu, wasmtime or wine."""

from pathlib import Path

import numpy as np
import pytest

import forgeline as fl
from forgeline.contract.host import host_target
from forgeline.contract.toolchain import file_name
from tests.platforms.project.operation_table import APPROXIMATE, TYPES, rows
from tests.support.platforms import buildable, program, runner

COUNT = 256
FLOAT_EDGES = [0.0, -0.0, 1, -1, 0.5, 1.5, 2.5, -0.5, 255.5, 65520, 2.0**31, -(2.0**31), 2.0**63, 2.0**64, 1e30]
FLOAT_EDGES += [np.inf, -np.inf, np.nan, 6e-8, 1e-40, 1e-310, 1 + 2.0**-11 + 2.0**-30]


def operands(name):
    """Three rows of values, as bits: edge cases, then random ones."""
    rng, type_ = np.random.default_rng(len(name)), TYPES[name]
    if type_.is_float():
        values = rng.normal(size=(3, COUNT)) * 4.0 ** rng.integers(-3, 4, (3, COUNT))
        values[:, :100] = rng.choice(FLOAT_EDGES, (3, 100))
        with np.errstate(over="ignore"):
            if name == "bfloat16":
                return (values.astype("float32").view("uint32") >> 16).astype("uint64")
            return values.astype(name).view(f"uint{type_.bits()}").astype("uint64")
    top = (1 << type_.bits()) - 1
    values = rng.integers(0, top, (3, COUNT), "uint64", endpoint=True)
    values[:, 200:] >>= rng.integers(0, type_.bits(), (3, COUNT - 200), "uint64")
    values[:, :100] = rng.choice(np.array([0, 1, 2, 7, top, top >> 1, (top >> 1) + 1], "uint64") & top, (3, 100))
    return values


def built(sample, platform, name):
    sample.scons(f"--platforms={platform}", f"//:{name}")
    return f"build/{platform}/{file_name(buildable(platform, sample.root), 'executable', name)}"


def results(sample, command):
    """Run the program of all operations. Returns each row by its type and name."""
    np.stack([operands(name) for name in TYPES]).tofile(sample / "operands.bin")
    (sample / "results.bin").unlink(missing_ok=True)
    sample.run(*command, "operands.bin", "results.bin")
    labels = [(name, row) for name, type_ in TYPES.items() for row in rows(*[fl.cast(type_, fl.Var())] * 3)]
    return dict(zip(labels, np.fromfile(sample / "results.bin", "uint64").reshape(-1, COUNT), strict=True))


def differences(actual, expected):
    wrong = []
    for (name, row), ours in actual.items():
        theirs = expected[name, row]
        same = ours == theirs
        if row in APPROXIMATE:
            tolerance = {"float64": 1e-12, "float32": 2e-5}.get(name, 2e-2)
            same |= np.isclose(ours.view("float64"), theirs.view("float64"), tolerance, 1e-37)
        if not same.all():
            at = np.argmin(same)
            inputs = ", ".join(map(hex, operands(name)[:, at]))
            wrong.append(f"{row} of {name} ({inputs}): {ours[at]:#x}, not {theirs[at]:#x}")
    return wrong


@pytest.fixture(scope="module")
def on_host(sample):
    return results(sample, [built(sample, "host", "operations")])


@pytest.mark.parametrize("name", ["uint8", "int16", "uint64", "float16", "float32", "float64"])
def test_the_hosts_results_are_numpys(on_host, name):
    a, b, c = operands(name).astype(f"uint{TYPES[name].bits()}").view(name)
    with np.errstate(all="ignore"):
        expected = {"add": a + b, "sub": a - b, "mul": a * b, "lt": a < b}
        if TYPES[name].is_float():
            expected |= {"truediv": a / b, "sqrt": np.sqrt(a), "round": np.rint(a), "multiply then add": a * b + c}
        else:
            expected |= {"div by 7": a // 7, "xor": a ^ b, "max": np.maximum(a, b)}
    for row, values in expected.items():
        ours = on_host[name, row]
        np.testing.assert_array_equal(
            ours.view("float64") if values.dtype.kind == "f" else ours.astype(values.dtype), values, row
        )


@pytest.mark.parametrize("platform", ["linux-aarch64", "linux-armv7", "wasm32-wasi", "windows-x86_64"])
def test_every_operation_and_type_gives_the_hosts_results(sample, on_host, platform):
    command = runner(platform)
    assert differences(results(sample, [*command, built(sample, platform, "operations")]), on_host) == []
    assert sample.run(*command, built(sample, platform, "tiling")).out == "0 wrong\n"
    sample.scons(f"--platforms={platform}", "test")
    assert 'failures="0"' in next((sample / "build" / platform).rglob("smoothing_test*.xml")).read_text()


def test_riscv_runs_with_and_without_vectors(sample, on_host):
    with_vectors = runner("linux-riscv64")
    without = [word.replace("v=true,vext_spec=v1.0", "v=false") for word in with_vectors]
    smoothing, operations, tiling = (built(sample, "linux-riscv64", n) for n in ("smoothing", "operations", "tiling"))
    for command, report in [(with_vectors, "5 riscv-64-linux-rvv\n"), (without, "0 riscv-64-linux\n")]:
        assert sample.run(*command, smoothing).out == report
        assert sample.run(*command, tiling).out == "0 wrong\n"
        assert differences(results(sample, [*command, operations]), on_host) == []


def test_one_x86_program_picks_the_best_variant_for_each_processor(sample, on_host):
    platform = buildable("linux-x86_64")
    qemu = [program("qemu-x86_64")] if platform.is_native else runner(platform.name)
    smoothing, operations = (built(sample, "linux-x86_64", name) for name in ("smoothing", "operations"))
    for processor, stamp, feature in [("core2duo", 0, ""), ("Nehalem", 41, "-sse41"), ("Haswell", 256, "-avx2")]:
        assert sample.run(*qemu, "-cpu", processor, smoothing).out == f"{stamp} x86-64-linux{feature}\n"
        assert differences(results(sample, [*qemu, "-cpu", processor, operations]), on_host) == []
    # AVX2 is useless where the system does not save its registers.
    assert sample.run(*qemu, "-cpu", "Haswell,-xsave", smoothing).out.startswith("41 ")


def test_the_avx512_variant_runs_where_the_processor_has_it(sample, on_host):
    if not host_target().has("avx512_skylake"):
        pytest.skip("needs a processor with AVX-512")
    buildable("linux-x86_64")
    assert sample.run(built(sample, "linux-x86_64", "smoothing")).out.startswith("512 ")
    assert differences(results(sample, [built(sample, "linux-x86_64", "operations")]), on_host) == []


def test_a_plain_program_needs_no_sysroot_and_a_shared_library_works_with_one(sample):
    qemu, command = program("qemu-aarch64"), runner("linux-aarch64")
    assert sample.run(qemu, built(sample, "linux-aarch64", "smoothing")).out == "0 arm-64-linux\n"
    if command and not Path(command[-1]).is_dir():
        pytest.skip(f"needs glibc for aarch64 in {command[-1]}")
    assert sample.run(*command, built(sample, "linux-aarch64", "smoothing_shared")).out == "0 arm-64-linux\n"


def test_a_users_toolchain_file_builds_with_the_systems_cross_gcc(sample):
    if host_target().arch == "arm":
        machine, best, stamp, old, new = "x86_64", "avx2", 256, "core2duo", "Haswell"
    else:
        machine, best, stamp, old, new = "aarch64", "arm_dot_prod-arm_fp16", 84, "cortex-a53", "cortex-a76"
    compiler, qemu = program(f"{machine}-linux-gnu-gcc"), program(f"qemu-{machine}")
    toolchain = f"""
        extends = "linux-{machine}"
        variants = ["{best}", ""]
        cc = ["{compiler}"]
        libc = "glibc"
        runner = ["{qemu}", "-L", "/usr/{machine}-linux-gnu"]
    """
    sample.write({"toolchains/robot.toml": toolchain})
    command, smoothing = runner("robot", sample.root), built(sample, "robot", "smoothing")
    assert b"GCC: (" in (sample / smoothing).read_bytes()
    assert sample.run(*command, "-cpu", new, smoothing).out.startswith(f"{stamp} ")
    assert sample.run(*command, "-cpu", old, smoothing).out.startswith("0 ")
