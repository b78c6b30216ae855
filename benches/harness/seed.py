"""Large data directories, written straight into SQLite and made once for a run.

The rows follow migrations/sqlite, the trail src/audit, and the sealed values src/keys.
"""

import base64
import hashlib
import hmac
import json
import os
import random
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import chain
from pathlib import Path

from .bench import Bench, Failure
from .gateway import GROUP, Gateway, server_table, url
from .process import free_port

DAY = 86_400_000
ADMIN, PASSWORD = "admin", "the password of a benchmark"
TOOLS = [f"search_record{n}" for n in range(200)]
# These appear only at the very start, so a search from the newest end must go all the way.
RARE_USER, RARE_TOOL, RARE_CALLS = "rita", "export_archive", 5
# One call in this many was refused by `RULE`.
RULE, REFUSED_EVERY = "leads-only", 50
# A block is closed at 128 KiB, or after 250 ms however little it has.
BUSY, QUIET = 400, 1

Row = Mapping[str, object]


@dataclass(frozen=True)
class Size:
    """There are as many clients as users, and ten times as many grants."""

    users: int = 10_000
    events: int = 0
    events_per_block: int = BUSY

    @property
    def grants(self) -> int:
        return 10 * self.users

    def __str__(self) -> str:
        return f"{self.users:,} users and clients, {self.grants:,} grants, {self.events:,} events"


@dataclass(frozen=True)
class Seed:
    size: Size
    directory: Path
    made_at: int

    def time_of(self, position: int, count: int) -> int:
        """Whatever there is `count` of was made at an even pace over 25 days."""
        return self.made_at - 25 * DAY * (count - position) // count

    def request_id(self, event: int) -> str:
        return f"{self.time_of(event, self.size.events):012x}{event:020x}"

    def tokens(self) -> Iterator[str]:
        """An access token for each grant."""
        seal, rest = self.sealer("access token"), (self.made_at + DAY).to_bytes(8) + b"mcp"
        grants = (bytes.fromhex(id_of("grant", n)) for n in range(self.size.grants))
        return (f"mcpg_at_{seal(b'', grant + rest)}" for grant in grants)

    def sealer(self, purpose: str) -> Callable[[bytes, bytes], str]:
        """Seals, for an owner, a value."""
        try:
            algorithm = import_module("cryptography.hazmat.primitives.ciphers.aead").AESGCMSIV
        except (ImportError, AttributeError) as error:
            raise Failure("this needs Python's `cryptography`, 42 or later") from error
        root = hmac.digest(b"mcpgate", (self.directory / "key").read_bytes().split()[0], "sha256")
        identity, key = (
            hmac.digest(root, f"{label}\1".encode(), "sha256") for label in ("fingerprint", purpose)
        )
        cipher = algorithm(key)

        def seal(owner: bytes, plain: bytes) -> str:
            nonce = os.urandom(12)
            sealed = identity[:4] + nonce + cipher.encrypt(nonce, plain, owner)
            return base64.urlsafe_b64encode(sealed).decode().rstrip("=")

        return seal


_made: dict[Size, Seed] = {}


def of(bench: Bench, size: Size) -> Seed:
    """For `Gateway`'s `data`. `ADMIN` has `PASSWORD`, and every grant is for `tracker`."""
    if size not in _made:
        gateway = Gateway(bench, server_table("tracker", url=url(free_port())), "")
        gateway.command(
            "user", "add", ADMIN, "--admin", "--group", _group(), "--password-stdin", stdin=PASSWORD
        )
        # The first start makes the key.
        with gateway.serve():
            pass
        directory = gateway.data_dir.rename(bench.shared / f"seed-{len(_made)}")
        _made[size] = Seed(size, directory, int(time.time() * 1000))
        _fill(_made[size])
        directory.rename(gateway.data_dir)
        with gateway.serve():
            _wait_for_index(gateway.data_dir)
        gateway.data_dir.rename(directory)

    return _made[size]


def _wait_for_index(directory: Path) -> None:
    """A running gateway indexes its trail as it grows, and has to catch up with a seeded one."""
    indexed = "SELECT COALESCE(MAX(first_id), 0) FROM audit_chapters"
    behind = f"SELECT MAX(id) - ({indexed}) FROM audit_blocks"
    deadline = time.monotonic() + 300
    with database(directory) as db:
        while (db.execute(behind).fetchone()[0] or 0) >= 2 * 256:
            if time.monotonic() > deadline:
                raise TimeoutError("the trail was not indexed")
            time.sleep(0.2)


def database(directory: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(directory / "mcpgate.db"))


def user(n: int) -> str:
    return f"user{n:05}"


@cache
def id_of(kind: str, n: int) -> str:
    return hashlib.blake2s(f"{kind} {n}".encode(), digest_size=16).hexdigest()


def _group() -> str:
    return GROUP.removeprefix("group:")


def _fill(seed: Seed) -> None:
    with database(seed.directory) as db:
        db.executescript("""
            PRAGMA journal_mode = OFF;
            PRAGMA cache_size = -200000;
            DELETE FROM audit_blocks;
        """)
        for table, rows in {
            "users": _users(seed),
            "clients": _clients(seed),
            "grants": _grants(seed),
            "audit_blocks": _blocks(seed),
            "usage": _usage(seed),
        }.items():
            _insert(db, table, rows)
        db.commit()
        db.execute("PRAGMA journal_mode = WAL")


def _insert(db: sqlite3.Connection, table: str, rows: Iterator[Row]) -> None:
    if first := next(rows, None):
        statement = f"INSERT INTO {table} ({', '.join(first)}) VALUES (:{', :'.join(first)})"
        db.executemany(statement, chain([first], rows))


def _users(seed: Seed) -> Iterator[Row]:
    seal = seed.sealer("totp secret")
    for n in range(seed.size.users):
        yield {
            "id": id_of("user", n),
            "name": user(n),
            "email": f"{user(n)}@example.com",
            "group_names": json.dumps([_group(), f"team{n % 100}"]),
            "claims": "{}",
            "admin": 0,
            "created_at": seed.made_at - 30 * DAY,
            "totp": seal(bytes.fromhex(id_of("user", n)), os.urandom(20)),
        }


def _clients(seed: Seed) -> Iterator[Row]:
    for n in range(seed.size.users):
        metadata = {
            "id": id_of("client", n),
            "kind": "dcr",
            "name": f"Editor {n:05}",
            "redirect_uris": ["http://127.0.0.1/callback"],
            "grant_types": ["authorization_code", "refresh_token"],
            "auth_methods": ["none"],
            "secret": None,
            "keys": None,
        }
        yield {
            "id": id_of("client", n),
            "metadata": json.dumps(metadata, separators=(",", ":")),
            "created_at": seed.time_of(n, seed.size.users),
            "used_at": seed.made_at,
        }


def _grants(seed: Seed) -> Iterator[Row]:
    for n in range(seed.size.grants):
        yield {
            "id": id_of("grant", n),
            "user_id": id_of("user", n % seed.size.users),
            "client_id": id_of("client", n % seed.size.users),
            "server": "tracker",
            "scope": "mcp",
            "asked": "mcp",
            "generation": 1,
            "superseded": "[]",
            "created_at": seed.time_of(n, seed.size.grants),
            "refreshed_at": seed.made_at,
            "expires_at": seed.made_at + 4 * DAY,
            "ended": 0,
        }


def _blocks(seed: Seed) -> Iterator[Row]:
    count, step, choose = seed.size.events, seed.size.events_per_block, random.Random(0).random
    for start in range(0, count, step):
        span = range(start, min(start + step, count))
        for refused in (False, True):
            if numbers := [n for n in span if ((n + 1) % REFUSED_EVERY == 0) == refused]:
                lines, terms = zip(
                    *(_event(seed, n, refused, choose()) for n in numbers), strict=True
                )
                events, listed = "".join(lines), "".join(set(chain(*terms)))
                yield {
                    "class": int(refused),
                    "first_at": seed.time_of(numbers[0], count),
                    "last_at": seed.time_of(numbers[-1], count),
                    "size": len(listed) + len(events),
                    "exported": 1,
                    "terms": listed,
                    "events": events,
                }


def _event(seed: Seed, n: int, refused: bool, chance: float) -> tuple[str, Iterable[str]]:
    """Its line, and the terms that it is found by."""
    tool_number, grant = divmod(int(chance * len(TOOLS) * seed.size.grants), seed.size.grants)
    owner = grant % seed.size.users
    who, tool = (RARE_USER, RARE_TOOL) if n < RARE_CALLS else (user(owner), TOOLS[tool_number])
    at, client = seed.time_of(n, seed.size.events), id_of("client", owner)
    outcome, rule = (
        ("denied", f'"reason":"not allowed","rule":"{RULE}",') if refused else ("ok", "")
    )
    line = (
        f'{{"time":"{_minute(at // 60_000)}:{at % 60_000 / 1000:06.3f}Z",'
        f'"request_id":"{seed.request_id(n)}","kind":"call","outcome":"{outcome}","user":"{who}",'
        f'"client":"{client}","grant":"{id_of("grant", grant)}","server":"tracker",'
        f'"method":"tools/call","name":"{tool}",{rule}"duration_us":900,"address":"127.0.0.1"}}\n'
    )
    return line, (_term(1, who), _term(3, tool), _term(5, client), *_common_terms(outcome))


@cache
def _minute(number: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M", time.gmtime(60 * number))


@cache
def _common_terms(outcome: str) -> list[str]:
    rule = [] if outcome == "ok" else [_term(4, RULE)]
    return [_term(2, "tracker"), _term(6, outcome), _term(7, "call"), *rule]


@cache
def _term(field: int, text: str) -> str:
    return f"{(zlib.crc32(text.encode()) + field) % 2**32:08x} "


def _usage(seed: Seed) -> Iterator[Row]:
    """Every period of the charts, each with as many names as it keeps."""
    if not seed.size.events:
        return
    for seconds, periods in [(60, 60), (3600, 24), (86_400, 30)]:
        length = 1000 * seconds
        for back in range(periods):
            start = (seed.made_at // length - back) * length
            counts = {
                "calls": 1000,
                "durations": {step: 25 for step in range(30, 70)},
                "tools": {f"tracker/{tool}": 5 for tool in TOOLS},
                "users": {user((250 * back + n) % seed.size.users): 4 for n in range(250)},
            }
            yield {
                "length": seconds,
                "starts_at": start,
                "counts": json.dumps(counts),
                "expires_at": start + periods * length,
            }
