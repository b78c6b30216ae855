"""Gets an access token as a person with a browser would: sign in, consent, exchange the code."""

import base64
import hashlib
import html
import json
import re
import secrets
from urllib.parse import parse_qs, urlencode, urlsplit

from .bench import Failure
from .client import Reply, send
from .mcp import Request
from .process import HOST

CLIENT_ID = "bench"
REDIRECT_URI = f"http://{HOST}/callback"


def access_token(port: int, user: str, password: str) -> str:
    browser = _Browser(port)
    verifier = secrets.token_urlsafe(32)
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())
    client = {
        "client_id": CLIENT_ID,
        "redirect_uri": REDIRECT_URI,
        "resource": f"http://{HOST}:{port}/mcp",
    }
    pkce = {"code_challenge": challenge.decode().rstrip("="), "code_challenge_method": "S256"}
    sign_in = browser.open("/authorize?" + urlencode({**client, **pkce, "response_type": "code"}))
    consent = browser.submit(sign_in, "/signin", username=user, password=password)
    callback = browser.submit(consent, "/authorize", decision="allow").headers.get("Location", "")
    codes = parse_qs(urlsplit(callback).query).get("code")
    if not codes:
        raise Failure(f"consent led to `{callback}`, which has no code")
    grant = {"grant_type": "authorization_code", "code": codes[0], "code_verifier": verifier}
    tokens = _Browser(port).open("/token", {**client, **grant})
    return str(json.loads(tokens.body)["access_token"])


class _Browser:
    def __init__(self, port: int) -> None:
        self.port = port
        self.cookies: dict[str, str] = {}

    def open(self, path: str, form: dict[str, str] | None = None) -> Reply:
        """Follows redirects, except the one to the client, where nothing listens."""
        headers = {"Cookie": "; ".join(self.cookies.values())}
        if form:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
        reply = send(self.port, path, Request(headers, urlencode(form or {}).encode()))
        if reply.status >= 400:
            raise Failure(f"{path} answered {reply.status}: {reply.body.decode()}")
        for cookie in reply.headers.get_all("Set-Cookie", []):
            self.cookies[cookie.partition("=")[0]] = cookie.partition(";")[0]
        location = reply.headers.get("Location")
        if location is None or location.startswith(REDIRECT_URI):
            return reply
        return self.open(location.removeprefix(f"http://{HOST}:{self.port}"))

    def submit(self, page: Reply, action: str, **fields: str) -> Reply:
        form = re.search(rf'<form[^>]* action="{action}".*?</form>', page.body.decode(), re.DOTALL)
        if form is None:
            raise Failure(f"expected a form for {action} in: {page.body.decode()}")
        hidden = re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', form[0])
        return self.open(action, {name: html.unescape(value) for name, value in hidden} | fields)
