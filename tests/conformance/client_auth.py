"""How the client signs in for each `auth/*` scenario of the official conformance suite."""

import httpx2

from mcpgen import ClientCredentials, EnterpriseSso, JwtBearer, OAuth

# The suite expects this name as the client id. Nothing fetches it.
METADATA_URL = "https://conformance-test.local/client-metadata.json"


async def browse(url):
    """Stand in for the person: the suite's login page redirects at once, to the client's own listener."""
    async with httpx2.AsyncClient(follow_redirects=True, trust_env=False) as browser:
        await browser.get(url)


def auth_for(scenario: str, context: dict, server_url: str) -> httpx2.Auth:
    """The credentials in `context` decide the grant, as they would for a user."""
    client_id = context.get("client_id")
    given = {"client_secret": context.get("client_secret"), "issuer": context.get("issuer")}
    if "idp_id_token" in context:
        provider = {"idp_issuer": context["idp_issuer"], "idp_client_id": context["idp_client_id"]}
        return EnterpriseSso(client_id, id_token=context["idp_id_token"], **provider, **given)
    if "valid_jwt" in context:
        return JwtBearer(client_id, assertion=context["valid_jwt"], **given)
    if "private_key_pem" in context:
        algorithm = context.get("signing_algorithm", "ES256")
        return ClientCredentials(client_id, private_key=context["private_key_pem"], algorithm=algorithm, **given)
    if scenario.startswith("auth/client-credentials"):
        return ClientCredentials(client_id, **given)
    return OAuth(client_id, client_metadata_url=METADATA_URL, open_browser=browse, timeout=10, **given)
