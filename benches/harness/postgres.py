"""A PostgreSQL of the run's own, which counts its statements."""

import json
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import machine
from .bench import Bench, Failure
from .process import HOST, free_port, pinned


@dataclass(frozen=True)
class Postgres:
    url: str

    def ask(self, sql: str) -> str:
        command = [_program("psql"), "--no-psqlrc", "-At", "-d", self.url, "-c", sql]
        return subprocess.check_output(command, text=True)

    def statements(self) -> Counter[str]:
        """How often each has run, apart from this one."""
        rows = self.ask("""
            SELECT json_object_agg(query, calls) FROM (
                SELECT query, sum(calls) AS calls FROM pg_stat_statements
                WHERE query NOT LIKE '%pg_stat_statements%' GROUP BY query
            ) AS counts
        """)
        return Counter(json.loads(rows))


@contextmanager
def serve(bench: Bench) -> Iterator[Postgres]:
    # PostgreSQL refuses to run as root, and nobody else can enter root's scratch directory.
    with tempfile.TemporaryDirectory(prefix="mcpgate-postgres-") as cluster:
        as_owner, port = [], free_port()
        if os.geteuid() == 0:
            shutil.chown(cluster, "postgres")
            as_owner = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
        initdb = [_program("initdb"), "-D", cluster, "-U", "postgres", "-A", "trust", "--no-sync"]
        initdb += ["-E", "UTF8", "--locale=C"]
        done = subprocess.run([*as_owner, *initdb], cwd="/", capture_output=True, check=False)
        if done.returncode != 0:
            raise Failure(f"initdb failed: {done.stderr.decode()}")
        command = [_program("postgres"), "-D", cluster, "-k", cluster, "-h", HOST, "-p", str(port)]
        command += ["-c", "shared_preload_libraries=pg_stat_statements"]
        probe = [_program("pg_isready"), "--quiet", "-h", HOST, "-p", str(port)]
        log = bench.directory("postgres") / "postgres.log"
        with pinned(bench.load_core, [*as_owner, *command], log) as process:
            process.wait_until(lambda: subprocess.call(probe) == 0)
            postgres = Postgres(f"postgres://postgres@{HOST}:{port}/postgres")
            postgres.ask("CREATE EXTENSION pg_stat_statements")
            yield postgres


def _program(name: str) -> str:
    # Debian keeps the server's programs off the PATH.
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return str(found[-1]) if found else machine.program(name)
