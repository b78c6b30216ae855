"""Every page of the console, over a large store."""

from collections.abc import Iterator
from functools import partial
from urllib.parse import urlencode

from harness import mcp, nginx, oauth, seed
from harness.bench import Bench, Failure
from harness.gateway import Gateway, basic_policy, rule
from harness.report import Table, duration, target
from harness.seed import RARE_TOOL, RARE_USER, TOOLS, Seed, id_of, user
from harness.timing import timed

WORKLOAD = mcp.Workload(tools=[mcp.tool(name) for name in TOOLS])
POLICY = basic_policy(tools="*") + rule(
    name="on-trial", tools=[TOOLS[0]], allow=["group:leads"], mode="observe"
)
NO_EVENT = "No event fits"


def run(bench: Bench) -> Table:
    sizes = [seed.Size(events=bench.events, events_per_block=n) for n in (seed.BUSY, seed.QUIET)]
    with nginx.backend(bench, WORKLOAD) as backend:
        busy, quiet = times = [dict[str, float]() for _ in sizes]
        for size, by_page in zip(sizes, times, strict=True):
            data = seed.of(bench, size)
            with Gateway(bench, backend, POLICY, data=data.directory).serve() as server:
                browser = oauth.Browser(server.port)
                browser.submit(
                    browser.open("/admin"), "/signin", username=seed.ADMIN, password=seed.PASSWORD
                )
                for label, path, wanted in pages(data):
                    look = partial(look_at, browser, path, wanted)
                    look()
                    by_page[label] = timed(look, bench.rounds)
    table = Table(str(sizes[0]), "Busy trail", "Quiet trail", "Target")
    for label in busy:
        goal = target("< 100 ms", max(busy[label], quiet[label]) < 0.1)
        table.add(label, duration(busy[label]), duration(quiet[label]), goal)
    return table


def look_at(browser: oauth.Browser, path: str, wanted: str) -> None:
    page = browser.open(path).body.decode()
    if wanted not in page:
        raise Failure(f"{path} does not show `{wanted}`:\n{page[-2000:]}")


def pages(data: Seed) -> Iterator[tuple[str, str, str]]:
    """Each with a label, its path, and something that it must show."""

    def page(path: str, label: str, wanted: str, **query: str) -> tuple[str, str, str]:
        return f"`{path}` {label}".strip(), f"{path}?{urlencode(query)}", wanted

    def after(kind: str, count: int) -> str:
        return f"{data.time_of(10, count)} {id_of(kind, 10)}"

    size = data.size
    last_user, oldest = user(size.users - 1), data.request_id(0)
    yield page("/account", "", "Your servers")
    for window in ("hour", "day", "month"):
        yield page("/admin", f"last {window}", TOOLS[0], window=window)
    yield page("/admin/servers", "", "tracker")
    yield page("/admin/servers/tracker", f"with {len(TOOLS)} tools", TOOLS[-1])
    yield page("/admin/explain", "", "Allowed.", user=last_user, name=TOOLS[1])
    yield page("/admin/observed", "", "on-trial")

    users = partial(page, "/admin/users")
    yield users("", user(0))
    yield users("last page", last_user, after=user(size.users - 10))
    yield users("one match", f"{last_user}@example.com", q=last_user)
    yield users("no match", "Nobody fits", q="nobody")

    clients = partial(page, "/admin/clients")
    yield clients("", id_of("client", size.users - 1))
    yield clients("last page", id_of("client", 0), after=after("client", size.users))
    yield clients("one match", id_of("client", 0), q="editor 00000")
    yield clients("no match", "No client fits", q="nothing")

    grants, newest_grant = partial(page, "/admin/grants"), id_of("grant", size.grants - 1)
    yield grants("", newest_grant)
    yield grants("last page", id_of("grant", 0), after=after("grant", size.grants))
    yield grants("of a user", newest_grant, q=last_user)
    yield grants("of part of many names", "Revoke", q="user")
    yield grants("of a client", id_of("grant", 0), q=id_of("client", 0))
    yield grants("of a server", newest_grant, q="tracker")
    yield grants("no match", "No live grant fits", q="nothing")

    audit = partial(page, "/admin/audit")
    yield audit("", data.request_id(size.events - 1))
    yield audit("last page", oldest, **{"from": f"{data.time_of(10, size.events)} 0"})
    yield audit("one user of many", "?request_id=", user=user(7))
    yield audit("one client of many", "?request_id=", client=id_of("client", 7))
    yield audit("rare user", oldest, user=RARE_USER)
    yield audit("absent user", NO_EVENT, user="nobody")
    yield audit("common tool", "?request_id=", tool=TOOLS[0])
    yield audit("rare tool", oldest, tool=RARE_TOOL)
    yield audit("server", "?request_id=", server="tracker")
    yield audit("outcome", seed.RULE, outcome="denied")
    yield audit("rule", "?request_id=", rule=seed.RULE)
    yield audit("absent kind", NO_EVENT, kind="pin")
    yield audit("user and tool that never met", NO_EVENT, user=user(7), tool=RARE_TOOL)
    yield audit("user and common tool", "Audit trail", user=user(7), tool=TOOLS[0])
    yield audit("absent user in the last hour", NO_EVENT, user="nobody", since="1h")
    yield audit("until 20 days ago", "?request_id=", until="20d")
    yield audit("request id", RARE_TOOL, request_id=oldest)
    yield page("/admin/audit.csv", "rare user", oldest, user=RARE_USER)
