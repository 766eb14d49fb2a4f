"""A script that runs a WASI program with wasmtime's Python package: `wasi_run.py PROGRAM [ARGUMENT…]`.

The program sees the environment, the standard streams and the working directory.
"""

import sys

import wasmtime

_ABORTED = 134


def _run(argv: list[str]) -> int:
    wasi = wasmtime.WasiConfig()
    wasi.argv = argv
    wasi.inherit_env()
    wasi.inherit_stdin()
    wasi.inherit_stdout()
    wasi.inherit_stderr()
    wasi.preopen_dir(".", ".")
    store = wasmtime.Store()
    store.set_wasi(wasi)
    linker = wasmtime.Linker(store.engine)
    linker.define_wasi()
    try:
        start = linker.instantiate(store, wasmtime.Module.from_file(store.engine, argv[0])).exports(store).get("_start")
        if not isinstance(start, wasmtime.Func):
            raise wasmtime.WasmtimeError("it is a library, with no main()")
        start(store)
    except wasmtime.ExitTrap as stop:
        return int(stop.code)
    except (wasmtime.Trap, wasmtime.WasmtimeError, OSError) as error:
        print(f"{argv[0]}: {error}", file=sys.stderr)
        return _ABORTED
    return 0


if __name__ == "__main__":
    sys.exit(_run(sys.argv[1:]))
