"""Measures mcpgate beside a plain nginx proxy, and prints the figures as Markdown."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import machine
from harness.bench import Bench, Failure
from scenarios import BY_DEFAULT, SCENARIOS


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "scenarios",
        nargs="*",
        metavar="SCENARIO",
        help=f"{', '.join(SCENARIOS)} (default: all but soak)",
    )
    add("--binary", metavar="PATH", help="the mcpgate to measure (default: build a release)")
    add("--rounds", type=positive, default=4, metavar="N", help="per row (default: %(default)s)")
    add("--seconds", type=positive, default=1, metavar="S", help="per round (default: %(default)s)")
    add(
        "--events", type=positive, default=10**6, metavar="N", help="in a large trail (%(default)s)"
    )
    options = parser.parse_args()
    for name in options.scenarios:
        if name not in SCENARIOS:
            parser.error(f"`{name}` is none of {', '.join(SCENARIOS)}")
    return options


def build() -> str:
    """Cargo is asked for the path, since its target directory can be anywhere."""
    cargo = machine.program("cargo")
    command = [cargo, "build", "--release", "--message-format=json-render-diagnostics"]
    built = subprocess.run(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE, check=False)
    for message in map(json.loads, built.stdout.splitlines()):
        if message.get("executable") and message["target"]["name"] == "mcpgate":
            return str(message["executable"])
    raise Failure("`cargo build --release` did not produce mcpgate")


def main() -> None:
    options = arguments()
    proxy_core, load_core = machine.two_cores()
    machine.require("nginx", "wrk", "taskset")
    binary = shutil.which(options.binary or build())
    if binary is None:
        raise Failure(f"{options.binary} is not an executable file")
    print(machine.describe(binary))
    print(f"- Medians of {options.rounds} alternating rounds of {options.seconds} s", flush=True)
    # This script's own work must stay off the measured core.
    os.sched_setaffinity(0, {load_core})
    machine.allow_many_files()
    with tempfile.TemporaryDirectory(prefix="mcpgate-bench-") as shared:
        for name in options.scenarios or BY_DEFAULT:
            with tempfile.TemporaryDirectory(dir=shared) as scratch:
                bench = Bench(
                    binary=binary,
                    rounds=options.rounds,
                    seconds=options.seconds,
                    events=options.events,
                    proxy_core=proxy_core,
                    load_core=load_core,
                    scratch=Path(scratch),
                    shared=Path(shared),
                )
                print(f"\n## {name}\n", flush=True)
                began = time.monotonic()
                print(SCENARIOS[name](bench), flush=True)
                print(f"\nTook {time.monotonic() - began:.0f} s.", flush=True)


if __name__ == "__main__":
    # Unwinding is what stops the servers, and by default SIGTERM skips it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except Failure as failure:
        sys.exit(f"error: {failure}")
    except KeyboardInterrupt:
        sys.exit("interrupted")
