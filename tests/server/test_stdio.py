"""A real process on real pipes."""

import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import crowd, sample_server
from support.raw_clients import ASKABLE, LEGACY, MODERN, Speaker, code_of, text_of

MCPGEN = Path(sys.executable).with_name("mcpgen")
FILE = sample_server.__file__
BUFFERED = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}


def call(name, meta=None, **arguments):
    return (
        json.dumps(Speaker(MODERN, ASKABLE).message("tools/call", meta, name=name, arguments=arguments)).encode()
        + b"\n"
    )


@contextmanager
def started():
    with subprocess.Popen([sys.executable, FILE], stdin=-1, stdout=-1, stderr=-1, env=BUFFERED) as process:
        process.send = lambda data: (process.stdin.write(data), process.stdin.flush())
        process.take = lambda: json.loads(process.stdout.readline())
        try:
            yield process
        finally:
            process.kill()


def test_odd_framing_is_served_and_stdout_carries_only_messages():
    with started() as process:
        for byte in b"\xef\xbb\xbf" + call("echo", text="é").replace(b"\n", b"\r\n\r\n"):
            process.send(bytes([byte]))
        assert text_of(process.take()) == "é"
        process.send(b'{"broken\n\xff\xfe\n' + call("noisy"))
        assert [code_of(process.take()), code_of(process.take()), text_of(process.take())] == [-32700, -32700, "quiet"]
        for size in (70 * 1024, 6 * 1024 * 1024):
            process.send(call("echo", text="x" * size))
            assert len(text_of(process.take())) == size
        process.send(call("echo", text="x" * 9_000_000) + call("modules"))
        refusal = process.take()
        assert refusal["id"] == 1 and "larger than the limit" in refusal["error"]["message"]
        loaded = {name.partition(".")[0] for name in process.take()["result"]["structuredContent"]}
        assert not loaded & {
            "uvicorn",
            "httpx2",
            "aiohttp",
            "redis",
            "jsonschema_rs",
            "joserfc",
            "click",
            "pydantic",
            "argparse",
        }
        rest, errors = process.communicate()
        assert (rest, errors.split(), process.returncode) == (b"", b"printed before the start printed child".split(), 0)


def test_a_slow_reader_gets_refusals_in_place_of_unbounded_output():
    with started() as process:
        process.send(call("echo", text="x", times=4_000_000) * 8)
        replies = [process.take() for _ in range(8)]
        assert ["result" in reply for reply in replies] == [True] * 3 + [False] * 5
        process.send(call("echo", text="again"))
        assert text_of(process.take()) == "again"


def test_a_message_that_does_not_fit_under_a_cap_on_memory_is_refused():
    with started() as process:
        process.send(call("echo", text="first"))
        process.take()
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (128 * 1024 * 1024,) * 2)
        process.send(
            call("echo", text="@").replace(b'"@"', b"[%b1]" % (b"[]," * 2_500_000)) + call("echo", text="next")
        )
        refusal = process.take()
        assert refusal["id"] == 1 and "memory" in refusal["error"]["message"]
        assert text_of(process.take()) == "next"


def test_sigterm_lets_a_running_call_finish_and_ends_a_listen():
    with started() as process:
        listen = Speaker(MODERN, {}).message("subscriptions/listen", notifications={}) | {"id": "listen"}
        process.send(json.dumps(listen).encode() + b"\n" + call("noisy", {"progressToken": 1}, seconds=0.3))
        assert [process.take()["method"].rpartition("/")[2] for _ in range(2)] == ["acknowledged", "progress"]
        process.send_signal(signal.SIGTERM)
        assert text_of(process.take()) == "quiet"
        assert process.take()["result"]["resultType"] == "complete"
        assert process.wait(10) == 0


def test_sigterm_after_the_end_of_input_cancels_what_still_runs():
    with started() as process:
        process.send(call("gated", {"progressToken": 1}))
        process.stdin.close()
        process.take()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        process.send_signal(signal.SIGTERM)
        assert process.wait(10) == 0


def test_mcpgen_run_answers_a_file_of_requests_before_it_ends(tmp_path):
    speaker = Speaker(LEGACY, ASKABLE)
    calls = [
        speaker.message("tools/call", name="wait", arguments={"seconds": 0.1}),
        speaker.message("tools/call", name="ask"),
    ]
    (tmp_path / "in").write_text("\n".join(map(json.dumps, [speaker.hello(), *calls])))
    with open(tmp_path / "in") as source, open(tmp_path / "out", "w") as sink:
        subprocess.run(
            [MCPGEN, "run", FILE, "--revisions", "2025-06-18"], stdin=source, stdout=sink, check=True, timeout=20
        )
    replies = {each.get("id"): each for each in map(json.loads, (tmp_path / "out").read_text().splitlines())}
    assert replies[3]["result"]["protocolVersion"] == "2025-06-18"
    assert text_of(replies[1]) == "waited" and "closed the connection" in text_of(replies[2])


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([crowd.SERVER, "--http", "0", "--workers", "2"], "need a store"),
        ([FILE, "--revisions", "banana"], "unknown revision 'banana'"),
        (["absent.py"], "no file absent.py"),
        ([str(Path(FILE).with_name("processes.py"))], "no Server named"),
    ],
)
def test_wrong_usage_is_explained(arguments, reason):
    run = subprocess.run([MCPGEN, "run", *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (2, "") and reason in run.stderr and "Traceback" not in run.stderr
