"""The official suite's scenarios for 2025-03-26, which no set of requirements includes."""

import shlex
import sys

import pytest
from support import peers

# The suite listens on every interface, so it gets a network of its own.
ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@pytest.mark.outside
@pytest.mark.parametrize("scenario", ["metadata-backcompat", "endpoint-fallback"])
def test_discovery_without_resource_metadata(scenario, tmp_path):
    client = shlex.join([sys.executable, str(peers.CHECKOUT / "tests" / "conformance" / "client.py")])
    suite = [*peers.npm_command("conformance"), "client", "--command", client, "-o", tmp_path]
    peers.run(*ISOLATED, *suite, "--scenario", f"auth/2025-03-26-oauth-{scenario}")
    checks = next(tmp_path.rglob("checks.json")).read_text()
    assert '"token-request"' in checks and '"FAILURE"' not in checks
