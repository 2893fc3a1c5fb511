"""What the workbench needs of a node: a web3 provider, and how often to look at it."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import tenacity
from web3.providers.async_base import AsyncJSONBaseProvider

from dmas.protocol.errors import InputError, NodeUnreachable


class Node(AsyncJSONBaseProvider):
    """A web3 provider that can be closed."""

    label = "the node"
    url: str | None = None
    reliable = False  # true if it announces every block through `on_block` and never drops a transaction
    on_block: Callable[[], None] | None = None

    async def close(self) -> None:
        """Release what it holds."""

    def __repr__(self) -> str:
        return self.label


class HttpNode(Node):
    """A node at a URL.

    web3's own HTTP provider takes a process-wide lock in a thread for each call, and a call cancelled there can hang
    every provider. This one keeps one session, and retries for about four seconds: enough for a restart or a 429.
    """

    def __init__(self, url: str) -> None:
        super().__init__()
        try:
            parts = urlsplit(url)
            self.label = f"the node at {parts.hostname}{f':{parts.port}' if parts.port else ''}"  # a path may be a key
        except ValueError as error:
            raise InputError(f"the RPC URL is not valid: {error}") from None
        self.url = url
        self._session = aiohttp.ClientSession(raise_for_status=True, timeout=aiohttp.ClientTimeout(30, sock_connect=3))

    async def make_request(self, method: Any, params: Any) -> Any:
        try:
            return self.decode_rpc_response(await self._post(self.encode_rpc_request(method, params)))
        except aiohttp.ClientResponseError as error:
            raise NodeUnreachable(f"{self.label} answered {method} with HTTP {error.status}") from None
        except (aiohttp.ClientError, TimeoutError):
            raise NodeUnreachable(f"{self.label} did not answer {method}; is it running?") from None
        except ValueError:
            raise NodeUnreachable(f"{self.label} does not speak JSON-RPC") from None

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type((aiohttp.ClientError, TimeoutError)),
        wait=tenacity.wait_exponential(0.05, max=1),
        stop=tenacity.stop_after_delay(4),
        reraise=True,
    )
    async def _post(self, body: bytes) -> bytes:
        if self._session.closed:
            raise NodeUnreachable(f"the connection to {self.label} was closed with its world")
        async with self._session.post(str(self.url), data=body, headers={"Content-Type": "application/json"}) as reply:
            return await reply.read()

    async def close(self) -> None:
        await self._session.close()
