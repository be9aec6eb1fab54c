"""The official conformance suite, against tests/conformance/client.py."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support import peers

pytestmark = [pytest.mark.outside, pytest.mark.timeout(300)]

# The suite listens on every interface, and its fixtures name outside hosts: it gets a network of its own.
ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@pytest.mark.parametrize(("revision", "required"), [("2025-11-25", 18), ("2026-07-28", 32)])
def test_every_scenario_passes(revision, required, tmp_path):
    client = shlex.join([sys.executable, str(Path(__file__).with_name("client.py"))])
    suite = [*peers.npm_command("conformance"), "client", "--command", client, "--requirements", revision]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # The client is started once for each scenario.
    run = subprocess.run(
        [*ISOLATED, *suite, "--timeout", "200000", "-o", tmp_path], capture_output=True, text=True, env=environment
    )
    assert run.returncode == 0, run.stdout[-5000:] + run.stderr[-5000:]
    reports = {path.parent.name: json.loads(path.read_text()) for path in tmp_path.rglob("checks.json")}
    faults = [
        (scenario, check["id"], check.get("errorMessage"))
        for scenario, checks in reports.items()
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    ]
    assert faults == []
    assert len(reports) >= required
