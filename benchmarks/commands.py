"""The rows that time mcpgen's commands."""

import json
import math
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from importlib.metadata import packages_distributions
from pathlib import Path
from tempfile import TemporaryDirectory

from support import peers

from .contenders import LINEUP, server, tool
from .figures import BESIDE, OURS, Figure, in_turns, medians, row
from .servers import REVISIONS
from .wire import ENVELOPE, MODERN, expect

# The libraries that each command has a use for: msgspec reads spec/, jsonschema_rs checks the bounds in it, and
# Jinja lays out the matrix.
USES = {
    ("--help",): {"click"},
    ("matrix",): {"click", "msgspec", "typing_extensions", "jsonschema_rs", "jinja2", "markupsafe"},
    ("diff", REVISIONS[0], MODERN): {"click", "msgspec", "typing_extensions", "jsonschema_rs"},
}


def timed(*argv, **options):
    began = time.perf_counter()
    output = peers.run(*argv, **options)
    return time.perf_counter() - began, output


def their_models(folder):
    command = [tool(OURS, "datamodel-codegen"), "--input-file-type=jsonschema", "--formatters=black"]
    command += ["--output-model-type=msgspec.Struct"]
    inputs = {folder / f"{name}.py": peers.SCHEMAS / name / "schema.json" for name in REVISIONS}
    return sum(timed(*command, "--input", schema, "--output", output)[0] for output, schema in inputs.items())


def new_server(mcpgen, folder):
    return timed(mcpgen, "new", "server", folder / "notes", "--generator", "git+https://example.org/mcpgen")[0]


def check_in_a_project(mcpgen, folder):
    return timed(mcpgen, "build", "--check", cwd=folder / "notes")[0]


def build_in_a_project(mcpgen, folder):
    shutil.rmtree(folder / "notes/src/notes/mcp")
    return timed(mcpgen, "build", cwd=folder / "notes")[0]


def build_with_a_new_revision(mcpgen, folder):
    schema = json.loads((peers.SCHEMAS / MODERN / "schema.json").read_bytes())
    schema["$defs"]["Tool"]["properties"]["costHint"] = {"type": "integer"}
    (folder / "next.json").write_text(json.dumps(schema))
    peers.run(mcpgen, "spec", "add", "2099-01-01", "--from", folder / "next.json", cwd=folder / "notes")
    return timed(mcpgen, "build", cwd=folder / "notes")[0]


def build_from_nothing(mcpgen, folder):
    shutil.rmtree(folder / "notes")
    (folder / "pyproject.toml").write_text('[tool.mcpgen]\noutput = "generated"\nruntime = false\n')
    return timed(mcpgen, "build", cwd=folder)[0]


BUILDS = {
    "mcpgen new server": (new_server, 10),
    "mcpgen build --check in a project": (check_in_a_project, 10),
    "mcpgen build in a project": (build_in_a_project, 10),
    "mcpgen build after adding a revision": (build_with_a_new_revision, None),
    "mcpgen build from nothing": (build_from_nothing, 3),
}
"""They run in this order, in one folder."""


def checked(generate, folder):
    elapsed = generate(folder)
    models = [path for path in folder.rglob("*.py") if "class CallToolResult(" in path.read_text()]
    expect(len(models) >= len(REVISIONS), f"models in {len(models)} files")
    return elapsed


@row
def build(seconds):
    rival = "datamodel-codegen"

    def measure(name):
        with TemporaryDirectory() as folder:
            if name == rival:
                return [checked(their_models, Path(folder))] * len(BUILDS)
            return [checked(partial(step, tool(name)), Path(folder)) for step, _ in BUILDS.values()]

    names = [*LINEUP.of(BESIDE), *([rival] if LINEUP.has_peers else [])]
    found = in_turns({name: name for name in names}, measure, math.ceil(seconds), warm_up=0, average=medians)
    for index, (label, (_, goal)) in enumerate(BUILDS.items()):
        yield Figure(label, "s", {name: times[index] for name, times in found.items()}, goal=goal)


def libraries_imported(*argv):
    done = subprocess.run(argv, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}, capture_output=True, text=True)
    modules = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    return modules & packages_distributions().keys() - {"mcpgen"}


@row
def imports(seconds):
    always = libraries_imported(sys.executable, "-c", "")
    for arguments, used in USES.items():
        unused = sorted(libraries_imported(tool(OURS), *arguments) - always - used)
        argvs = {name: [tool(name), *arguments] for name in LINEUP.of(BESIDE)}
        values = in_turns(argvs, lambda argv: timed(*argv)[0] * 1000, rounds=9, warm_up=1)
        yield Figure(f"mcpgen {arguments[0]} imports only what it uses", "ms", values, faults=unused)


def transcript(messages):
    audio = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}
    for id in range(messages // 2):
        params = {"name": "say", "arguments": {"number": id}, "_meta": ENVELOPE}
        yield {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}
        result = {"resultType": "complete", "content": [audio], "structuredContent": {"number": id}}
        yield {"jsonrpc": "2.0", "id": id, "result": result}


@row
def convert(seconds):
    def measure(name, messages):
        with TemporaryDirectory() as folder:
            path = Path(folder, "transcript.jsonl")
            path.write_text("".join(json.dumps(message) + "\n" for message in transcript(messages)))
            elapsed, output = timed(tool(name), "convert", "--from", MODERN, "--to", REVISIONS[0], path)
        expect(output.count("\n") == messages and output.count('"blob"') == messages // 2, output)
        return elapsed

    for count in (10_000, 100_000):
        values = {name: measure(name, count) for name in LINEUP.of(BESIDE)}
        yield Figure(f"mcpgen convert, {count:,} messages", "s", values)


@row
def new_client(seconds):
    def measure(name, tools):
        with TemporaryDirectory() as folder:
            elapsed, _ = timed(tool(name), "new", "client", Path(folder, "search"), "--", *server(OURS, "tools", tools))
            texts = [path.read_text() for path in Path(folder).rglob("*.py")]
        methods = sum(text.count("async def search_") for text in texts)
        expect(methods == tools, f"{methods} methods for {tools} tools")
        return elapsed

    for count in (500, 5000):
        values = {name: measure(name, count) for name in LINEUP.of(BESIDE)}
        yield Figure(f"mcpgen new client, {count:,} tools", "s", values)
