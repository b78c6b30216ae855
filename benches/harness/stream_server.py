"""An HTTP server for streams. Its arguments are a port and the answers of `mcp.cut_answers`.

A request with `"hold"` in it, or a `subscriptions/listen`, gets a stream that stays open. A POST to
/push sends its body down all of those, and answers how many there are. A request with `"drip"` in
it gets the events that were last posted to /drip, each in a write of its own.
"""

import asyncio
import json
import re
import sys
from typing import cast

LENGTH = re.compile(rb"(?i)content-length: *(\d+)")
METHOD = re.compile(rb'"method":"([^"]+)"')
ID = re.compile(rb'"id":([^,}]+)')
JSON = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
STREAM = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nX-Accel-Buffering: no\r\n"
    b"Transfer-Encoding: chunked\r\n\r\n"
)
# Long enough for a proxy to pass one event on before the next comes.
DRIP_SECONDS = 0.002

answers: dict[bytes, list[bytes]] = {}
held: set[asyncio.Transport] = set()
drops: list[bytes] = []


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


class Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport, self.received = cast(asyncio.Transport, transport), b""

    def connection_lost(self, exc: Exception | None) -> None:
        held.discard(self.transport)

    def data_received(self, data: bytes) -> None:
        self.received += data
        head, gap, body = self.received.partition(b"\r\n\r\n")
        length = LENGTH.search(head)
        if gap and len(body) >= (int(length[1]) if length else 0):
            self.received = b""
            self.answer(head.split(maxsplit=2)[1], body)

    def answer(self, path: bytes, body: bytes) -> None:
        if path == b"/push":
            for stream in held:
                stream.write(chunk(body))
            self.reply(b"%d" % len(held))
        elif path == b"/drip":
            drops[:] = map(chunk, [*re.findall(rb"(?s).+?\n\n", body), b""])
            self.reply(b"{}")
        elif b'"hold"' in body or b'"subscriptions/listen"' in body:
            held.add(self.transport)
            self.transport.write(STREAM)
        elif b'"drip"' in body:
            self.transport.write(STREAM)
            self.drip(0)
        elif (method := METHOD.search(body)) and (request_id := ID.search(body)):
            self.reply(request_id[1].join(answers[method[1]]))

    def reply(self, body: bytes) -> None:
        self.transport.write(JSON % (len(body), body))

    def drip(self, position: int) -> None:
        if position < len(drops) and not self.transport.is_closing():
            self.transport.write(drops[position])
            asyncio.get_running_loop().call_later(DRIP_SECONDS, self.drip, position + 1)


async def main() -> None:
    for method, parts in json.loads(sys.argv[2]).items():
        answers[method.encode()] = [part.encode() for part in parts]
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Connection, "127.0.0.1", int(sys.argv[1]), backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
