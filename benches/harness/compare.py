"""Proxies side by side, in alternating rounds, so that a slow spell of the machine hits all."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from . import client, mcp, nginx
from .bench import Bench
from .gateway import Gateway, basic_policy
from .load import Load, Round
from .mcp import Request, Workload
from .process import Server

WARM_UP_SECONDS = 1

# Starts a proxy in front of a backend, and says how to load it.
Contender = Callable[[Bench, Workload, Server], AbstractContextManager[Load]]


@dataclass(frozen=True)
class Figures:
    idle_bytes: int
    rounds: Sequence[Round]

    @property
    def calls(self) -> int:
        return sum(each.calls for each in self.rounds)

    @property
    def cpu_per_call(self) -> float:
        return median(each.cpu_seconds / each.calls for each in self.rounds)

    @property
    def calls_per_second(self) -> float:
        return median(each.calls / each.seconds for each in self.rounds)

    @property
    def median_seconds(self) -> float:
        return median(each.median_seconds for each in self.rounds)

    @property
    def p99_seconds(self) -> float:
        return median(each.p99_seconds for each in self.rounds)

    @property
    def peak_bytes(self) -> int:
        return max(each.peak_bytes for each in self.rounds)


@contextmanager
def plain_nginx(
    bench: Bench,
    workload: Workload,
    backend: Server,
    certificate: Path | None = None,
    streams: int = 0,
) -> Iterator[Load]:
    # nginx ignores the token, but should have about as much to read.
    request = workload.request.signed("x" * 100)
    with nginx.proxy(bench, backend, certificate, streams) as server:
        yield Load(server, [request], workload.answer, workload.connections)


def mcpgate(
    policy: str = basic_policy(),
    expected: bytes | None = None,
    other_groups: Sequence[str] = (),
    data: Path | None = None,
) -> Contender:
    """`expected` is for a policy that changes the backend's answer."""

    @contextmanager
    def start(bench: Bench, workload: Workload, backend: Server) -> Iterator[Load]:
        gateway = Gateway(bench, backend, policy, data=data)
        with gateway.serve() as server:
            request = workload.request.signed(gateway.sign_up("alice", other_groups))
            yield Load(server, [request], expected or workload.answer, workload.connections)

    return start


@contextmanager
def calls(gateway: Gateway, request: Request) -> Iterator[Load]:
    """Starts `gateway` for a small call, whose answer it may word anew but not change."""
    with gateway.serve() as server:
        token = gateway.sign_up("alice")
        request = request.signed(token)
        if request.headers["MCP-Protocol-Version"] == mcp.LEGACY:
            greeting = client.send(server.port, "/mcp", mcp.initialize().signed(token))
            if session := greeting.headers["Mcp-Session-Id"]:
                request = request.with_header("Mcp-Session-Id", session)
        answer = client.send(server.port, "/mcp", request).body
        if _gist(answer) != _gist(mcp.result()):
            raise server.process.failure(f"answered {answer!r}")
        yield Load(server, [request], answer, Workload.connections)


def _gist(answer: bytes) -> object:
    with suppress(ValueError, KeyError):
        message = json.loads(answer)
        return message["id"], message["result"]["content"]
    return None


def compare(bench: Bench, workload: Workload, *contenders: Contender) -> list[Figures]:
    with ExitStack() as running:
        backend = running.enter_context(nginx.backend(bench, workload))
        loads = [running.enter_context(start(bench, workload, backend)) for start in contenders]
        return alternate(bench, *loads)


def alternate(bench: Bench, *loads: Load) -> list[Figures]:
    idle = [load.server.process.resident_bytes() for load in loads]
    for load in loads:
        load.run(bench, min(WARM_UP_SECONDS, bench.seconds), compare_bodies=True)
    laps = [[load.run(bench, bench.seconds) for load in loads] for _ in range(bench.rounds)]
    return [Figures(size, [lap[turn] for lap in laps]) for turn, size in enumerate(idle)]
