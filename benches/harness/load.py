"""One round of load from wrk, and what it cost the server."""

import json
import shutil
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
    median_seconds: float
    p99_seconds: float
    peak_bytes: int


def measure(
    bench: Bench,
    server: Server,
    connections: int,
    seconds: int,
    script: str,
    *arguments: str | Path,
    are_refused: bool = False,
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
        f"{'https' if server.certificate else 'http'}://{HOST}:{server.port}",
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
    if are_refused:
        report["errors"]["status"] = report["calls"] - report["errors"]["status"]
    if report["calls"] == 0 or any(report["errors"].values()):
        raise process.failure(f"had errors in {report['calls']} calls: {report['errors']}")
    duration, median, p99 = (report[f"{name}_us"] / 1e6 for name in ("duration", "median", "p99"))
    return Round(report["calls"], duration, cpu, median, p99, peak)


@dataclass(frozen=True)
class Load:
    server: Server
    requests: Sequence[Request]
    expected: bytes
    connections: int
    status: int = 200

    def run(self, bench: Bench, seconds: int, compare_bodies: bool = False) -> Round:
        """Comparing every body slows wrk down, so measured rounds check one before and after."""
        server, directory = self.server, bench.directory("load")
        script = self._write(directory, compare_bodies)
        client.check(server, self.requests[0], self.expected, self.status)
        result = measure(
            bench,
            server,
            self.connections,
            seconds,
            "wrk.lua",
            *script,
            are_refused=self.status != 200,
        )
        client.check(server, self.requests[-1], self.expected, self.status)
        shutil.rmtree(directory)
        return result

    def _write(self, directory: Path, compare_bodies: bool) -> list[str | Path]:
        requests, expected = directory / "requests", directory / "expected"
        texts = (client.on_the_wire(self.server.port, request) for request in self.requests)
        requests.write_bytes(b"".join(b"%d\n%b" % (len(text), text) for text in texts))
        if not compare_bodies:
            return [requests]
        expected.write_bytes(self.expected)
        return [requests, expected, str(self.status)]
