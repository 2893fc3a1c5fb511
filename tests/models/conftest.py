import inspect
import json
import shlex
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import dmas
from tests.network.commands import call


class Endpoint:
    """A scripted chat endpoint on loopback. `script` maps a request's body to a text, a message or an HTTP response."""

    def __init__(self):
        self.script, self.requests, self.url = lambda body: "a reply", [], ""

    async def respond(self, request):
        self.requests.append(body := await request.json())
        said = self.script(body)
        said = await said if inspect.isawaitable(said) else said
        if isinstance(said, web.Response):
            return said
        message = {"role": "assistant", **({"content": said} if isinstance(said, str) else said)}
        reason = message.pop("finish_reason", "tool_calls" if "tool_calls" in message else "stop")
        choice = {"index": 0, "message": message, "delta": message, "finish_reason": reason}
        usage = message.pop("usage", {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18})
        reply = {"id": "1", "model": body["model"], "choices": [choice], "usage": usage}
        if body.get("stream"):
            chunks = [json.dumps(reply), "[DONE]"]
            return web.Response(text="".join(f"data: {c}\n\n" for c in chunks), content_type="text/event-stream")
        return web.json_response(reply)

    def call(self, tool, **arguments):
        function = {"name": tool, "arguments": json.dumps(arguments)}
        return {"content": None, "tool_calls": [{"id": "1", "type": "function", "function": function}]}

    def form(self, body):
        """The name of the JSON schema that was asked for, if one was."""
        return body.get("response_format", {}).get("json_schema", {}).get("name")


@pytest.fixture
async def endpoint(monkeypatch):
    endpoint, app = Endpoint(), web.Application()
    app.router.add_post("/v1/chat/completions", endpoint.respond)
    async with TestServer(app, host="127.0.0.1") as server:
        endpoint.url = str(server.make_url("/v1"))
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        yield endpoint


@pytest.fixture
async def model(endpoint):
    async with dmas.llm.Model("scripted", max_retries=0) as model:
        yield model


@pytest.fixture
def run_dmas(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in the test's folder. Gives its status, its output and its complaints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    async def run(*arguments):
        return await call(shlex.join(["dmas", *arguments])), *capsys.readouterr()

    return run
