"""Runs scim2-tester against a URL with a bearer token, and prints its results as JSON."""

import json
import sys

from httpx2 import Client
from scim2_client.engines.httpx2 import SyncSCIMClient
from scim2_tester import check_server


def main(url: str, token: str) -> None:
    with Client(base_url=url, headers={"Authorization": f"Bearer {token}"}) as http:
        results = check_server(SyncSCIMClient(http), seed=1)
    rows = [{"status": r.status.name, "title": r.title, "reason": r.reason} for r in results]
    print(json.dumps(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
