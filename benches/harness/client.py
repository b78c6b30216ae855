"""Single requests, for checking what a server answers."""

from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPMessage

from .bench import Failure
from .mcp import Request
from .process import HOST, PATIENCE, Server


@dataclass(frozen=True)
class Reply:
    status: int
    headers: HTTPMessage
    body: bytes


def send(port: int, path: str, request: Request) -> Reply:
    """A POST if there is a body, otherwise a GET."""
    try:
        with closing(HTTPConnection(HOST, port, timeout=PATIENCE)) as connection:
            method = "POST" if request.body else "GET"
            connection.request(method, path, request.body or None, dict(request.headers))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
    except (OSError, HTTPException) as error:
        raise Failure(f"no answer from {HOST}:{port}{path}: {error!r}") from error


def check(server: Server, request: Request, expected: bytes) -> Reply:
    reply = send(server.port, "/mcp", request)
    if (reply.status, reply.body) != (200, expected):
        raise server.process.failure(
            f"answered {reply.status} with {len(reply.body)} bytes: {reply.body[:300]!r}\n"
            f"instead of 200 with {len(expected)} bytes: {expected[:300]!r}"
        )
    return reply
