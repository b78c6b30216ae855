"""A rate that is kept in Redis, beside one in the gateway's memory."""

import re
import subprocess

from harness import machine, mcp, nginx
from harness.bench import Bench
from harness.compare import alternate, calls
from harness.gateway import Gateway, basic_policy
from harness.process import HOST, free_port, is_listening, pinned
from harness.report import Comparison, Table, target


def run(bench: Bench) -> Table:
    directory, port = bench.directory("redis"), free_port()
    options = ["--bind", HOST, "--port", str(port), "--dir", str(directory), "--save", ""]
    command = [machine.program("redis-server"), *options]
    with pinned(bench.load_core, command, directory / "redis.log") as redis:
        redis.wait_until(lambda: is_listening(port))
        setting = f'redis = "redis://{HOST}:{port}"'
        with (
            nginx.backend(bench, mcp.Workload()) as backend,
            calls(Gateway(bench, backend, basic_policy()), mcp.call()) as first,
            calls(Gateway(bench, backend, basic_policy(), setting), mcp.call()) as second,
        ):
            local, shared = alternate(bench, first, second)
            # The gateway falls back on its memory, which would pass for a fast Redis.
            before = scripts_run(port)
            made = second.run(bench, 1).calls
            scripts = scripts_run(port) - before
            if scripts < made:
                raise second.server.process.failure(f"ran {scripts} scripts for {made} calls")
    goal = target("≤ 1.5×", shared.cpu_per_call <= 1.5 * local.cpu_per_call)
    table = Comparison()
    table.row("A local rate", local, local)
    table.row(f"In Redis, {scripts / made:.1f} scripts per call", shared, local, goal)
    return table


def scripts_run(port: int) -> int:
    command = [machine.program("redis-cli"), "-h", HOST, "-p", str(port), "info", "commandstats"]
    statistics = subprocess.check_output(command, text=True)
    return sum(map(int, re.findall(r"cmdstat_eval(?:sha)?:calls=(\d+)", statistics)))
