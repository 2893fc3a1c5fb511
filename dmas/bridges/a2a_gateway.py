"""A gateway as an A2A agent. A message's id is its idempotency key, and its metadata may say how to buy."""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import NoReturn

import dmas
from dmas.bridges.gateway import Gateway, Json, receipt
from dmas.protocol.errors import InputError, needing

with needing("a2a"):
    from a2a import helpers, types
    from a2a.server.agent_execution import AgentExecutor, RequestContext
    from a2a.server.context import ServerCallContext
    from a2a.server.events import EventQueue
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
    from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
    from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
    from a2a.utils.errors import TaskNotCancelableError
    from google.protobuf.json_format import MessageToDict
    from starlette.applications import Starlette

    from dmas.bridges.a2a import data_of, data_part, portable
    from dmas.bridges.port import Port

PATH = ""

_KEPT_TASKS = 1_000  # for each client
_MAX_SKILLS = 200


async def serve(gateway: Gateway, port: Port) -> None:
    """Serve the gateway on the port, until the task is cancelled."""
    await serve_on(port, _Buyer(gateway), lambda: _skills(gateway))


async def serve_on(port: Port, executor: AgentExecutor, skills: Callable[[], list[types.AgentSkill]]) -> None:
    """Serve any A2A agent by JSON-RPC and REST. `skills` is called each time that its card is read."""

    async def current(_: types.AgentCard) -> types.AgentCard:
        return _card(port.url, skills())

    card = _card(port.url, skills())
    handler = _Handler(executor, _LatestTasks(), card)
    routes = create_agent_card_routes(card, current) + create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True)
    try:
        await port.serve(Starlette(routes=[*routes, *create_rest_routes(handler)]), public=AGENT_CARD_WELL_KNOWN_PATH)
    finally:
        await handler.aclose()


class _Handler(DefaultRequestHandler):
    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> NoReturn:
        """Refuse, because the SDK would end the task while its answer is still paid for."""
        await self.on_get_task(types.GetTaskRequest(id=params.id), context)
        raise TaskNotCancelableError("a purchase runs to its end")


class _Buyer(AgentExecutor):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        message, working = context.message, types.TaskState.TASK_STATE_WORKING
        assert message
        task = context.current_task or helpers.new_task(message.task_id, message.context_id, working, history=[message])
        await event_queue.enqueue_event(task)  # before any update to it
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        try:
            reply = await self._buy(context, message)
        except InputError as error:
            return await updater.reject(updater.new_agent_message([helpers.new_text_part(str(error))]))
        account = portable({name: value for name, value in reply.items() if name != "text"})
        if reply["error"]:
            parts = [helpers.new_text_part(text) for text in (reply["error"], receipt(reply))]
            return await updater.failed(updater.new_agent_message(parts, account))
        parts = [helpers.new_text_part(reply["text"])]
        parts += [data_part(answer["data"]) for answer in reply["answers"] if "data" in answer]
        await updater.add_artifact(parts, name="answer", metadata=account, last_chunk=True)
        await updater.complete(updater.new_agent_message([helpers.new_text_part(receipt(reply))]))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """Does nothing. It is called only at shutdown, since `_Handler` lets no client cancel."""

    async def _buy(self, context: RequestContext, message: types.Message) -> Json:
        if context.current_task:
            raise InputError("each question is a task of its own")
        text, data = helpers.get_message_text(message), [part for part in message.parts if part.HasField("data")]
        if not text.strip() or len(data) > 1 or len(helpers.get_text_parts(message.parts) + data) < len(message.parts):
            raise InputError("a question is text, with at most one data part and no file. Nothing was paid")
        options = context.metadata | MessageToDict(message.metadata)
        client, key = context.call_context.user.user_name, message.message_id
        sent = data_of(data[0], InputError) if data else None
        if "agent" in options:
            return await self._gateway.ask(client, options["agent"], text, sent, key)
        if options.get("solve") is not True:
            return await self._gateway.discover(client, text, sent, key=key)
        if data:
            raise InputError("a question that is solved in steps takes no data part. Nothing was paid")
        return await self._gateway.solve(client, text, key)


class _LatestTasks(InMemoryTaskStore):
    """The SDK's store keeps each client's tasks apart, but keeps them for ever."""

    def __init__(self) -> None:
        super().__init__()
        self._ended: defaultdict[str, deque[str]] = defaultdict(deque)

    async def save(self, task: types.Task, context: ServerCallContext) -> None:
        await super().save(task, context)
        ended = self._ended[context.user.user_name]
        if task.status.state != types.TaskState.TASK_STATE_WORKING and task.id not in ended:
            ended.append(task.id)
        if len(ended) > _KEPT_TASKS:
            await self.delete(ended.popleft(), context)


def _skills(gateway: Gateway) -> list[types.AgentSkill]:
    sellers = [agent for agent in gateway.proxy.directory.services() if not agent.capability.children]
    return [
        types.AgentSkill(
            id=agent.did,
            name=agent.name,
            description=f"{agent.capability.description or agent.name} (fee: {agent.capability.fee} wei)",
            tags=["dmas"],
            examples=agent.capability.examples[:3],
        )
        for agent in sellers[:_MAX_SKILLS]
    ]


def _card(url: str, skills: list[types.AgentSkill]) -> types.AgentCard:
    bearer = types.SecurityScheme(http_auth_security_scheme=types.HTTPAuthSecurityScheme(scheme="Bearer"))
    return types.AgentCard(
        name="DMAS gateway",
        description="Finds an agent that can answer a question, and pays it from the gateway's budget.",
        version=dmas.__version__,
        supported_interfaces=[
            types.AgentInterface(url=f"{url}/", protocol_binding="JSONRPC", protocol_version="1.0"),
            types.AgentInterface(url=url, protocol_binding="HTTP+JSON", protocol_version="1.0"),
            types.AgentInterface(url=f"{url}/", protocol_binding="JSONRPC", protocol_version="0.3"),
        ],
        capabilities=types.AgentCapabilities(streaming=True),
        security_schemes={"bearer": bearer},
        security_requirements=[types.SecurityRequirement(schemes={"bearer": types.StringList()})],
        default_input_modes=["text/plain", "application/json"],
        default_output_modes=["text/plain", "application/json"],
        skills=skills,
    )
