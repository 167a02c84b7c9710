"""The official SDK's server behind its own authorization server, which approves everyone: `… FOLDER PORT`.

Each token that it issues is added to FOLDER/tokens. It refuses those in FOLDER/revoked.
"""

import secrets
import sys
import time
from pathlib import Path

from mcp.server.auth import provider
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken

folder, port = Path(sys.argv[1]), int(sys.argv[2])
origin = f"http://127.0.0.1:{port}"


def record(name, *lines):
    with (folder / name).open("a") as file:
        print(*lines, sep="\n", file=file)


class Provider:
    def __init__(self):
        self.clients, self.codes, self.tokens = {}, {}, {}
        record("revoked")

    async def get_client(self, client_id):
        if client_id.startswith("by-hand-"):
            return OAuthClientInformationFull(
                client_id=client_id,
                redirect_uris=[f"http://localhost:{client_id.removeprefix('by-hand-')}/callback"],
                token_endpoint_auth_method="none",
                scope="use",
            )
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex()
        fields = params.model_dump(exclude={"state"})
        self.codes[code] = provider.AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 60, **fields
        )
        record("clients", client.client_id)
        return provider.construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self.issue(client)

    async def load_refresh_token(self, client, refresh_token):
        return await self.load_access_token(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        await self.revoke_token(refresh_token)
        return self.issue(client)

    async def load_access_token(self, token):
        return None if token in (folder / "revoked").read_text() else self.tokens.get(token)

    async def revoke_token(self, token):
        record("revoked", token.token)

    def issue(self, client):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        fields = {"client_id": client.client_id, "scopes": ["use"], "resource": f"{origin}/mcp"}
        self.tokens[access] = provider.AccessToken(token=access, **fields)
        self.tokens[refresh] = provider.RefreshToken(token=refresh, **fields)
        record("tokens", access, refresh)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600, scope="use")


settings = AuthSettings(
    issuer_url=origin,
    resource_server_url=f"{origin}/mcp",
    validate_token_resource=True,
    required_scopes=["use"],
    client_registration_options=ClientRegistrationOptions(enabled=True, default_scopes=["use"]),
    revocation_options=RevocationOptions(enabled=True),
)
server = MCPServer("guarded", log_level="CRITICAL", auth_server_provider=Provider(), auth=settings)


@server.tool()
async def whoami(context: Context) -> str:
    record("calls", "whoami")
    await context.report_progress(1, 1, context.headers["authorization"])
    return f"you are {context.headers['authorization']}"


server.run("streamable-http", host="127.0.0.1", port=port)
