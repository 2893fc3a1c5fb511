"""Puts tools of an MCP server on sale."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from dmas.agents.service import ServiceAgent
from dmas.bridges.common import route_to
from dmas.protocol.errors import HandlerFailed, InputError, Unreachable, describe, needing
from dmas.protocol.model import require_data
from dmas.protocol.replies import Answer, Decline, Request
from dmas.world import World

with needing("mcp"):
    import httpx2
    from mcp import Client, StdioServerParameters
    from mcp.client.streamable_http import streamable_http_client
    from mcp.types import Tool

__all__ = ["sell"]

_CONNECT_SECONDS = 60  # npx may have to download the server first
_client = partial(Client, validate_tool_results=False)  # Python's `re` cannot read every pattern of an output schema


async def sell(
    world: World,
    server: str | Sequence[str],
    tools: Sequence[str],
    *,
    token: str | None = None,
    env: dict[str, str] | None = None,
    **options: Any,
) -> dict[str, ServiceAgent]:
    """Register one service agent for each of these `tools`, and for no other. Gives them by the tools' names.

    `server` is a URL, with its bearer `token`, or a command as a list, with variables for it in `env`. Each call has a
    session of its own, since a tool might remember its caller. Other options go to `World.add_service`, such as `fee`,
    or `name` if there is one tool.
    """
    names = list(dict.fromkeys([tools] if isinstance(tools, str) else tools))
    if "name" in options and len(names) > 1:
        raise InputError("several tools cannot share one name; sell them one at a time")
    connect = _connector(server, token, env)
    try:
        async with asyncio.timeout(_CONNECT_SECONDS), connect() as client:
            pages = [await client.list_tools()]
            while cursor := pages[-1].next_cursor:
                pages.append(await client.list_tools(cursor=cursor))
    except Exception as error:
        raise Unreachable(f"the MCP server does not answer: {_cause(error)}") from error
    offered = {tool.name: tool for page in pages for tool in page.tools}
    if not names or not offered.keys() >= set(names):
        wrong = f"there is no tool {min(set(names) - offered.keys())!r}" if names else "name the tools to sell"
        raise InputError(f"{wrong}; the server has {', '.join(offered) or 'none'}")
    agents = {}
    for name in names:
        tool = offered[name]
        fields = {"name": name, "description": tool.description or name, "input_schema": tool.input_schema, **options}
        add = partial(world.add_service, handler=partial(_call, connect, tool), **fields)
        try:
            agents[name] = await add()
        except InputError:  # a schema that cannot be checked here is left to the server, and only its names are listed
            outline: Any = {"properties": {argument: {} for argument in tool.input_schema.get("properties", ())}}
            agents[name] = await add(input_schema=options.get("input_schema", outline))
    return agents


def _connector(server: str | Sequence[str], token: str | None, env: dict[str, str] | None) -> Callable[[], Any]:
    if isinstance(server, str) and server.startswith(("http://", "https://")):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return partial(_over_http, server, headers=headers, timeout=None, **route_to(server))
    if not isinstance(server, list | tuple) or not server:
        raise InputError('an MCP server is a URL, or a command as a list, such as ["python", "server.py"]')
    command, *arguments = map(str, server)
    return partial(_client, StdioServerParameters(command=command, args=arguments, env=env))


@asynccontextmanager
async def _over_http(url: str, **options: Any) -> AsyncIterator[Client]:
    async with httpx2.AsyncClient(**options) as http, _client(streamable_http_client(url, http_client=http)) as client:
        yield client


async def _call(connect: Callable[[], Any], tool: Tool, request: Request) -> Answer | Decline:
    """What the server says of a failure stays with the seller: a failure is free, and its words may be worth a fee."""
    if not _fits(arguments := _arguments(tool, request), tool):
        wanted = ", ".join(tool.input_schema.get("properties", ())) or "none"
        return Decline(f"{tool.name} takes its arguments as a JSON object, in the data or the text: {wanted}")
    try:
        async with connect() as client:
            result = await client.call_tool(tool.name, arguments)
    except Exception as error:
        raise HandlerFailed("its MCP server failed") from error
    texts = [getattr(getattr(part, "resource", part), "text", None) for part in result.content]
    text = "\n".join(text for text in texts if text is not None)
    if result.is_error:
        raise HandlerFailed("its tool reported an error") from RuntimeError(text)
    if None in texts:
        raise HandlerFailed("its tool gave more than text and JSON, and nothing else can be sold")
    if not text and result.structured_content is None:
        raise HandlerFailed("its tool gave nothing")
    return Answer(text or json.dumps(result.structured_content), result.structured_content)


def _arguments(tool: Tool, request: Request) -> Any:
    """The request's data; or its text, if the tool has one place for it; or its text read as JSON; or None."""
    if request.data is not None:
        return request.data
    properties, required = tool.input_schema.get("properties", {}), tool.input_schema.get("required", [])
    braced = request.text.lstrip().startswith("{")
    places = required or [name for name, schema in properties.items() if _is_text(schema) and "enum" not in schema]
    if len(places) == 1 and _is_text(properties.get(places[0])):
        is_whole = required and (len(properties) == 1 or places[0] not in request.text)  # such as JSON to format
        if not braced or is_whole:
            return {places[0]: request.text}
    with suppress(ValueError, InputError, RecursionError):
        takes_any = properties or tool.input_schema.get("additionalProperties")
        return require_data(json.loads(request.text)) if braced or takes_any else {}
    return None


def _fits(arguments: Any, tool: Tool) -> bool:
    """Whether the tool has all that it needs and knows every argument. A server would ignore an unknown one."""
    schema = tool.input_schema
    if not isinstance(arguments, dict) or not arguments.keys() >= set(schema.get("required", ())):
        return False
    is_open = schema.get("additionalProperties", "properties" not in schema) or "patternProperties" in schema
    return bool(is_open) or arguments.keys() <= set(schema.get("properties", ()))


def _is_text(schema: Any) -> bool:
    """Whether a schema takes a string. An optional string is written as a choice of string and null."""
    choices = schema.get("anyOf", [schema]) if isinstance(schema, dict) else []
    return any(isinstance(choice, dict) and "string" in choice.get("type", ()) for choice in choices)


def _cause(error: BaseException) -> str:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else describe(error)
