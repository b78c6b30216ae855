"""Says what Python reads in each message. Takes a JSON list of base64 bodies."""

import base64
import json
import sys


def read(body: bytes) -> object:
    message = json.loads(body)
    params = message.get("params") or {}
    arguments = params.get("arguments") or {}
    return {
        "method": message["method"],
        "name": params.get("name"),
        "project": arguments.get("project"),
        "count": (arguments.get("options") or {}).get("count"),
    }


json.dump([read(base64.b64decode(body)) for body in json.load(sys.stdin)], sys.stdout)
