"""A server on the Python SDK that speaks only 2026-07-28. handshake-only.js has the same tools."""

import socket
import sys
from typing import Annotated, Any

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

REVISION = "2026-07-28"


async def refuse_handshakes(context: Any, call_next: Any) -> Any:
    """The SDK has no setting for this."""
    if context.method == "initialize" or context.protocol_version != REVISION:
        data = {"supported": [REVISION], "requested": context.protocol_version}
        raise MCPError(types.UNSUPPORTED_PROTOCOL_VERSION, "Too old a revision.", data)
    return await call_next(context)


server = MCPServer("stateless-only", version="1", middleware=[refuse_handshakes], log_level="ERROR")
cancelled: list[str] = []


@server.tool()
def echo(text: str) -> str:
    return text


@server.tool()
async def wait(label: str, context: Context) -> str:
    try:
        await context.report_progress(1)
        await anyio.sleep_forever()
    finally:
        cancelled.append(label)


@server.tool()
def was_cancelled(label: str) -> str:
    return "yes" if label in cancelled else "no"


@server.tool()
async def log(context: Context) -> str:
    for level in ("debug", "warning"):
        await context.log(level, f"At {level}")
    return "logged"


@server.tool()
async def add_tool(name: str, context: Context) -> str:
    server.add_tool(echo, name=name)
    await context.notify_tools_changed()
    return "added"


@server.resource("note://{name}")
def note(name: str) -> str:
    return name


@server.tool()
async def touch(uri: str, context: Context) -> str:
    await context.notify_resource_updated(uri)
    return "touched"


@server.tool()
def interview(context: Context) -> str | types.InputRequiredResult:
    """Asks the person, then the model. The name travels in the state between the two."""
    answers = context.input_responses or {}
    if "model" in answers:
        return f"{context.request_state}: {answers['model'].content.text}"
    if "person" in answers:
        message = {"role": "user", "content": {"type": "text", "text": "Say something."}}
        sample = types.CreateMessageRequest(params={"messages": [message], "maxTokens": 10})
        name = answers["person"].content["name"]
        return types.InputRequiredResult(input_requests={"model": sample}, request_state=name)
    schema = {"type": "object", "properties": {"name": {"type": "string"}}}
    elicit = types.ElicitRequest(params={"message": "Who is there?", "requestedSchema": schema})
    return types.InputRequiredResult(input_requests={"person": elicit})


@server.tool()
def locate(
    region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})], context: Context
) -> str:
    """Over HTTP the SDK refuses the call unless the header agrees with the argument."""
    return context.headers["mcp-param-region"]


if sys.argv[1] == "stdio":
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    app = server.streamable_http_app(stateless_http=True)
    # Otherwise an open subscription would keep it from stopping.
    config = uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=0)
    uvicorn.Server(config).run([listener])
