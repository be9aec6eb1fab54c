"""Every server scenario of the official conformance suite, required or not, against `server.py`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import peers
from support.processes import serving

SERVER = Path(__file__).with_name("server.py")
COMMAND = [Path(sys.executable).with_name("mcpgen"), "run", SERVER, "--http", "{port}"]
REQUIRED = {"2025-11-25": 30, "2026-07-28": 37}


def run_suite(url, revision, folder):
    """Fail on any failure or warning: the suite's exit status overlooks the scenarios that are not required."""
    command = [*peers.npm_command("conformance"), "server", "--url", url, "--requirements", revision, "-o", folder]
    run = subprocess.run(command, capture_output=True, text=True, env=peers.node_environment(), timeout=110)
    reports = {path.parent.name: json.loads(path.read_text()) for path in Path(folder).rglob("checks.json")}
    faults = [
        f"{scenario}: {check['id']}: {check['status']}: {check.get('errorMessage')}"
        for scenario, checks in reports.items()
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    ]
    assert not faults, "\n".join(faults)
    assert run.returncode == 0, run.stdout + run.stderr
    assert len(reports) > REQUIRED[revision]
    return reports


@pytest.mark.outside
@pytest.mark.parametrize("revision", REQUIRED)
def test_every_scenario_passes(revision, tmp_path):
    with serving(COMMAND) as server:
        run_suite(server.url, revision, tmp_path)
        assert "Traceback" not in server.log.read_text()
