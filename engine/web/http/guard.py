"""Who may call: the token, and the checks that keep other sites' pages out."""

import base64
import hmac
import ipaddress
import re
from functools import lru_cache

from aiohttp import web

from engine.web.http.problems import Problem

OPEN_PATHS = ("/healthz", "/readyz")

HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# Basic makes a browser ask for the token, and send it with each of the dashboard's calls.
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="Decision engine", charset="UTF-8"'}


def check(request: web.BaseRequest, token: str | None) -> None:
    _check_site(request)
    if token is None:
        _check_host(request.headers.get("Host", "localhost"))
    elif request.path not in OPEN_PATHS:
        _check_token(request.headers.get("Authorization", ""), token)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _check_site(request: web.BaseRequest) -> None:
    """Browsers say whose page made a call. Another site may link to the dashboard, and nothing more."""
    headers = request.headers
    if site := headers.get("Sec-Fetch-Site"):
        link = request.method == "GET" and request.path == "/" and headers.get("Sec-Fetch-Dest") == "document"
        own = site in ("same-origin", "none") or link
    else:
        own = "Origin" not in headers or headers["Origin"].partition("://")[2] == headers.get("Host")
    if not own:
        raise Problem("cross_site", "pages of other sites may not call the engine; call it from your server")


@lru_cache(maxsize=64)
def _check_host(host: str) -> None:
    """Any site can point its own name at 127.0.0.1, and the browser would then call that the same origin."""
    if not is_loopback(re.sub(r":\d+$", "", host).removeprefix("[").removesuffix("]")):
        raise Problem(
            "bad_host", "use localhost or 127.0.0.1 as the host; to use another name, set ENGINE_HTTP_TOKEN"
        )


def _check_token(authorization: str, token: str) -> None:
    scheme, _, credentials = authorization.encode(errors="surrogateescape").partition(b" ")
    given = b""
    if scheme.lower() == b"bearer":
        given = credentials.strip()
    elif scheme.lower() == b"basic":
        try:
            given = base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            given = b""
    if not hmac.compare_digest(given, token.encode()):
        raise Problem(
            "unauthorized",
            "send the token as `Authorization: Bearer TOKEN`; in a browser, give it as the password",
            _CHALLENGE,
        )
