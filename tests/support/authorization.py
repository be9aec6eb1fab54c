"""A protected resource and its authorization server, in memory. They check what real ones check."""

import asyncio
import base64
import hashlib
import json
import secrets
from urllib.parse import parse_qsl, unquote, urlencode

import httpx2
from joserfc import jws, jwt
from joserfc.jwk import ECKey

MCP = "http://127.0.0.1:7001/mcp"
ORIGIN = "http://127.0.0.1:7001"
ISSUER = "http://127.0.0.1:7002"
RESOURCE_METADATA = f"{ORIGIN}/.well-known/oauth-protected-resource/mcp"
SERVER_METADATA = f"{ISSUER}/.well-known/oauth-authorization-server"


def s256(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()


def metadata(issuer):
    endpoints = {"authorization": "authorize", "token": "token", "registration": "register"}
    return {
        "issuer": issuer,
        **{f"{name}_endpoint": f"{issuer.rstrip('/')}/{path}" for name, path in endpoints.items()},
        "code_challenge_methods_supported": ["S256"],
    }


class World:
    """Every address is served here, so no request leaves the process, save the browser's to the client's listener."""

    def __init__(self):
        self.resource = {"resource": MCP, "authorization_servers": [ISSUER]}
        self.server = metadata(ISSUER)
        self.documents = {RESOURCE_METADATA: self.resource, SERVER_METADATA: self.server}
        self.challenge = f'Bearer resource_metadata="{RESOURCE_METADATA}"'
        self.clients = {}
        self.public_key = None
        self.redirect_with = {}
        self.token_with = {}
        self.grantable = None
        self.codes, self.access, self.refresh = {}, {}, {}
        self.requests, self.logins, self.registrations, self.grants = [], [], [], []
        self.http = httpx2.AsyncClient(transport=httpx2.MockTransport(self.handle))

    async def call(self, auth, needs="", url=MCP, method="POST"):
        """The status of one request to the resource, which takes tokens that have the scopes in `needs`."""
        return (await self.http.request(method, url, content=needs, auth=auth)).status_code

    async def handle(self, request):
        self.requests.append(request)
        await asyncio.sleep(0)
        document = self.documents.get(str(request.url))
        if callable(document):
            return await document(request)
        if document is not None:
            return document if isinstance(document, httpx2.Response) else httpx2.Response(200, json=document)
        routes = {"mcp": self.serve, "messages": self.serve, "register": self.register, "token": self.token}
        route = routes.get(request.url.path.rpartition("/")[2])
        return route(request) if route and request.method != "GET" else httpx2.Response(404)

    def serve(self, request):
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        grant = self.access.get(token)
        if grant is None:
            return httpx2.Response(401, headers={"www-authenticate": self.challenge})
        assert scheme == ("DPoP" if grant["key"] else "Bearer")
        if grant["key"]:
            key, claims = self.proof(request)
            assert (key, claims["ath"]) == (grant["key"], s256(token))
            if claims.get("nonce") != "resource-nonce":
                headers = {"www-authenticate": 'DPoP error="use_dpop_nonce"', "dpop-nonce": "resource-nonce"}
                return httpx2.Response(401, headers=headers)
        needs = request.content.decode()
        if not set(needs.split()) <= set(grant["scope"].split() if self.grantable is None else self.grantable):
            challenge = f'Bearer error="insufficient_scope", scope="{needs}"'
            return httpx2.Response(403, headers={"www-authenticate": challenge})
        return httpx2.Response(200)

    def proof(self, request):
        key = ECKey.import_key(jws.extract_compact(request.headers["dpop"].encode()).protected["jwk"])
        claims = jwt.decode(request.headers["dpop"], key).claims
        assert not key.is_private
        assert (claims["htm"], claims["htu"]) == (request.method, str(request.url))
        return key.thumbprint(), claims

    def register(self, request):
        client = json.loads(request.content) | {"client_id": secrets.token_hex(4)}
        if client["token_endpoint_auth_method"] != "none":
            client["client_secret"] = secrets.token_hex(4)
        self.clients[client["client_id"]] = client
        self.registrations.append(client)
        return httpx2.Response(201, json=client)

    async def authorize(self, page):
        login = dict(httpx2.URL(page).params)
        self.logins.append(login)
        assert login["redirect_uri"] in self.clients[login["client_id"]].get("redirect_uris", [login["redirect_uri"]])
        assert (login["response_type"], login["code_challenge_method"]) == ("code", "S256")
        self.codes[code := secrets.token_hex(4)] = login
        return f"{login['redirect_uri']}?{urlencode({'code': code, 'state': login['state']} | self.redirect_with)}"

    async def browse(self, page):
        async with httpx2.AsyncClient(trust_env=False) as browser:
            return await browser.get(await self.authorize(page))

    def authenticate(self, request, form):
        if "client_assertion" in form:
            claims = jwt.decode(form["client_assertion"], self.public_key).claims
            assert claims["aud"] == self.server["issuer"]
            return claims["sub"], None, "private_key_jwt"
        if basic := request.headers.get("authorization"):
            name, secret = base64.b64decode(basic.removeprefix("Basic ")).decode().split(":")
            return unquote(name), unquote(secret), "client_secret_basic"
        return form["client_id"], form.get("client_secret"), "client_secret_post" if "client_secret" in form else "none"

    def token(self, request):
        form = dict(parse_qsl(request.content.decode()))
        name, secret, method = self.authenticate(request, form)
        key, claims = self.proof(request) if "dpop" in request.headers else (None, {})
        if key and claims.get("nonce") != "token-nonce":
            return httpx2.Response(400, json={"error": "use_dpop_nonce"}, headers={"dpop-nonce": "token-nonce"})
        self.grants.append(form | {"method": method})
        if name not in self.clients or self.clients[name].get("client_secret") != secret:
            return httpx2.Response(401, json={"error": "invalid_client", "error_description": "Who?"})
        source = form
        if form["grant_type"] == "authorization_code":
            source = self.codes.pop(form["code"])
            assert s256(form["code_verifier"]) == source["code_challenge"]
            assert (form["redirect_uri"], form["resource"]) == (source["redirect_uri"], source["resource"])
        elif form["grant_type"] == "refresh_token" and not (source := self.refresh.pop(form["refresh_token"], None)):
            return httpx2.Response(400, json={"error": "invalid_grant"})
        token = {"access_token": secrets.token_hex(8), "token_type": "DPoP" if key else "bearer", "expires_in": 3600}
        self.access[token["access_token"]] = grant = {"scope": source.get("scope", ""), "key": key}
        if source is not form:
            token["refresh_token"] = secrets.token_hex(8)
            self.refresh[token["refresh_token"]] = grant
        return httpx2.Response(200, json=token | self.token_with)

    @property
    def grant_types(self):
        return [grant["grant_type"] for grant in self.grants]
