"""Reports, `sluice status`, journals and traces show a Python rank's own lines and name."""

import http.server
import json
import re
import subprocess
import threading

import pytest

from conftest import COMMAND

STUCK = """
import ctypes, queue, sys, threading, time
import sluice

def fetch():
    queue.Queue().get()  # fetch

def load_batch():
    print("stuck", flush=True)
    if rt.args == ["holding"]:
        ctypes.PyDLL(None).pause()  # holding
    threading.Event().wait()  # waiting

@sluice.task
def nap() -> None:
    napping.set()
    time.sleep(1000)  # nap

napping = threading.Event()
rt = sluice.init()
if rt.rank == 1:
    threading.Thread(target=fetch, name="loader", daemon=True).start()
    threading.Thread(target=threading.Event().wait, name="idler", daemon=True).start()
    if rt.args == ["task"]:
        nap.spawn(rt, 1).result()  # result
    load_batch()  # main
rt.world.barrier().wait()  # barrier
"""


def site(comment):
    """Returns the place of the line of STUCK that ends with the comment."""
    return f"program.py:{1 + STUCK[: STUCK.index(f'  # {comment}')].count(chr(10))}"


def command(launch, *words):
    options = {"cwd": launch.folder, "env": launch.environment(), "capture_output": True, "text": True, "check": True}
    return subprocess.run([COMMAND, *words], **options).stdout


@pytest.fixture(scope="module")
def stuck_jobs(launch_once):
    """Starts the jobs together, since they mostly wait."""
    path = launch_once.folder / "program.py"
    path.write_text(STUCK)
    flags = "-wd:idle 1 -wd:grace 2 -wd:report {}.json"
    return {how: launch_once.start(path, how, flags=flags.format(how)) for how in ("waiting", "holding", "task")}


def test_a_rank_that_is_stuck_in_python(launch_once, stuck_jobs):
    report = launch_once.finish(stuck_jobs["waiting"], 70).stderr
    own_lines = re.escape(f"load_batch ({site('waiting')}) < <module> ({site('main')})\n")
    assert re.search(r"thread MainThread \[outside Sluice\]: (wait \(threading.py:\d+\) < )+" + own_lines, report)
    assert re.search(rf"thread loader .* get \(queue.py:\d+\) < fetch \({site('fetch')}\)\n", report)
    assert "goroutine" not in report and "idler" not in report

    stored = json.loads((launch_once.folder / "waiting.json").read_text())
    threads = [stack["thread"] for stack in stored["suspects"][0]["stacks"] if not stack.get("own")]
    assert stored["version"] == 1 and sorted(threads) == ["MainThread", "idler", "loader"]
    assert re.search(own_lines, command(launch_once, "report", stored["journal"]))
    assert "program.py" in command(launch_once, "history")


def test_a_rank_that_holds_the_gil(launch_once, stuck_jobs):
    report = launch_once.finish(stuck_jobs["holding"], 70).stderr
    assert f"MainThread [the GIL is not being released]: load_batch ({site('holding')}) < <module>" in report
    assert f"fetch ({site('fetch')})" in report
    assert "had not exited" not in report


def test_a_task_that_is_stuck(launch_once, stuck_jobs):
    report = launch_once.finish(stuck_jobs["task"], 70).stderr
    assert re.search(rf"task 1:\d+ nap \[outside Sluice\]: nap \({site('nap')}\)\n", report)
    assert re.search(rf"thread MainThread \[in Sluice\]: sluice_\w+ < .* < <module> \({site('result')}\)\n", report)


def test_status_and_the_warning(launch):
    process = launch.start(STUCK, flags="-wd:timeout 1 -wd:journal .")
    warning = ""
    while site("main") not in warning:
        line = process.stderr.readline()
        assert line, warning
        warning += line
    assert "the job keeps waiting" in warning

    (journal,) = launch.folder.glob("sluice-*")
    status = command(launch, "status", "-stacks", "0-1", journal.name.removeprefix("sluice-"))
    assert "running program.py for" in status
    assert "rank 0, thread MainThread [in Sluice]:\n  sluice_wait\n" in status
    assert site("barrier") in status and site("waiting") in status
    process.terminate()
    launch.finish(process, None)


def test_traces_carry_the_scripts_name(launch):
    bodies = []

    class Collector(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    program = """
        import os, sys
        import sluice

        sluice.init().close()  # The library is loaded before the variable is set.
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = sys.argv[1]
        with sluice.init() as rt:
            rt.copy(bytearray(8), bytearray(8), label=f"halo of rank {rt.rank}").wait()
    """
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        launch(program, f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
    traces = b"".join(body for path, body in bodies if path == "/v1/traces")
    assert b"halo of rank 0" in traces and b"halo of rank 1" in traces
    assert re.search(rb"service\.name.{4}program\.py", traces, re.DOTALL)
