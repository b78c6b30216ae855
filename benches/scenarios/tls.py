"""A small tools/call, with TLS between the client and the proxy."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness import machine
from harness.bench import Bench, Failure
from harness.compare import plain_nginx
from harness.gateway import Gateway, basic_policy
from harness.load import Load
from harness.mcp import Workload
from harness.process import HOST, Server
from harness.report import Table

from .call import in_every_form


def run(bench: Bench) -> Table:
    certificate = self_signed(bench)
    contenders = (partial(start, certificate=certificate) for start in (plain_nginx, mcpgate))
    return in_every_form(bench, *contenders)


@contextmanager
def mcpgate(bench: Bench, workload: Workload, backend: Server, certificate: Path) -> Iterator[Load]:
    # The harness's browser speaks no TLS, so the token is from before that is turned on.
    before = Gateway(bench, backend, basic_policy())
    with before.serve():
        request = workload.request.signed(before.sign_up("alice"))
    gateway = Gateway(bench, backend, basic_policy(), data=before.data_dir, certificate=certificate)
    with gateway.serve() as server:
        yield Load(server, [request], workload.answer, workload.connections)


def self_signed(bench: Bench) -> Path:
    """One file, with the key and the certificate."""
    options = f"""
        req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -days 1
        -subj /CN=bench -addext subjectAltName=IP:{HOST}
    """
    command = [machine.program("openssl"), *options.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Failure(f"openssl made no certificate: {done.stderr}")
    file = bench.directory("tls") / "certificate.pem"
    file.write_text(done.stdout)
    return file
