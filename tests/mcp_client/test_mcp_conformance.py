"""The client scenarios of the protocol's own conformance suite, which starts its servers on this machine."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SUITE = ROOT / "node_modules" / "@modelcontextprotocol" / "conformance" / "dist" / "index.js"
AUTH = """
    metadata-default metadata-var1 metadata-var2 metadata-var3 basic-cimd pre-registration resource-mismatch
    scope-from-www-authenticate scope-from-scopes-supported scope-omitted-when-undefined scope-step-up
    scope-retry-limit token-endpoint-auth-basic token-endpoint-auth-post token-endpoint-auth-none
    2025-03-26-oauth-metadata-backcompat 2025-03-26-oauth-endpoint-fallback offline-access-scope
    offline-access-not-supported client-credentials-jwt client-credentials-basic
    cross-app-access-complete-flow
"""
SCENARIOS = ["elicitation-sep1034-client-defaults", *(f"auth/{name}" for name in AUTH.split())]
# With words that the suite's report has for each.
NOT_PASSED = {
    # A warning. Its server sends no `iss`, without which one redirect address for all servers is not safe.
    "auth/basic-cimd": "cimd-client-id-used",
    # Its metadata names another issuer than the one that it was fetched from, which RFC 8414 forbids.
    "auth/2025-03-26-oauth-metadata-backcompat": "Expected Check Missing: client-registration",
    # An extension that trades a company's own identity token, which Rondel does not hold.
    "auth/cross-app-access-complete-flow": "FAILURE",
}


@pytest.fixture(scope="module")
def suite():
    node = shutil.which("node", path=f"{ROOT / '.tools' / 'node' / 'bin'}{os.pathsep}{os.environ['PATH']}")
    version = node and subprocess.run([node, "-p", "process.versions.node"], capture_output=True).stdout
    if not (version and int(version.split(b".")[0]) >= 22 and SUITE.exists()):
        lacks = pytest.fail if os.environ.get("RONDEL_NO_SKIP") else pytest.skip
        lacks("The MCP conformance suite needs Node 22 or later. Then run: npm ci")

    def run(*arguments):
        return subprocess.run([node, SUITE, *arguments], cwd=ROOT / "tests", capture_output=True, text=True)

    return run


def test_every_scenario_for_oauth_and_elicitation_is_run(suite):
    assert set(re.findall(r"- (auth/\S+|elicitation\S+)", suite("list", "--client").stdout)) == set(SCENARIOS)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_scenario(suite, scenario):
    client = f"{shlex.quote(sys.executable)} -m mcp_client.conformance_client"
    done = suite("client", "--command", client, "--scenario", scenario, "--timeout", "200000")
    said = done.stdout + done.stderr
    assert "Traceback" not in said, said
    if scenario in NOT_PASSED:
        assert done.returncode and NOT_PASSED[scenario] in said, said
        pytest.xfail("It is known not to pass, and docs/mcp.md says why.")
    else:
        assert done.returncode == 0 and re.search(r"Passed: [1-9]", said), said
