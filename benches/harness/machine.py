"""The computer and the programs on it."""

import os
import platform
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

from .bench import Failure


def program(name: str) -> str:
    # Distributions put nginx in sbin, which an ordinary user's PATH lacks.
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/local/sbin")
    if path is None:
        raise Failure(f"`{name}` is not installed; benches/README.md says what is needed")
    return path


def require(*names: str) -> None:
    for name in names:
        program(name)


def two_cores() -> tuple[int, int]:
    if sys.platform != "linux":
        raise Failure("the benchmark needs Linux")
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise Failure("the benchmark needs two cores: one for the proxy and one for the load")
    # Under either usual numbering, these two are not hyperthreads of one core if that is avoidable.
    return cores[-1], cores[0]


def allow_many_files() -> None:
    """For this process and its children."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def describe(binary: str) -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    versions = [
        _first_line(binary, "--version"),
        _first_line(program("nginx"), "-v").removeprefix("nginx version: "),
        _first_line(program("wrk"), "-v").partition(" [")[0],
        f"Linux {platform.release()}",
    ]
    cpu = model[1] if model else platform.machine()
    return f"- {cpu}, {os.cpu_count()} cores\n- {', '.join(versions)}"


def _first_line(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return (done.stdout + done.stderr).partition("\n")[0]
