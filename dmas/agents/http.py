"""The transport between processes: aiohttp, with optional TLS."""

import asyncio
import ssl
from typing import cast, get_args

import aiohttp
from aiohttp import web

from dmas.agents.transport import Receiver
from dmas.protocol.errors import InputError, MalformedMessage, Unreachable
from dmas.protocol.limits import MAX_MESSAGE_BYTES
from dmas.protocol.messages import Route

_BODY_SECONDS = 20  # to receive a message, once it has begun


class HttpTransport:
    """One server for all of a world's service agents, started when the first one listens, and one client.

    `url` is what others reach the server at, if that is not `host` and `port`.
    """

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        url: str | None = None,
        tls: ssl.SSLContext | None = None,
        allow_private: bool = False,
    ) -> None:
        self._host, self._port, self.url, self._tls = host, port, url, tls
        self._allow_private = allow_private
        self._receivers: dict[str, Receiver] = {}
        self._runner: web.AppRunner | None = None
        self._starting = asyncio.Lock()
        self._session: aiohttp.ClientSession | None = None

    async def listen(self, address: str, receiver: Receiver) -> str:
        async with self._starting:
            self._runner = self._runner or await self._serve()
        self._receivers[address] = receiver
        return f"{self.url}/v1/agents/{address}"

    async def send(self, endpoint: str, route: Route, message: bytes) -> bytes:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=5),
            auto_decompress=False,
        )
        try:
            async with self._session.post(f"{endpoint}/{route}", data=message, allow_redirects=False) as response:
                if response.status != 200:
                    raise Unreachable(f"{endpoint[:200]} answered with HTTP {response.status}")
                async with asyncio.timeout(_BODY_SECONDS):
                    await response.content.readexactly(MAX_MESSAGE_BYTES + 1)
        except asyncio.IncompleteReadError as whole:
            return whole.partial
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise Unreachable(f"{endpoint[:200]} did not answer ({type(error).__name__})") from None
        raise MalformedMessage(f"the response is longer than {MAX_MESSAGE_BYTES:,} bytes")

    async def close(self) -> None:
        if self._session:
            await self._session.close()
        if self._runner:
            await self._runner.cleanup()

    async def _serve(self) -> web.AppRunner:
        app = web.Application(client_max_size=MAX_MESSAGE_BYTES)
        app.router.add_post(f"/v1/agents/{{address}}/{{route:{'|'.join(get_args(Route))}}}", self._handle)
        app.router.add_get("/health", self._health)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, self._host, self._port, ssl_context=self._tls, backlog=1_024).start()
        except OSError as error:
            await runner.cleanup()
            raise InputError(f"cannot listen on {self._host}:{self._port}: {error.strerror}") from None
        self.url = self.url or f"{'https' if self._tls else 'http'}://{self._host}:{runner.addresses[0][1]}"
        return runner

    async def _handle(self, request: web.Request) -> web.Response:
        if (receiver := self._receivers.get(request.match_info["address"])) is None:
            raise web.HTTPNotFound
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                message = await request.read()
        except TimeoutError:
            raise web.HTTPRequestTimeout from None
        return web.Response(body=await receiver(cast(Route, request.match_info["route"]), message))

    async def _health(self, request: web.Request) -> web.Response:
        return web.json_response({"version": 1, "status": "ok", "agents": len(self._receivers)})
