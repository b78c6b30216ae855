"""Single requests, for checking what a server answers."""

import ssl
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPSConnection
from pathlib import Path

from .bench import Failure
from .mcp import Request
from .process import HOST, PATIENCE, Server

# The gateway opens a stream with this if the first event is not there yet.
EMPTY_COMMENT = b":\n\n"


@dataclass(frozen=True)
class Reply:
    status: int
    headers: HTTPMessage
    body: bytes


def send(port: int, path: str, request: Request, certificate: Path | None = None) -> Reply:
    """A POST if there is a body, otherwise a GET."""
    try:
        with closing(_connect(port, certificate)) as connection:
            method = "POST" if request.body else "GET"
            connection.request(method, path, request.body or None, dict(request.headers))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
    except (OSError, HTTPException) as error:
        raise Failure(f"no answer from {HOST}:{port}{path}: {error!r}") from error


def check(server: Server, request: Request, expected: bytes, status: int = 200) -> Reply:
    """No two refusals are alike, so for those `expected` is a part of the body."""
    reply = send(server.port, "/mcp", request, server.certificate)
    body = reply.body.removeprefix(EMPTY_COMMENT)
    fits = body == expected if status == 200 else expected in body
    if reply.status != status or not fits:
        raise server.process.failure(
            f"answered {reply.status} with {len(reply.body)} bytes: {reply.body[:300]!r}\n"
            f"instead of {status} with {len(expected)} bytes: {expected[:300]!r}"
        )
    return reply


def on_the_wire(port: int, request: Request) -> bytes:
    framing = {"Host": f"{HOST}:{port}", "Content-Length": len(request.body)}
    lines = [f"{name}: {value}\r\n" for name, value in {**framing, **request.headers}.items()]
    return f"POST /mcp HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + request.body


def _connect(port: int, certificate: Path | None) -> HTTPConnection:
    if certificate is None:
        return HTTPConnection(HOST, port, timeout=PATIENCE)
    context = ssl.create_default_context(cafile=certificate)
    return HTTPSConnection(HOST, port, timeout=PATIENCE, context=context)
