"""Everything else that people wait for, at a usual size and at ten times that."""

import json
import signal
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

from harness import client, mcp, oauth, seed, stub
from harness.bench import Bench, Failure
from harness.gateway import GROUP, Gateway, rule, server_table, stdio_command, table_of, url
from harness.process import HOST, Server
from harness.report import Table, at_most, duration
from harness.timing import timed

# How much longer something may take, if its job is the same or ten times as large.
FLAT, LINEAR = 2, 12
# How many servers, rules and tests there are, and tools of the stdio server.
USUAL = 10
MEMBER_TOOLS = [mcp.tool(name) for name in seed.TOOLS[:20]]

Timings = Iterator[tuple[str, int, float]]


def run(bench: Bench) -> Table:
    answers = mcp.answers(mcp.STATELESS, MEMBER_TOOLS)
    with stub.serve(lambda _, body: mcp.answer_to(body, answers)) as port:
        usual, tenfold = (
            list(
                measure(
                    bench, port, scale * USUAL, seed.Size(scale * 1000, scale * bench.events // 10)
                )
            )
            for scale in (1, 10)
        )
    table = Table("", "Usual", "Ten times", "Ratio", "Target")
    for (label, factor, small), (_, _, large) in zip(usual, tenfold, strict=True):
        goal = at_most(factor, "time", large, small)
        table.add(label, duration(small), duration(large), f"{large / small:.1f}×", goal)
    return table


def measure(bench: Bench, port: int, many: int, size: seed.Size) -> Timings:
    data, proxies = seed.of(bench, size).directory, f'trusted_proxies = ["{HOST}"]'
    gateway = Gateway(bench, servers(bench, port, many), policy(many), proxies, data)
    backup = str(gateway.directory / "backup")

    def command(
        words: str, factor: int, wanted: str, *more: str, once: bool = False
    ) -> tuple[str, int, float]:
        def act() -> None:
            output = gateway.command(*words.split(), *more)
            if wanted not in output:
                raise Failure(f"`{words}` did not print `{wanted}`:\n{output[-2000:]}")

        return f"`{words}`", factor, timed(act, 1 if once else bench.rounds)

    someone, people = seed.user(7), f"{size.users + 1 + bench.rounds} users"
    with gateway.serve() as server:
        yield from requests(bench, gateway, server, many)
        yield command("user list", LINEAR, seed.user(size.users - 1))
        yield command("grant list", LINEAR, seed.id_of("grant", size.grants - 1))
        yield command("grant list --user", FLAT, seed.id_of("grant", 7), someone)
        yield command("client list", LINEAR, seed.id_of("client", size.users - 1))
        yield command("audit", FLAT, "tools/call", "--tool", seed.TOOLS[0])
        yield command("audit --user", LINEAR, seed.RARE_TOOL, seed.RARE_USER)
        yield command("check", LINEAR, f"{many} tests passed")
        yield command(
            "explain",
            LINEAR,
            "Allowed.",
            "--user",
            someone,
            "--server",
            "tracker",
            "--tool",
            seed.TOOLS[0],
        )
        yield command("doctor", LINEAR, f"server member{many - 1}")
        yield command(
            "pin", LINEAR, f"member{many - 1} is pinned with {len(MEMBER_TOOLS)} tools", once=True
        )
        yield command("backup", LINEAR, people, backup, once=True)
        yield command("key rotate", LINEAR, f"Resealed {size.users} ", once=True)
    yield command("restore", LINEAR, people, backup, "--yes", once=True)


def servers(bench: Bench, port: int, many: int) -> str:
    members = [f"member{n}" for n in range(many)]
    tools = [mcp.tool(name) for name in seed.TOOLS[:many]]
    return "".join(
        [
            *(server_table(name, url=url(port)) for name in members),
            server_table("all", bundle=members),
            server_table("local", command=stdio_command(bench, mcp.STATELESS, tools)),
            server_table("tracker", url=url(port), path="/mcp"),
        ]
    )


def policy(many: int) -> str:
    caller = {"user": "alice", "groups": [GROUP.removeprefix("group:")], "server": "tracker"}
    return "".join(
        rule(tools=[tool], allow=[GROUP])
        + table_of("[[tests]]", {**caller, "tool": tool, "expect": "allow"})
        for tool in seed.TOOLS[:many]
    )


def requests(bench: Bench, gateway: Gateway, server: Server, many: int) -> Timings:
    def repeated(act: Callable[[], object]) -> float:
        return timed(act, bench.rounds)

    serials = count()
    sign_in = partial(oauth.new_grant, server.port, seed.ADMIN, seed.PASSWORD)
    yield "Sign-in, consent and code exchange", FLAT, repeated(sign_in)
    yield "Registration", FLAT, repeated(lambda: register(server, next(serials)))

    # Each user gets a process of their own.
    names = [f"newcomer{n}" for n in range(bench.rounds)]
    tokens = [
        oauth.new_grant(server.port, name, gateway.add_user(name), "/local/mcp").access
        for name in names
    ]
    start = repeated(lambda: list_tools(server, "/local/mcp", tokens.pop(), many))
    yield "A stdio server's start and list", LINEAR, start

    token = sign_in("/all/mcp").access
    gather = partial(list_tools, server, "/all/mcp", token, many * len(MEMBER_TOOLS))
    yield "A bundle's first list", LINEAR, timed(gather)
    yield "A bundle's later lists", LINEAR, repeated(gather)
    yield "Reload", LINEAR, repeated(lambda: reload(gateway, server, next(serials)))


def register(server: Server, serial: int) -> None:
    # Registrations are throttled by address.
    headers = {"Content-Type": "application/json", "X-Forwarded-For": f"2001:db8:{serial:x}::1"}
    body = json.dumps({"client_name": "New", "redirect_uris": [oauth.REDIRECT_URI]}).encode()
    reply = client.send(server.port, "/register", mcp.Request(headers, body))
    if reply.status != 201:
        raise server.process.failure(f"answered a registration with {reply.body!r}")


def list_tools(server: Server, path: str, token: str, tools: int) -> None:
    reply = client.send(server.port, path, mcp.list_tools().signed(token))
    if reply.body.count(b'"inputSchema"') != tools:
        raise server.process.failure(f"did not list {tools} tools: {reply.body[:300]!r}")


def reload(gateway: Gateway, server: Server, serial: int) -> None:
    """Adds a server, and waits until the gateway knows it."""
    with gateway.config.open("a") as config:
        config.write(server_table(f"added{serial}", bundle=["member0"]))
    server.process.child.send_signal(signal.SIGHUP)
    path = f"/.well-known/oauth-protected-resource/added{serial}/mcp"
    server.process.wait_until(lambda: client.send(server.port, path, mcp.GET).status == 200)
