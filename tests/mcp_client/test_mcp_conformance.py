"""The client scenarios of the protocol's own conformance suite, which starts its servers on this machine."""

import re
import shlex
import sys

import pytest

from helpers.node import mcp_conformance

pytestmark = pytest.mark.slow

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


def test_every_scenario_for_oauth_and_elicitation_is_run():
    assert set(re.findall(r"- (auth/\S+|elicitation\S+)", mcp_conformance("list", "--client").stdout)) == set(
        SCENARIOS
    )


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_scenario(scenario):
    client = f"{shlex.quote(sys.executable)} -m mcp_client.conformance_client"
    done = mcp_conformance("client", "--command", client, "--scenario", scenario, "--timeout", "200000")
    said = done.stdout + done.stderr
    assert "Traceback" not in said, said
    if scenario in NOT_PASSED:
        assert done.returncode and NOT_PASSED[scenario] in said, said
        pytest.xfail("It is known not to pass, and NOT_PASSED says why.")
    else:
        assert done.returncode == 0 and re.search(r"Passed: [1-9]", said), said
