"""Who may use the service: holders of the token, or with none, programs on this machine. Never another site's page."""

import base64
import hmac
import ipaddress
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from tuner.core.errors import BadInput
from tuner.core.files import read_text
from tuner.core.paths import at_home
from tuner.service.pages import error_page

TOKEN_VARIABLE = "TUNER_TOKEN"
MIN_TOKEN_CHARACTERS = 16
MAX_BODY_BYTES = 4096
HEALTH_PATH = "/healthz"
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_MAKE_ONE = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe())"'


def read_token(file: Path | None, host: str) -> str | None:
    token = read_text(at_home(file)) if file else os.environ.get(TOKEN_VARIABLE) or None
    if token is None:
        if is_loopback(host):
            return None
        raise BadInput(
            f"Serving on '{host}' needs a token.", f"Set {TOKEN_VARIABLE}, or give --token-file. {_MAKE_ONE}"
        )
    if not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_CHARACTERS},}}", token.strip()):
        raise BadInput(f"A token is {MIN_TOKEN_CHARACTERS} or more ASCII characters, without spaces.", _MAKE_ONE)
    return token.strip()


def is_loopback(host: str) -> bool:
    """Names are not looked up: one that resolves to this machine is just what DNS rebinding supplies."""
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


def problem(request: Request, status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    if "text/html" in request.headers.get("accept", ""):
        return HTMLResponse(error_page(status, message), status, headers)
    return JSONResponse({"error": message}, status, headers)


def guard(token: str | None) -> Callable[[Request, Callable[[Request], Awaitable[Response]]], Awaitable[Response]]:
    async def check(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = _refusal(request, token) or await answer(request)
        response.headers.update(HEADERS)
        return response

    return check


def _refusal(request: Request, token: str | None) -> Response | None:
    headers = request.headers
    host = headers.get("host", "").lower()
    if token is None and not is_loopback(re.sub(r":\d+$", "", host)):
        return problem(request, 403, f"Without a token the service answers only as localhost. Set {TOKEN_VARIABLE}.")
    is_foreign = headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}")
    is_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
    if is_foreign or (headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_link):
        return problem(request, 403, "Pages of other origins cannot use this service.")
    is_open = token is None or request.scope["path"] == HEALTH_PATH
    if not is_open and not hmac.compare_digest(_presented(headers.get("authorization", "")), str(token).encode()):
        message = "Give the token: as 'Authorization: Bearer TOKEN', or in a browser as the password."
        return problem(request, 401, message, {"WWW-Authenticate": 'Basic realm="tuner: the password is the token"'})
    if "transfer-encoding" in headers:
        return problem(request, 411, "Send a Content-Length.")
    if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return problem(request, 413, f"A request's body is at most {MAX_BODY_BYTES} bytes.")
    return None


def _presented(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip().encode() if scheme.lower() == "bearer" else b""
