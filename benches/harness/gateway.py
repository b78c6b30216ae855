"""mcpgate with its default settings, one worker and a data directory of its own."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from . import client, mcp, oauth, stdio_server
from .bench import Bench, Failure
from .process import HOST, Server, free_port, is_listening, pinned

GROUP = "group:eng"
# Every call is counted, and none is refused.
AMPLE_RATE = "1000000000/s"


def rule(**keys: str | list[str]) -> str:
    return table_of("[[servers.tracker.rules]]", keys)


def limit(**keys: str | list[str]) -> str:
    return table_of("[[servers.tracker.limits]]", keys)


def basic_policy(tools: str = mcp.TOOL) -> str:
    allow = rule(tools=[tools], allow=[GROUP])
    return allow + limit(tools=[tools], per=["user", "tool"], rate=AMPLE_RATE)


def server_table(name: str, **keys: object) -> str:
    return table_of(f"[servers.{name}]", keys)


def url(port: int, path: str = "/mcp") -> str:
    return f"http://{HOST}:{port}{path}"


def stdio_command(bench: Bench, revision: str, tools: Sequence[mcp.Json]) -> list[str]:
    # A child would inherit the gateway's core.
    pin = ["taskset", "--cpu-list", str(bench.load_core)]
    return [*pin, sys.executable, "-I", stdio_server.__file__, mcp.cut_answers(revision, tools)]


def table_of(header: str, keys: mcp.Json) -> str:
    # JSON's strings and arrays are valid TOML.
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    return f"{header}\n{lines}"


class Gateway:
    def __init__(
        self,
        bench: Bench,
        servers: Server | str,
        policy: str,
        settings: str = "",
        data: Path | None = None,
        certificate: Path | None = None,
    ) -> None:
        """`servers` is a backend, or tables with one at /mcp. `settings` is top-level TOML.

        It begins with a copy of the directory `data`. The file `certificate` also has the key.
        """
        if isinstance(servers, Server):
            servers = server_table("tracker", url=url(servers.port), path="/mcp")
        self.bench = bench
        self.port = free_port()
        self.directory = bench.directory("mcpgate")
        self.data_dir = self.directory / "data"
        if data:
            shutil.copytree(data, self.data_dir)
            # Otherwise the gateway's first commit would wait for the whole copy.
            for file in self.data_dir.iterdir():
                with file.open("rb") as copy:
                    os.fsync(copy.fileno())
        self.certificate = certificate
        if certificate:
            settings = f'tls = {{ cert = "{certificate}", key = "{certificate}" }}\n{settings}'
        self.config = self.directory / "mcpgate.toml"
        self.program = [bench.binary, "--config", str(self.config)]
        self.config.write_text(f"""
            listen = "{HOST}:{self.port}"
            public_url = "{"https" if certificate else "http"}://{HOST}:{self.port}"
            data_dir = "{self.data_dir.name}"
            workers = 1
            {settings}

            [clients.{oauth.CLIENT_ID}]
            redirect_uris = ["{oauth.REDIRECT_URI}"]

            {servers}
            {policy}
        """)

    @contextmanager
    def serve(self) -> Iterator[Server]:
        log = self.directory / "mcpgate.log"
        with pinned(self.bench.proxy_core, [*self.program, "serve"], log) as process:
            process.wait_until(self._is_ready)
            yield Server(process, self.port, self.certificate)

    def command(self, *arguments: str, stdin: str = "") -> str:
        command = [*self.program, *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise Failure(
                f"`mcpgate {' '.join(arguments)}` failed: {done.stderr or done.stdout[-2000:]}"
            )
        return done.stdout

    def add_user(self, user: str, other_groups: Sequence[str] = ()) -> str:
        """Adds a member of `GROUP`, and returns their password."""
        password, groups = secrets.token_urlsafe(), [*other_groups, GROUP.removeprefix("group:")]
        options = [word for group in groups for word in ("--group", group)]
        self.command("user", "add", user, *options, "--password-stdin", stdin=password)
        return password

    def sign_up(self, user: str, other_groups: Sequence[str] = ()) -> str:
        """Adds a member of `GROUP` to the running gateway, and returns their access token."""
        return oauth.new_grant(self.port, user, self.add_user(user, other_groups)).access

    def _is_ready(self) -> bool:
        if not is_listening(self.port):
            return False
        return client.send(self.port, "/readyz", mcp.GET, self.certificate).status == 200
