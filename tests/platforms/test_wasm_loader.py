"""A CcSharedLibrary for wasm32-wasi, called from JavaScript."""

import functools
import http.server
import json
import os
import queue
import signal
import threading

import numpy as np
import pytest

from tests.support.platforms import QUIET_BROWSER, buildable, program

PAGE = """
    <script type="module">
    import("./use_filters.mjs")
      .then((module) => module.default())
      .catch((error) => JSON.stringify({ error: String(error) }))
      .then((body) => fetch("/report", { method: "POST", body }));
    </script>
"""


@pytest.fixture
def site(sample):
    buildable("wasm32-wasi")
    sample.scons("--platforms=wasm32-wasi", "//:filters")
    return sample.write({"index.html": PAGE})


def check(text):
    image = np.pad((np.arange(1200 * 1500) * 7919 % 65536).reshape(1200, 1500), 1, mode="edge")
    smoothed = np.lib.stride_tricks.sliding_window_view(image, (3, 3)).sum(axis=(2, 3)) // 9
    report = json.loads(text)
    assert report.get("sum") == smoothed.sum(), report
    assert report["moved"] == [2**40 + 0.5, 2**40 + 1]
    too_small, *refused = report["failures"]
    assert too_small.startswith("ForgelineError") and "input" in too_small
    assert refused == [
        "TypeError: affine: argument input must hold a Float32Array",
        "RangeError: affine: argument offset must be an integer, not 0.5",
        "RangeError: affine: argument input has 2 elements, which is not the shape [3]",
        "TypeError: affine takes 4 arguments (input, scale, offset, output), not 1",
    ]


def test_the_loader_works_in_node(site):
    script = "import('./use_filters.mjs').then((module) => module.default()).then(console.log)"
    check(site.run(program("node"), "-e", script).out)


def test_the_loader_works_in_a_browser(site, tmp_path):
    browser = program("chromium", "chromium-browser", "google-chrome")
    reports = queue.Queue()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_POST(self):
            reports.put(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(204)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=site.root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # Chromium's sandbox refuses to start as root.
        address = f"http://127.0.0.1:{server.server_port}/"
        process = site.start(browser, *QUIET_BROWSER, *as_root, f"--user-data-dir={tmp_path}", address)
        try:
            check(reports.get(timeout=120))
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
            server.shutdown()
