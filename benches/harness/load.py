"""One round of load from wrk, and what it cost the server."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import client, machine
from .bench import Bench
from .mcp import Request
from .process import HOST, PATIENCE, Server, pinned

SCRIPTS = Path(__file__).parent
# mcpgate writes its audit trail four times a second, and the last batch belongs to the round.
SETTLING_SECONDS = 0.3
SAMPLING_SECONDS = 0.02


@dataclass(frozen=True)
class Round:
    calls: int
    seconds: float
    cpu_seconds: float
    p99_seconds: float
    peak_bytes: int


def measure(
    bench: Bench,
    server: Server,
    connections: int,
    seconds: int,
    script: str,
    *arguments: str | Path,
) -> Round:
    process = server.process
    command: list[str | Path] = [
        # The scripts share report.lua, and wrk does not look for it beside them.
        "env",
        f"LUA_PATH={SCRIPTS}/?.lua;;",
        machine.program("wrk"),
        "--threads=1",
        f"--connections={connections}",
        f"--duration={seconds}",
        f"--timeout={PATIENCE}",
        f"--script={SCRIPTS / script}",
        f"http://{HOST}:{server.port}",
        *arguments,
    ]
    log = bench.directory("wrk") / "wrk.log"
    cpu_before, peak = process.cpu_seconds(), 0
    deadline = time.monotonic() + seconds + PATIENCE
    with pinned(bench.load_core, command, log) as wrk:
        # The kernel's own high-water mark would include the password hashing at sign-in.
        while wrk.child.poll() is None and time.monotonic() < deadline:
            peak = max(peak, process.resident_bytes())
            time.sleep(SAMPLING_SECONDS)
        if wrk.child.returncode != 0:
            raise wrk.failure("failed")
    time.sleep(SETTLING_SECONDS)
    cpu = process.cpu_seconds() - cpu_before

    report = json.loads(log.read_text().splitlines()[-1])
    if report["calls"] == 0 or any(report["errors"].values()):
        raise process.failure(f"had errors in {report['calls']} calls: {report['errors']}")
    duration, p99 = report["duration_us"] / 1e6, report["p99_us"] / 1e6
    return Round(report["calls"], duration, cpu, p99, peak)


@dataclass(frozen=True)
class Load:
    server: Server
    requests: Sequence[Request]
    expected: bytes
    connections: int

    def run(self, bench: Bench, seconds: int, compare_bodies: bool = False) -> Round:
        """Comparing every body slows wrk down, so measured rounds check one before and after."""
        files = self._write(bench.directory("load"), compare_bodies)
        client.check(self.server, self.requests[0], self.expected)
        result = measure(bench, self.server, self.connections, seconds, "wrk.lua", *files)
        client.check(self.server, self.requests[-1], self.expected)
        return result

    def _write(self, directory: Path, compare_bodies: bool) -> list[Path]:
        requests, expected = directory / "requests", directory / "expected"
        texts = map(self._on_the_wire, self.requests)
        requests.write_bytes(b"".join(b"%d\n%b" % (len(text), text) for text in texts))
        if not compare_bodies:
            return [requests]
        expected.write_bytes(self.expected)
        return [requests, expected]

    def _on_the_wire(self, request: Request) -> bytes:
        framing = {"Host": f"{HOST}:{self.server.port}", "Content-Length": len(request.body)}
        lines = [f"{name}: {value}\r\n" for name, value in {**framing, **request.headers}.items()]
        return f"POST /mcp HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + request.body
