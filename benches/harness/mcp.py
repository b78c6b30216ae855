"""The MCP messages that are sent and answered."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

Json = Mapping[str, object]

STATELESS = "2026-07-28"
LEGACY = "2025-11-25"
ERAS = {STATELESS: "stateless", LEGACY: "handshake"}
TOOL = "search_issues"
# The id of the gateway's own tools/list, so that one fixed answer fits that request and ours.
ID = "mcpgate"


@dataclass(frozen=True)
class Request:
    headers: Mapping[str, str]
    body: bytes

    def signed(self, token: str) -> "Request":
        return self.with_header("Authorization", f"Bearer {token}")

    def with_header(self, name: str, value: str) -> "Request":
        return replace(self, headers={**self.headers, name: value})


GET = Request({}, b"")


def call(tool: str = TOOL, query: str = "login fails", revision: str = STATELESS) -> Request:
    arguments = {"project": "ENG-42", "query": query, "limit": 10}
    return _request("tools/call", {"name": tool, "arguments": arguments}, revision)


def list_tools() -> Request:
    return _request("tools/list", {}, STATELESS)


def listen() -> Request:
    return _request(
        "subscriptions/listen", {"notifications": {"toolsListChanged": True}}, STATELESS
    )


def call_with_progress(query: str) -> Request:
    params = {"name": TOOL, "arguments": {"query": query}}
    return _request("tools/call", params, STATELESS, progressToken=ID)


def initialize() -> Request:
    client = {"capabilities": {}, "clientInfo": {"name": "bench", "version": "1.0"}}
    return _request("initialize", {"protocolVersion": LEGACY, **client}, LEGACY)


def answers(revision: str, tools: Sequence[Json]) -> dict[str, str]:
    """By method, what a server of this revision alone answers. Each has `ID` for its id."""
    offer: Json = {"capabilities": {"tools": {}}}
    if revision == STATELESS:
        method, greeting = "server/discover", {**offer, "supportedVersions": [revision]}
    else:
        server = {"serverInfo": {"name": "tracker", "version": "1.0"}}
        method, greeting = "initialize", {**offer, **server, "protocolVersion": revision}
    return {
        method: _encode({"result": greeting}).decode(),
        "tools/list": listing(tools).decode(),
        "tools/call": result(revision=revision).decode(),
    }


def cut_answers(revision: str, tools: Sequence[Json]) -> str:
    """`answers` for a server's command line: as JSON, and each cut where the id goes."""
    cut = {method: text.split(json.dumps(ID)) for method, text in answers(revision, tools).items()}
    return json.dumps(cut)


def answer_to(body: bytes, answers: Mapping[str, str]) -> bytes:
    request = json.loads(body)
    unknown = _encode({"error": {"code": -32601, "message": "Method not found"}}).decode()
    answer = answers.get(request["method"], unknown)
    return answer.replace(json.dumps(ID), json.dumps(request["id"])).encode()


def notification(method: str, **params: object) -> bytes:
    message = {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}
    return json.dumps(message, separators=(",", ":")).encode()


def result(text: str = "Found 3 issues.", revision: str = STATELESS) -> bytes:
    kind = {"resultType": "complete"} if revision == STATELESS else {}
    return _encode({"result": {**kind, "content": [{"type": "text", "text": text}]}})


def listing(tools: Sequence[Json]) -> bytes:
    caching = {"ttlMs": 60_000, "cacheScope": "private"}
    return _encode({"result": {"resultType": "complete", "tools": tools, **caching}})


def event(message: bytes) -> bytes:
    return b"event: message\ndata: " + message + b"\n\n"


def tool(name: str, read_only: bool = True) -> Json:
    properties = {
        "project": {"type": "string", "description": "The project's key"},
        "query": {"type": "string"},
        "limit": {"type": "integer", "minimum": 1},
    }
    return {
        "name": name,
        "description": f"Runs {name} in one project, and returns the records that it touched.",
        "inputSchema": {"type": "object", "properties": properties, "required": ["project"]},
        "annotations": {"readOnlyHint": read_only, "openWorldHint": False},
    }


def prose(size: int) -> str:
    """Text of about `size` bytes as JSON. It has escapes, since scanners are faster without."""
    line = 'The build of "gateway" failed on the second attempt; see the log for details.\n'
    return line * (size // (len(json.dumps(line)) - 2))


def _request(method: str, params: Json, revision: str, **meta: object) -> Request:
    headers = {
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": revision,
    }
    if revision == STATELESS:
        headers["Mcp-Method"] = method
        if "name" in params:
            headers["Mcp-Name"] = str(params["name"])
        meta |= {
            "io.modelcontextprotocol/protocolVersion": revision,
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": {"name": "bench", "version": "1.0"},
        }
        params = {**params, "_meta": meta}
    return Request(headers, _encode({"method": method, "params": params}))


def _encode(members: Json) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": ID, **members}, separators=(",", ":")).encode()


@dataclass(frozen=True)
class Workload:
    """One request, and what the backend answers. The default is a small call."""

    request: Request = field(default_factory=call)
    answer: bytes = result()
    is_stream: bool = False
    tools: Sequence[Json] = field(default_factory=lambda: [tool(TOOL)])
    connections: int = 64
