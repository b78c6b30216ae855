"""An application on the Python SDK. It takes commands and reports events as JSON lines."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack
from typing import Any

import anyio
from mcp import Client, MCPError
from mcp.client.auth.extensions.client_credentials import (
    ClientCredentialsOAuthProvider,
    PrivateKeyJWTOAuthProvider,
    SignedJWTParameters,
)
from mcp.client.auth.extensions.identity_assertion import IdentityAssertionOAuthProvider
from mcp.client.oauth import BrowserAuth
from mcp.types import CreateMessageResult, ElicitResult, ListRootsResult, TextContent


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


async def on_sampling(*_: object) -> CreateMessageResult:
    content = TextContent(type="text", text="Sampled words")
    return CreateMessageResult(role="assistant", model="none", content=content)


def as_json(model: Any) -> object:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def on_message(message: Any) -> None:
    if not isinstance(message, Exception):
        emit(notification=as_json(message))


class ToolFailed(Exception):
    pass


async def perform(client: Client, streams: AsyncExitStack, command: list[Any]) -> object:
    match command:
        case ["list_tools"]:
            return [tool.name for tool in (await client.list_tools()).tools]
        case ["list_prompts"]:
            return [prompt.name for prompt in (await client.list_prompts()).prompts]
        case ["list_resources"]:
            return [resource.uri for resource in (await client.list_resources()).resources]
        case ["get_prompt", name]:
            return (await client.get_prompt(name)).messages[0].content.text
        case ["read_resource", uri]:
            return (await client.read_resource(uri)).contents[0].text
        case ["watch", uri]:
            stream = client.listen(tools_list_changed=True, resource_subscriptions=[uri])
            await streams.enter_async_context(stream)
            return None
        case ["call_tool", name, args]:
            result = await client.call_tool(name, args, progress_callback=on_progress)
            text = "\n".join(block.text for block in result.content)
            if result.is_error:
                raise ToolFailed(text)
            return text
        case ["cancel_tool", name, args]:
            return await cancel_at_first_progress(client, name, args)
    raise ValueError(command)


async def cancel_at_first_progress(client: Client, name: str, args: dict[str, Any]) -> None:
    with anyio.CancelScope() as scope:

        async def cancel(*_: object) -> None:
            scope.cancel()

        await client.call_tool(name, args, progress_callback=cancel)
        raise ToolFailed(f"{name} ended before it was cancelled")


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
    async def on_roots(*_: object) -> ListRootsResult:
        return ListRootsResult(roots=options["roots"])

    client = Client(
        options["url"],
        auth=choose_auth(options),
        elicitation_callback=on_elicitation,
        sampling_callback=on_sampling,
        list_roots_callback=on_roots if "roots" in options else None,
        log_level=options.get("logLevel"),
        message_handler=on_message,
    )
    async with client, AsyncExitStack() as streams:
        capabilities = as_json(client.server_capabilities)
        emit(result={"revision": client.protocol_version, "capabilities": capabilities})
        while line := await asyncio.to_thread(sys.stdin.readline):
            try:
                emit(result=await perform(client, streams, json.loads(line)))
            except (MCPError, ToolFailed) as error:
                emit(error=str(error))


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.argv[1])))
