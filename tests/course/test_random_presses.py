"""Presses each widget's controls in a seeded random order. After each press, the screen must agree with the chain."""

import random
import re

import pytest

from dmas import views
from dmas.protocol.events import SearchStarted, StepDone, Transaction, Visited
from dmas.protocol.plural import count
from tests.course.worlds import click, on_chain, press_enter, shown

GWEI = 10**9
PRESSES = {1: 40} | dict.fromkeys(range(2, 9), 110)  # by seed
seeds = pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 9))])


def sent(events, call=""):
    return [event for event in events if isinstance(event, Transaction) and event.action.endswith(call)]


def recording(questions):
    async def handler(request):
        questions.append(request.text)
        return request.text.upper()

    return handler


async def last_first(search):
    waiting = list(search.start)
    while waiting and not await search.done():
        waiting += await search.visit(waiting.pop())


@seeds
async def test_the_explorer(world, alice, seed):
    chance, questions = random.Random(seed), []
    sellers = [await world.add_service(f"host {n}", recording(questions), fee=n * GWEI) for n in (1, 2, 4)]
    sellers.append(await world.add_router("guide", sellers[:2], selector=lambda text, agents: agents, fee=GWEI))
    widget = await views.explorer(world, alice, "a", start=sellers[:1:-1], strategies={"mine": last_first}, pause=0)
    menus = [side.strategy for side in widget.sides]
    choices = {widget.text: ["a", "b", "c"], widget.budget: ["", "", "3", "lots"]}
    choices |= {widget.limits["answers"]: [0, 1, 2], widget.limits["exchanges"]: [0, 2, 3]}
    choices |= {menu: menu.options for menu in menus}
    buttons = [widget.run, *[widget.step] * 5, widget.stop, widget.switch, widget.revoke, widget.cancel]
    buttons += [widget.confirm]

    def form():
        return {control: control.value for control in choices} | {a: a.profile.revoked or (a.online,) for a in sellers}

    frozen, lanes, asked, revoked = form(), list(widget.lanes), None, set()
    for _ in range(PRESSES[seed]):
        control = chance.choice([*choices, *buttons, *buttons, widget.replay, widget.replay, widget.agent])
        before, pressed = len(world.events), control in (widget.run, widget.step) and widget.budget.value != "lots"
        resumed, promised = any(lane.live for lane in widget.lanes) and form() == frozen, shown(widget.sides[0].status)
        at_the_end = widget.replay.value == widget.replay.max
        questions.clear()
        if control in buttons:
            revoked |= {asked} if control is widget.confirm and asked else set()
            asked = widget.agent.value if control is widget.revoke else None
            await click(widget, control)
        else:
            others = {widget.replay: range(widget.replay.max + 1), widget.agent: [a.did for a in sellers]}
            control.value = chance.choice((choices | others)[control])
            await widget.idle()

        new = world.events[before:]
        assert pressed or sent(new) == sent(new, "revoke"), "only Run and Step pay"
        assert set(questions) <= {widget.text.value}
        assert sum(isinstance(event, SearchStarted) for event in new) == (2 if pressed and not resumed else 0)
        if pressed and not resumed:
            frozen = form()
            lanes += widget.lanes
        if pressed:
            assert widget.replay.value == widget.replay.max
            assert control is widget.step or not any(lane.live for lane in widget.lanes)
        visits = [event for event in widget.lanes[0].events if isinstance(event, Visited) and event in new]
        if resumed and at_the_end and visits and "first:" in promised:
            assert promised.split("first: ")[1].startswith(visits[0].agent.name)
        assert ("other inputs" in widget.notice.value) <= (form() != frozen)

        for side, lane in zip(widget.sides, widget.lanes, strict=True):
            heard, status = lane.until(widget.replay.value), shown(side.status)
            paid = [transaction.value // GWEI for transaction in sent(heard, "fulfil")]
            assert status.startswith(f"{frozen[side.strategy]}, for “{frozen[widget.text]}”")
            assert sum(paid) <= int(frozen[widget.budget] or 99)
            assert "Under way" not in status
            if widget.replay.value == widget.replay.max or frozen[side.strategy] != menus[0].options[2]:
                answers, blocks = side.replies.value.count(">answer</td>"), len({t.block for t in sent(heard)})
                assert answers == len(paid) - any(e.actor.name == "guide" for e in sent(heard, "commitResponse"))
                cost = f"with gas {views.money(sum(t.cost + t.value for t in sent(heard) if t.actor == alice.party))}"
                figures = [count(answers, "answer"), count(len(sent(heard, "commitRequest")), "exchange")]
                assert " · ".join([*figures, f"fees {sum(paid)} gwei", cost, count(blocks, "block")]) in status
        assert {seller.did for seller in sellers if seller.profile.revoked} == revoked
    paid = sum(transaction.value for lane in lanes for transaction in sent(lane.events))
    assert sum([await seller.owed() for seller in sellers]) == paid
    await widget.halt()


@seeds
async def test_the_stepper(world, seed):
    chance, questions = random.Random(seed), []
    judy = await world.add_arbiter("judy", lambda question, answer: question == "a")
    seller = await world.add_service("seller", recording(questions), fee=2 * GWEI, judge=judy)
    widget = await views.stepper(world, seller, "a", settlement="escrow")
    choices = {widget.text: ["a", "b"], widget.settlement: widget.settlement.options, widget.tamper: [True]}
    for _ in range(PRESSES[seed]):
        controls = [widget.next, "Enter", widget.restart, *choices, "skip", "settle"]
        control = chance.choices(controls, [16, 4, 1, 1, 2, 6, 2, 1])[0]
        before, promised = len(world.events), shown(widget.story)
        questions.clear()
        if control in choices:
            control.value = chance.choice(choices[control])
        elif control == "skip":
            await world.chain.skip(chance.choice([151, 400, 601]))
        elif control == "settle":
            await world.settle()
        else:
            await (press_enter(widget, widget.text) if control == "Enter" else click(widget, control))
        await widget.idle()
        for agent in world:
            await agent.upkeep()
        await widget.idle()

        new, purchase = world.events[before:], widget.walk.purchase
        steps = {e.number for e in new if isinstance(e, StepDone) and e.exchange == purchase.id}
        if control in (widget.next, "Enter"):
            assert not steps or "Done" in promised or f"Next: step {min(steps)}," in promised
            assert (purchase.payload.text, purchase.settlement.name) == (widget.text.value, widget.settlement.value)
        else:
            assert not any(transaction.value for transaction in sent(new)), "only Next pays"
        assert set(questions) <= {widget.text.value}
        assert "Error" not in widget.notice.value

        (place, public), money, notice = await on_chain(purchase), shown(widget.money), shown(widget.notice)
        assert re.match(f"The fee: 2 gwei.*({place})", money)
        assert ("which opens nothing without the salt" in shown(widget.cards)) == public
        buyer_has_key = "✓ key" in shown(widget.cards).split("seller")[0]
        assert buyer_has_key == (public or bool(purchase.record.secret))
        assert "The fee is lost" not in notice or (place == "seller has it" and not buyer_has_key)
        assert "✓" not in notice or place != "seller has it" or buyer_has_key
        assert ("refunded" in widget.diagram.value) <= (place == "has it back")
        assert place != "has it back" or "✓ answer" not in widget.diagram.value
        numbers = re.findall(r">(\d)<", widget.diagram.value)
        assert numbers == sorted(set(numbers))
        assert re.findall(r"block (\d+)", widget.diagram.value) == [str(t.block) for t in sent(purchase.events)]


@seeds
async def test_the_registry_browser(world, shout, seed):
    chance, widget = random.Random(seed), await views.registry(world)
    choices = {widget.name: ["owl", "lark", "wren", ""], widget.fee: ["", "0.5", "7 wei", "lots"]}
    choices |= {widget.search: ["", "", "owl", "r", "nobody"], widget.answer: ["hoot", "tweet"]}
    buttons = [*[widget.register, widget.revoke, widget.confirm] * 2, widget.cancel]
    fees, revoked, asked, widget.answer.value = {shout.did: 1_000}, set(), None, "hoot"
    for _ in range(150):
        control, before, chosen = (
            chance.choice([*choices, *buttons, widget.found]),
            len(world.events),
            widget.found.value,
        )
        if control in buttons and not control.disabled:
            await click(widget, *[control] * chance.randint(1, 2))
            revoked |= {asked} if control is widget.confirm and asked else set()
            asked = chosen if control is widget.revoke else None
        elif control not in buttons:
            control.value = chance.choice(choices.get(control) or [did for _, did in control.options] or [None])
            await widget.idle()

        everyone = {profile.did: profile for profile in await world.registered()}
        assert len(sent(world.events[before:])) <= (control in (widget.register, widget.confirm))
        for did in everyone.keys() - fees.keys():
            assert (everyone[did].name, widget.found.value) == (widget.name.value, did)
            fees[did] = {"": 0, "0.5": GWEI // 2, "7 wei": 7}[widget.fee.value]
        assert {did: profile.capability.fee for did, profile in everyone.items()} == fees
        assert {did for did, profile in everyone.items() if profile.revoked} == revoked
        assert (widget.confirm.layout.display != "none") == bool(asked)
        assert shown(widget.tally) == f"{len(widget.found.options)} of {count(len(everyone), 'agent')}"
        assert widget.search.value or len(widget.found.options) == len(everyone)
        assert all(("revoked" in label) == (did in revoked) for label, did in widget.found.options)
        if did := widget.found.value:
            assert shown(widget.details).startswith(everyone[did].name)
            assert f"fee {views.money(fees[did])}" in shown(widget.details)
    assert revoked and len(fees) > 2
