"""A stdio server with fixed answers, which its argument gives by method, cut where the id goes."""

import json
import os
import re
import sys

# Parsing each request would make this the slower side.
METHOD = re.compile(rb'"method":"([^"]+)"')
ID = re.compile(rb'"id":([^,}]+)')
UNKNOWN = [b'{"jsonrpc":"2.0","id":', b',"error":{"code":-32601,"message":"Method not found"}}']


def main() -> None:
    answers = {
        method.encode(): [part.encode() for part in parts]
        for method, parts in json.loads(sys.argv[1]).items()
    }
    for line in sys.stdin.buffer:
        method, request_id = METHOD.search(line), ID.search(line)
        if method and request_id:
            # One write for each answer, as a real server makes. Batches would flatter the gateway.
            os.write(1, request_id[1].join(answers.get(method[1], UNKNOWN)) + b"\n")


if __name__ == "__main__":
    main()
