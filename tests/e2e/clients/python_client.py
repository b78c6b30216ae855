"""An application on the Python SDK. It takes commands and reports events as JSON lines."""

import asyncio
import json
import sys
from typing import Any

from mcp import Client, MCPError
from mcp.client.auth.extensions.client_credentials import (
    ClientCredentialsOAuthProvider,
    PrivateKeyJWTOAuthProvider,
    SignedJWTParameters,
)
from mcp.client.auth.extensions.identity_assertion import IdentityAssertionOAuthProvider
from mcp.client.oauth import BrowserAuth
from mcp.types import ElicitResult


def emit(**event: object) -> None:
    print(json.dumps(event), flush=True)


async def open_url(url: str) -> None:
    emit(open=url)


async def fetch_id_jag(audience: str, resource: str) -> str:
    emit(idJag=[audience, resource])
    return json.loads(await asyncio.to_thread(sys.stdin.readline))


async def on_progress(progress: float, *_: object) -> None:
    emit(progress=progress)


async def on_elicitation(*_: object) -> ElicitResult:
    return ElicitResult(action="accept", content={"name": "Alice"})


async def perform(client: Client, command: dict[str, Any]) -> object:
    if "list" in command:
        return [tool.name for tool in (await client.list_tools()).tools]
    result = await client.call_tool(command["name"], command["args"], progress_callback=on_progress)
    return result.content[0].text


class MemoryStorage:
    tokens = client_info = None

    async def get_tokens(self) -> Any:
        return self.tokens

    async def set_tokens(self, tokens: Any) -> None:
        self.tokens = tokens

    async def get_client_info(self) -> Any:
        return self.client_info

    async def set_client_info(self, client_info: Any) -> None:
        self.client_info = client_info


def choose_auth(options: dict[str, Any]) -> Any:
    if "clientId" not in options:
        document = options.get("clientMetadataUrl")
        return BrowserAuth("Registered client", client_metadata_url=document, open_url=open_url)
    client_id = options["clientId"]
    common = {
        "server_url": options["url"],
        "storage": MemoryStorage(),
        "client_id": client_id,
        "issuer": options["issuer"],
    }
    if "privateKey" in options:
        signer = SignedJWTParameters(
            issuer=client_id,
            subject=client_id,
            signing_key=options["privateKey"],
            signing_algorithm=options["algorithm"],
        ).create_assertion_provider()
        return PrivateKeyJWTOAuthProvider(**common, assertion_provider=signer)
    common["client_secret"] = options["clientSecret"]
    if options["hasIdJag"]:
        return IdentityAssertionOAuthProvider(**common, assertion_provider=fetch_id_jag)
    return ClientCredentialsOAuthProvider(**common)


async def main(options: dict[str, Any]) -> None:
    url, auth = options["url"], choose_auth(options)
    async with Client(url, auth=auth, elicitation_callback=on_elicitation) as client:
        emit(result=client.protocol_version)
        while line := await asyncio.to_thread(sys.stdin.readline):
            try:
                emit(result=await perform(client, json.loads(line)))
            except MCPError as error:
                emit(error=str(error))


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.argv[1])))
