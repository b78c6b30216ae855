"""An application on the Python SDK. It takes commands and reports events as JSON lines."""

import asyncio
import json
import sys
from typing import Any

from mcp import Client, MCPError
from mcp.client.oauth import BrowserAuth
from mcp.types import ElicitResult


def emit(**event: object) -> None:
    print(json.dumps(event), flush=True)


async def open_url(url: str) -> None:
    emit(open=url)


async def on_progress(progress: float, *_: object) -> None:
    emit(progress=progress)


async def on_elicitation(*_: object) -> ElicitResult:
    return ElicitResult(action="accept", content={"name": "Alice"})


async def perform(client: Client, command: dict[str, Any]) -> object:
    if "list" in command:
        return [tool.name for tool in (await client.list_tools()).tools]
    result = await client.call_tool(command["name"], command["args"], progress_callback=on_progress)
    return result.content[0].text


async def main(url: str, client_metadata_url: str | None = None) -> None:
    auth = BrowserAuth(
        "Registered client", client_metadata_url=client_metadata_url, open_url=open_url
    )
    async with Client(url, auth=auth, elicitation_callback=on_elicitation) as client:
        emit(result=client.protocol_version)
        while line := await asyncio.to_thread(sys.stdin.readline):
            try:
                emit(result=await perform(client, json.loads(line)))
            except MCPError as error:
                emit(error=str(error))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
