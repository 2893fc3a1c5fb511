"""One proxy agent and one budget, lent to clients that speak another protocol. Every reply is a JSON object.

A *client* is a name that the protocol's side vouches for. Each has keys of its own, and no context is ever sent, so
nothing of one client reaches another, or another's seller.
"""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from pydantic import Field

from dmas.agents.budget import Budget
from dmas.agents.keys import digest, require_key
from dmas.agents.proxy import ProxyAgent
from dmas.discovery.json_form import Bought, as_json
from dmas.discovery.plan import Planner
from dmas.discovery.termination import after
from dmas.protocol import errors
from dmas.protocol.capability import Profile
from dmas.protocol.model import Hash, Model

Json = dict[str, Any]

_RETRY_SECONDS = 3_600  # how long a repeated question counts as a retry of one whose reply was not delivered
_OVER_BUDGET = (errors.BudgetExceeded.__name__, errors.StrangerLimit.__name__)
_NO_MORE_MONEY = "Do not try again: only the owner of this gateway can raise its budget."


class _Undelivered(Model):
    """A request that came with no key. It is in the journal until its client has had the reply."""

    version: Literal[1] = 1
    client: str
    question: Hash
    key: str = Field(repr=False)
    time: float


class Gateway:
    """One call pays strangers at most `stranger_budget`, which is by default a tenth of the budget.

    `accept` checks every answer, under warranty. Other `options` go to each `discover`, such as its strategy.
    """

    def __init__(self, proxy: ProxyAgent, budget: Budget, *, planner: Planner | None = None, **options: Any) -> None:
        proxy.check_accept(accept := options.pop("accept", None))
        if (most := options.pop("stranger_budget", None)) is None:
            most = budget.limit // 10
        self.proxy, self.budget, self._planner, self._options = proxy, budget, planner, options
        self._terms = {"budget": budget, "stranger_budget": most, "accept": accept, "context": ()}
        self._awaited: set[str] = set()  # the keys of undelivered requests whose clients are still there

    def balance(self) -> Json:
        """The budget's limit, what is spent and what is left, in wei."""
        return {"limit": str(self.budget.limit), "spent": str(self.budget.spent), "left": str(self.budget.left)}

    async def search(self, text: str) -> Json:
        """List the agents that might answer. It costs nothing."""
        try:
            return {"agents": list(map(_offer, await self.proxy.search(text))), "left": str(self.budget.left)}
        except errors.DmasError as error:
            return self._reply([], None, error)

    async def ask(self, client: str, agent: str, text: str, data: Any = None, key: str | None = None) -> Json:
        """Buy an answer from one agent."""
        buy = partial(self.proxy.ask, agent, text, data=data)
        return await self._buy(client, key, text, digest("ask", agent, text, data), buy)

    async def discover(
        self, client: str, text: str, data: Any = None, answers: int = 1, key: str | None = None
    ) -> Json:
        """Follow referrals, and buy this many `answers`."""
        buy = partial(self.proxy.discover, text, data=data, stop=after(answers=answers), **self._options)
        return await self._buy(client, key, text, digest("discover", text, data, answers), buy)

    async def solve(self, client: str, text: str, key: str | None = None) -> Json:
        """Buy an answer in several steps."""
        buy = partial(self.proxy.solve, text, planner=self._planner, **self._options)
        return await self._buy(client, key, text, digest("solve", text), buy)

    async def fetch(self, client: str, key: str | None = None) -> Json:
        """What was bought under a key. With none, under the latest request whose reply this client did not get."""
        try:
            if key is None and (key := next((entry.key for entry in self._left_behind(client)), None)) is None:
                raise errors.UnknownKey("every request that came with no key has had its reply; give a key")
            reply = self._reply(await self.proxy.keys.exchanges(_own(client, key)), key)
        except errors.DmasError as error:
            return self._reply([], key, error)
        if any(entry.key == key for entry in self._left_behind(client)):
            self._delivered(key, reply)
        return reply

    async def _buy(
        self, client: str, key: str | None, text: str, question: bytes, buy: Callable[..., Awaitable[Bought]]
    ) -> Json:
        made = None
        try:
            if not text.strip():
                raise errors.InputError("the request is empty")
            if key is None:
                key = made = self._key_for(client, question)
            reply = self._reply(await buy(key=_own(client, key), **self._terms), key)
        except errors.DmasError as error:
            reply = self._reply(error.exchange or [], key, error)
        finally:
            self._awaited.discard(made or "")
        if made:
            self._delivered(made, reply)
        return reply

    def _key_for(self, client: str, question: bytes) -> str:
        """The key of the same question, if its client left without the reply. Otherwise a new one."""
        now, earlier = self.proxy.chain.now(), self._left_behind(client)
        entry = next((e for e in earlier if e.question == question and now < e.time + _RETRY_SECONDS), None)
        if entry is None:
            entry = _Undelivered(client=client, question=question, key=secrets.token_hex(8), time=now)
            self.proxy.journal.put("undelivered", entry.key.encode(), entry)
        self._awaited.add(entry.key)
        return entry.key

    def _left_behind(self, client: str) -> list[_Undelivered]:
        """The requests whose replies this client did not get, latest first. It deletes those whose keys expired."""
        journal, oldest = self.proxy.journal, self.proxy.chain.now() - self.proxy.limits.retention
        entries = journal.entries("undelivered", _Undelivered)[::-1]
        for entry in entries:
            if entry.time < oldest:
                journal.delete("undelivered", entry.key.encode())
        return [e for e in entries if e.client == client and e.time >= oldest and e.key not in self._awaited]

    def _delivered(self, key: str, reply: Json) -> None:
        """Forget the request, unless it was paid for in part and has no answer: a retry carries that one on."""
        if reply["answers"] or all(exchange["fee"] == "0" for exchange in reply["exchanges"]):
            with suppress(errors.DmasError):  # the world has closed, so the reply may not get through
                self.proxy.journal.delete("undelivered", key.encode())

    def _reply(self, bought: Bought, key: str | None, error: errors.DmasError | None = None) -> Json:
        form = as_json(bought)
        problem = None if form["answers"] else errors.describe(error) if error else _why_unanswered(form)
        if problem and problem.startswith(_OVER_BUDGET):
            problem = f"{problem}. {_NO_MORE_MONEY}"
        text = "\n\n".join(answer["text"] for answer in form["answers"])
        return {"text": problem or text, "error": problem, **form, "left": str(self.budget.left), "key": key}


def receipt(reply: Json) -> str:
    """Who answered, what it cost and what is left, in words."""
    names = ", ".join(dict.fromkeys(answer["agent"] for answer in reply["answers"])) or "nobody"
    key = f" Key: {reply['key']}" if reply["key"] else ""
    return f"Answered by {names}. It cost {reply['spent']} wei, and {reply['left']} wei of the budget are left.{key}"


def _own(client: str, key: str) -> str:
    return digest(client, require_key(key)).hex()


def _offer(agent: Profile) -> Json:
    terms = agent.capability.model_dump(mode="json", include={"description", "fee", "input_schema"})
    return {"name": agent.name, "did": agent.did, "examples": list(agent.capability.examples[:3]), **terms}


def _why_unanswered(form: Json) -> str:
    exchanges = form["exchanges"]
    for exchange in exchanges:
        if exchange["outcome"] == "failed" and exchange["reason"].startswith(_OVER_BUDGET):
            return exchange["reason"]
    if len(exchanges) == 1 and (referred := exchanges[0]["referred"]):
        return f"No answer: {exchanges[0]['agent']} is a router. Use discover, or ask one of {', '.join(referred[:5])}"
    reasons = [f"step {step['number']}: {step['reason']}" for step in form.get("steps", ()) if step["reason"]]
    reasons = reasons or [f"{each['agent']}: {each['reason']}" for each in exchanges if each["reason"]]
    return f"No answer: {'; '.join(reasons[:5]) or 'no agent matches the request'}"
