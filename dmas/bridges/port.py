"""A gateway's HTTP port. There is a wallet behind it, so every request is checked before an SDK sees it."""

import hashlib
import socket
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from urllib.parse import urlsplit

import uvicorn
from starlette.authentication import SimpleUser
from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from dmas.protocol.errors import InputError, cannot_listen
from dmas.protocol.limits import MAX_MESSAGE_BYTES
from dmas.transport.wire import is_wildcard

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_JSON = ("application/json", "application/a2a+json")
_PARTING_SECONDS = 1


class Port:
    """Listens from the moment that it is made. Each of the `tokens` is one client. `url` is how others reach it."""

    def __init__(self, tokens: Sequence[str], host: str = "127.0.0.1", port: int = 0, url: str | None = None) -> None:
        if url is None and is_wildcard(host):
            raise InputError(f"--host {host} needs --url, the address by which clients reach the gateway")
        if url is not None and not (url.startswith(("http://", "https://")) and _hostname(url)):
            raise InputError(f"--url is an address such as https://example.org, not {url!r}")
        self._clients = [hashlib.sha256(token.encode()).hexdigest() for token in tokens]
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            raise cannot_listen(host, port, error) from None
        self.close = self._socket.close
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each reply waits 40 ms
        bound = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"
        self.url = (url or bound).rstrip("/")
        self._hosts = {*_LOOPBACK, _hostname(self.url)}

    async def serve(self, app: ASGIApp, public: str | None = None) -> None:
        """Serve `app` until the task is cancelled. The path `public` can be read with no token."""
        limited = RequestBodyLimitMiddleware(app, MAX_MESSAGE_BYTES)

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            refusal = self._refusal(scope, public) if scope["type"] == "http" else None
            await (refusal or limited)(scope, receive, send)

        quiet = {"log_config": None, "access_log": False, "proxy_headers": False, "ws": "none"}
        server = uvicorn.Server(uvicorn.Config(guarded, timeout_graceful_shutdown=_PARTING_SECONDS, **quiet))  # type: ignore[arg-type]
        server.capture_signals = nullcontext  # type: ignore[assignment]  # they are serve_until_signal's
        try:
            await server.serve([self._socket])
        finally:
            if server.started:
                await server.shutdown()
            self.close()

    def _refusal(self, scope: Scope, public: str | None) -> JSONResponse | None:
        """The response that refuses a request. For an accepted one it gives None, and sets the scope's `user`."""
        headers = Headers(scope=scope)
        if _hostname(f"//{headers.get('host', '')}") not in self._hosts:
            return _refuse(421, "this gateway does not go by that Host; its --url names another")
        if any(_hostname(origin) not in self._hosts for origin in headers.getlist("origin")):
            return _refuse(403, "a page of another site may not use this gateway")
        if (scope["method"], scope["path"]) == ("GET", public):
            return None
        scheme, _, token = headers.get("authorization", "").partition(" ")
        client = hashlib.sha256(token.strip().encode("latin-1")).hexdigest()  # a hash's timing tells nothing of a token
        if scheme.lower() != "bearer" or client not in self._clients:
            return _refuse(401, "send the header `Authorization: Bearer <the gateway's DMAS_TOKEN>`")
        if headers.get("content-type", _JSON[0]).partition(";")[0].strip().lower() not in _JSON:
            return _refuse(415, "the Content-Type must be application/json")
        if int(headers.get("content-length", 0)) > MAX_MESSAGE_BYTES:
            return _refuse(413, f"a request may have {MAX_MESSAGE_BYTES:,} bytes at most")
        scope["user"] = SimpleUser(client)
        return None


def _hostname(url: str) -> str | None:
    with suppress(ValueError):
        return urlsplit(url).hostname
    return None


def _refuse(status: int, reason: str) -> JSONResponse:
    """The body is an error both of JSON-RPC and of A2A's REST binding."""
    name = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED"}.get(status, "INVALID_ARGUMENT")
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": status, "status": name, "message": reason}}
    return JSONResponse(body, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
