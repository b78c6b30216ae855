"""Child processes: pinned to a core, measured, and always stopped."""

import ctypes
import resource
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .bench import Failure

HOST = "127.0.0.1"
PATIENCE = 30


@dataclass(frozen=True)
class Process:
    child: subprocess.Popen[bytes]
    log: Path

    def cpu_seconds(self) -> float:
        """User and kernel time of all threads, and of the supervisors of stdio servers.

        The process's CPU clock is the nanosecond counter behind /proc/PID/task/*/schedstat, but
        also keeps the time of threads that have ended. /proc/PID/stat counts in steps of 10 ms.
        """
        clock, seconds = ctypes.c_int(), 0.0
        for pid in [self.child.pid, *self._supervisors()]:
            if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
                raise self.failure("has no CPU clock")
            seconds += time.clock_gettime(clock.value)
        return seconds

    def _supervisors(self) -> Iterator[int]:
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                pid, name, _, parent, *_ = stat.read_bytes().split()
                if name == b"(mcp-supervisor)" and int(parent) == self.child.pid:
                    yield int(pid)

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self.child.pid}/statm").read_text().split()[1]
        return int(pages) * resource.getpagesize()

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not is_ready():
            if self.child.poll() is not None or time.monotonic() > deadline:
                raise self.failure("did not start")
            time.sleep(0.002)

    def failure(self, what: str) -> Failure:
        return Failure(f"{self.log.stem} {what}\n{self.log.read_text()[-2000:]}")


@dataclass(frozen=True)
class Server:
    """Something that answers MCP requests at /mcp."""

    process: Process
    port: int
    # With one, it speaks TLS.
    certificate: Path | None = None


@contextmanager
def pinned(core: int, command: Sequence[str | Path], log: Path) -> Iterator[Process]:
    with log.open("wb") as output:
        child = subprocess.Popen(
            ["taskset", "--cpu-list", str(core), *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        yield Process(child, log)
    finally:
        child.terminate()
        try:
            child.wait(PATIENCE)
        finally:
            child.kill()


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
