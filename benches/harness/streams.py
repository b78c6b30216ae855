"""Streams that stay open: both of their ends."""

import socket
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from . import client, mcp, stream_server
from .bench import Bench, Failure
from .process import HOST, PATIENCE, Server, free_port, is_listening, pinned

# Fewer than a listener's backlog.
AT_ONCE = 200


@contextmanager
def backend(bench: Bench) -> Iterator[Server]:
    port, answers = free_port(), mcp.cut_answers(mcp.STATELESS, mcp.Workload().tools)
    command = [sys.executable, "-I", stream_server.__file__, str(port), answers]
    with pinned(bench.load_core, command, bench.directory("backend") / "streams.log") as process:
        process.wait_until(lambda: is_listening(port))
        yield Server(process, port)


@contextmanager
def held(proxy: Server, requests: Sequence[mcp.Request]) -> Iterator[list[socket.socket]]:
    """Streams through `proxy`, whose answers have begun."""
    streams: list[socket.socket] = []
    with ExitStack() as opened:
        for start in range(0, len(requests), AT_ONCE):
            for request in requests[start : start + AT_ONCE]:
                stream = socket.create_connection((HOST, proxy.port), PATIENCE)
                streams.append(opened.enter_context(stream))
                stream.sendall(client.on_the_wire(proxy.port, request))
            for stream in streams[start:]:
                _await(stream, b"text/event-stream")
        yield streams


def push(backend: Server, streams: Sequence[socket.socket], message: bytes) -> float:
    """Has the backend send one event down each stream, and times until all have it."""
    began = time.perf_counter()
    count = int(client.send(backend.port, "/push", mcp.Request({}, mcp.event(message))).body)
    if count < len(streams):
        raise Failure(f"only {count} of {len(streams)} streams are open at the backend")
    for stream in streams:
        _await(stream, message + b"\n\n")
    return time.perf_counter() - began


def _await(stream: socket.socket, wanted: bytes) -> None:
    received = b""
    try:
        while wanted not in received:
            if not (more := stream.recv(4096)):
                raise ConnectionError("the stream has ended")
            received += more
    except OSError as error:
        raise Failure(f"expected {wanted!r}, but after {received!r}: {error}") from error
