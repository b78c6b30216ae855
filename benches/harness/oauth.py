"""Gets tokens as a person with a browser would: sign in, consent, exchange the code."""

import base64
import hashlib
import html
import json
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import parse_qs, urlencode, urlsplit

from .bench import Failure
from .client import Reply, send
from .mcp import Request
from .process import HOST

CLIENT_ID = "bench"
REDIRECT_URI = f"http://{HOST}/callback"


@dataclass(frozen=True)
class Tokens:
    access: str
    refresh: str


def form_request(fields: Mapping[str, str], headers: Mapping[str, str] | None = None) -> Request:
    kind = {"Content-Type": "application/x-www-form-urlencoded"} if fields else {}
    return Request({**kind, **(headers or {})}, urlencode(fields).encode())


def new_grant(port: int, user: str, password: str, path: str = "/mcp") -> Tokens:
    browser = Browser(port)
    verifier = secrets.token_urlsafe(32)
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())
    client = {
        "client_id": CLIENT_ID,
        "redirect_uri": REDIRECT_URI,
        "resource": f"http://{HOST}:{port}{path}",
    }
    pkce = {"code_challenge": challenge.decode().rstrip("="), "code_challenge_method": "S256"}
    sign_in = browser.open("/authorize?" + urlencode({**client, **pkce, "response_type": "code"}))
    consent = browser.submit(sign_in, "/signin", username=user, password=password)
    callback = browser.submit(consent, "/authorize", decision="allow").headers.get("Location", "")
    codes = parse_qs(urlsplit(callback).query).get("code")
    if not codes:
        raise Failure(f"consent led to `{callback}`, which has no code")
    grant = {"grant_type": "authorization_code", "code": codes[0], "code_verifier": verifier}
    tokens = json.loads(Browser(port).open("/token", {**client, **grant}).body)
    return Tokens(tokens["access_token"], tokens["refresh_token"])


def hidden_fields(page: Reply, action: str) -> dict[str, str]:
    form = re.search(rf'<form[^>]* action="{action}".*?</form>', page.body.decode(), re.DOTALL)
    if form is None:
        raise Failure(f"expected a form for {action} in: {page.body.decode()}")
    hidden = re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', form[0])
    return {name: html.unescape(value) for name, value in hidden}


class Browser:
    def __init__(self, port: int) -> None:
        self.port = port
        self.cookies: dict[str, str] = {}

    @property
    def headers(self) -> dict[str, str]:
        return {"Cookie": "; ".join(self.cookies.values())}

    def open(self, path: str, form: dict[str, str] | None = None) -> Reply:
        """Follows redirects, except the one to the client, where nothing listens."""
        reply = send(self.port, path, form_request(form or {}, self.headers))
        if reply.status >= 400:
            raise Failure(f"{path} answered {reply.status}: {reply.body.decode()}")
        for cookie in reply.headers.get_all("Set-Cookie", []):
            self.cookies[cookie.partition("=")[0]] = cookie.partition(";")[0]
        location = reply.headers.get("Location")
        if location is None or location.startswith(REDIRECT_URI):
            return reply
        return self.open(location.removeprefix(f"http://{HOST}:{self.port}"))

    def submit(self, page: Reply, action: str, **fields: str) -> Reply:
        return self.open(action, hidden_fields(page, action) | fields)
