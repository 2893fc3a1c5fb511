import asyncio
import re

import pytest

import dmas
from dmas import views
from dmas.protocol.events import Transaction
from dmas.testing import cheats
from dmas.views.diagrams.progress import Progress
from dmas.views.displays import html_of
from dmas.views.drawing.palette import BAD, GOOD
from dmas.views.drawing.wording import wei_in
from tests.course.worlds import BREADTH_FIRST, DEPTH_FIRST, click, press_enter, shown, stuck


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def asked(lane):
    return [event.service.name for event in Progress.of(lane.events).ended]


@pytest.fixture
async def explorer(world, alice, hotels):
    return await views.explorer(world, alice, "a bed", start=hotels, pause=0)


async def test_the_explorer_opens_on_both_searches_and_replays_them(explorer):
    assert [asked(lane) for lane in explorer.lanes] == [DEPTH_FIRST, BREADTH_FIRST]
    assert "4 answers" in explorer.sides[0].status.value
    explorer.replay.value = 3
    await until(lambda: "3 exchanges" in explorer.sides[0].status.value)
    assert "0 answers" in explorer.sides[0].status.value
    assert "a bed at the hostel" in explorer.sides[1].replies.value


async def test_step_makes_one_exchange_and_stop_ends_the_search_and_run_goes_on(explorer):
    for _ in range(2):
        await click(explorer, explorer.step)
    await click(explorer, explorer.stop)
    assert [asked(lane) for lane in explorer.lanes] == [["top", "far"]] * 2
    assert [Progress.of(lane.events).reason for lane in explorer.lanes] == ["stopped"] * 2
    assert "Ended: it was stopped" in shown(explorer.sides[0].status)

    explorer.sides[1].strategy.value = "breadth-first, a level at once"
    for _ in range(2):
        await click(explorer, explorer.step)
    lanes = explorer.lanes
    assert asked(lanes[1]) in (["top", "far"], ["top", "hostel"]), "one of a level, too"
    await click(explorer, explorer.run)
    assert explorer.lanes is lanes
    assert (asked(lanes[0]), sorted(asked(lanes[1]))) == (DEPTH_FIRST, sorted(DEPTH_FIRST))


async def test_a_double_click_searches_once_and_obeys_tau(world, explorer):
    explorer.limits["answers"].value, before = 1, len(world.events)
    await click(explorer, explorer.run, explorer.run)
    assert [asked(lane) for lane in explorer.lanes] == [DEPTH_FIRST[:4], BREADTH_FIRST[:3]]
    assert sum(isinstance(event, dmas.events.SearchStarted) for event in world.events[before:]) == 2


async def test_tau_and_the_budget(explorer):
    explorer.limits["exchanges"].value, explorer.budget.value = 5, "1"
    await click(explorer, explorer.run)
    assert asked(explorer.lanes[0]) == DEPTH_FIRST[:5]
    assert "BudgetExceeded" in explorer.sides[0].replies.value
    assert "1 answer · 4 exchanges · fees 1 gwei" in shown(explorer.sides[0].status)
    assert "τ held: after(exchanges=5)" in shown(explorer.sides[0].status)

    explorer.limits["exchanges"].value = 0
    await click(explorer, explorer.run)
    assert "Ended: the budget ran out, with 3 agents too dear to ask" in shown(explorer.sides[0].status)


async def test_a_students_strategy_gets_no_stack_and_its_true_ending(world, alice, hotels):
    async def dfs(search):  # the name of a built-in one, and another order
        await search.visit((await search.visit(search.start[0]))[-1])

    explorer = await views.explorer(world, alice, "a bed", start=hotels[:1], strategies={"mine": dfs}, pause=0)
    explorer.sides[0].strategy.value = "mine"
    await click(explorer, explorer.step)
    assert "Paused Not yet taken: far hostel" in shown(explorer.sides[0].status)
    await click(explorer, explorer.step)
    assert "Ended: the strategy returned, with 1 agent not asked" in shown(explorer.sides[0].status)


async def test_stop_ends_a_strategy_that_never_returns_and_a_timeout_ends_a_paused_search(world, alice, shout):
    async def endless(search):
        while True:
            await search.visit(search.start[0])
            await asyncio.sleep(0.01)

    explorer = await views.explorer(world, alice, "hi", start=[shout] * 2, strategies={"mine": endless}, pause=0)
    explorer.sides[0].strategy.value, explorer.limits["seconds"].value = "mine", 1
    await click(explorer, explorer.step)
    await until(lambda: "τ held: after(seconds=1)" in shown(explorer.sides[1].status))
    await click(explorer, explorer.stop)
    assert "Ended: it was stopped" in shown(explorer.sides[0].status)


async def test_a_fee_that_escrow_will_give_back_is_not_shown_as_spent():
    async with await dmas.World.create(settlement="escrow", limits=dmas.Limits(patience=0.05)) as world:
        mallory = await world.add_service("mallory", lambda r: "hi", fee=7 * 10**9, settlements=cheats.WITHHOLD_KEY)
        explorer = await views.explorer(world, await world.add_proxy("bob"), "hi", start=[mallory])
        assert "1 exchange · fees 0 gwei" in shown(explorer.sides[0].status)
        assert views.compare({"events": explorer.lanes[0].events}).rows[0]["fees"] == "0 gwei"
        [exchange] = explorer.lanes[0].exchanges
        assert views.exchanges([exchange]).rows[0]["fee"] == "7 gwei, held until the key comes"
        for markup in (html_of(exchange), views.sequence(exchange).svg):
            assert "fee 7 gwei, held until the key comes" in markup

        junk = await world.add_service("junk", lambda r: "hi", fee=7 * 10**9, settlements=cheats.GARBAGE)
        found = await world["bob"].discover("hi", start=[junk])
        assert views.compare({"events": found.events}).rows[0]["fees"] == "7 gwei", "its true secret came"


async def test_the_search_goes_round_agents_that_are_off_or_revoked(world, explorer):
    explorer.agent.value = world["near"].did
    await click(explorer, explorer.switch)
    explorer.agent.value = world["hostel"].did
    await click(explorer, explorer.revoke, explorer.revoke)
    assert "Revoke hostel?" in explorer.notice.value
    await click(explorer, explorer.confirm, explorer.confirm)
    await click(explorer, explorer.run)
    ended = [(event.service.name, event.outcome) for event in Progress.of(explorer.lanes[0].events).ended]
    assert ended == [("top", "referral"), ("far", "referral"), ("near", "failed"), ("tent", "answer")]


async def test_a_bad_budget_is_shown_in_place_and_loses_nothing(world, alice, shout):
    explorer = await views.explorer(world, alice, "hi", start=[shout])
    for typed in ("lots", "-1", "nan", "1e999999999", "0.0000000001", "1,5", "0,500"):
        explorer.budget.value = typed
        await click(explorer, explorer.run)
        assert "the budget is a number of gwei" in explorer.notice.value, typed
        assert asked(explorer.lanes[0]) == ["shout"]


async def test_a_strategy_that_raises_and_a_closed_world_are_shown_in_place(world, alice, shout):
    async def broken(search):
        raise ZeroDivisionError("oops")

    explorer = await views.explorer(world, alice, "hi", start=[shout], strategies={"mine": broken}, pause=0)
    explorer.sides[0].strategy.value = "mine"
    await click(explorer, explorer.run)
    assert "ZeroDivisionError" in explorer.notice.value
    assert re.search(r'in broken, line \d+: raise ZeroDivisionError\("oops"\)', shown(explorer.notice))
    assert "Ended: it raised an error" in shown(explorer.sides[0].status)
    await world.close()
    await click(explorer, explorer.run)
    assert "is closed" in explorer.notice.value


@pytest.mark.timeout(900)
@pytest.mark.parametrize("agents", [60, pytest.param(1_000, marks=pytest.mark.full)])
async def test_among_many_agents_the_explorer_draws_only_what_was_asked(world, alice, agents):
    made = await dmas.generate_world(world, agents=agents, depth=3, links=1, seed=1)
    explorer = await views.explorer(world, alice, made.requests[0].text, start=made.roots, pause=0)
    assert [len(asked(lane)) for lane in explorer.lanes] == [16, 16]
    touched = {name for lane in explorer.lanes for name in asked(lane)}
    assert {name for name, _ in explorer.agent.options} == touched
    for side in explorer.sides:
        assert set(re.findall(r">((?:router|agent)-\d+)<", side.drawing.value)) == touched
        assert f"{agents - len(touched)} agents not drawn" in side.drawing.value

    first = asked(explorer.lanes[0])[0]
    explorer.limits["exchanges"].value = 2
    explorer.agent.value = world[first].did
    await click(explorer, explorer.switch)
    await click(explorer, explorer.run)
    assert [event.outcome for event in Progress.of(explorer.lanes[0].events).ended] == ["failed", "referral"]
    assert len(touched) > len(explorer.agent.options) > len(made.roots), "a short search shows who is waiting too"


async def test_the_explorer_follows_what_other_cells_do(world, alice, shout):
    explorer = await views.explorer(world, alice, "hi", start=[shout], pause=0)
    shout.online = False
    await click(explorer, explorer.switch)  # before it has noticed
    assert (shout.online, explorer.switch.description) == (False, "Switch on")
    shout.online = True
    await until(lambda: explorer.switch.description == "Switch off")
    assert "other inputs" not in explorer.notice.value
    await shout.update(fee=5)
    await until(lambda: "other inputs" in explorer.notice.value)


async def test_a_second_run_of_its_cell_stops_the_first_explorer(world, alice, shout):
    first = await views.explorer(world, alice, "hi", start=[shout], strategies={"mine": stuck}, pause=0)
    first.sides[0].strategy.value = "mine"
    first.run.click()
    await until(lambda: first.lanes[0].label == "mine")
    await views.explorer(world, alice, "hi", start=[shout])
    assert not any(lane.live for lane in first.lanes)


CAUGHT = {2: "Tampered", 3: "Tampered", 4: "Tampered", 5: "ConditionUnmet", 7: "Tampered"}


@pytest.mark.parametrize(
    ("answer", "settlements", "ruling", "holder"),
    [
        ("7 x 13", None, "Upheld", "seller has it"),
        ("7 x 13", cheats.GARBAGE, "Upheld", "seller has it"),
        ("7 x 14", cheats.UNCHECKED, "Not defended", "buyer has it back"),
    ],
)
async def test_the_stepper_shows_a_challenge(world, answer, settlements, ruling, holder):
    checker = await world.deploy("Factoring")
    seller = await world.add_service("seller", lambda _: answer, fee=7 * 10**9, judge=checker, settlements=settlements)
    stepper = await views.stepper(world, seller, "Factor 91", settlement="warranty")
    for _ in range(7):
        await click(stepper, stepper.next)
    assert "Next: step 8, challenge" in shown(stepper.story) and "no longer be challenged" in shown(stepper.money)
    await click(stepper, stepper.next)
    assert (holder if ruling == "Upheld" else "a defence that has not come") in shown(stepper.money)
    assert "challenge the answer" in stepper.diagram.value
    assert ("the checker accepted" in shown(stepper.cards)) == (ruling == "Upheld")
    await click(stepper, stepper.next)
    assert shown(stepper.money).endswith(holder) and stepper.next.disabled
    assert ("fee 7 gwei, refunded" in stepper.diagram.value) == ("✓ answer" not in stepper.diagram.value)
    assert ("✓ answer" in stepper.diagram.value) == (ruling == "Upheld")
    assert bool(await seller.owed()) == (ruling == "Upheld")


@pytest.mark.parametrize("settlement", ["paper", "escrow", "channel"])
async def test_the_stepper_tries_every_trick_and_then_finishes_honestly(world, shout, settlement):
    stepper = await views.stepper(world, shout, "hello")
    stepper.settlement.value = settlement
    await stepper.idle()
    verdicts = {}
    for step in range(1, 8):
        stepper.tamper.value = True
        await click(stepper, stepper.next)
        verdicts[step] = stepper.notice.value
        assert stepper.walk.done == step - 1
        await click(stepper, stepper.next, stepper.next)
        assert (stepper.walk.done, stepper.notice.value) == (step, "")
    assert all("Caught" in verdicts[step] for step in range(1, 6))
    assert all(error in verdicts[step] for step, error in CAUGHT.items())
    assert ("The seller has the fee" if settlement == "paper" else "only by publishing s") in verdicts[6]
    for step in (6, 7):
        lost = settlement == "paper"
        assert ("The fee is lost" in verdicts[step], BAD in verdicts[step], GOOD in verdicts[step]) == (
            lost,
            lost,
            not lost,
        )
    assert ("no such channel" if settlement == "channel" else "ledger holds no request") in verdicts[1]
    assert "The fee: 0.000001 gwei shout has it" in shown(stepper.money)
    assert await shout.owed() == 1_000
    assert "it waits" not in stepper.cards.value
    assert ("A voucher" in stepper.cards.value) == ("The deposit" in stepper.money.value) == (settlement == "channel")
    assert re.findall(r">(\d)<", stepper.diagram.value) == list("1234567")
    assert stepper.diagram.value.count("✕") == stepper.diagram.value.count("stroke-dasharray") == 7
    assert "HELLO" in stepper.diagram.value
    assert ("with the envelope" in stepper.diagram.value) == (settlement == "channel"), "by hand, the store is used"
    sent = [event for event in stepper.walk.purchase.events if isinstance(event, Transaction)]
    assert len(sent) == (0 if settlement == "channel" else 3)
    assert (await world.settle()).withdrawn["shout"] == 1_000


async def test_a_seller_that_really_keeps_the_key_is_shown_with_the_fee(world):
    mallory = await world.add_service("mallory", lambda request: "hi", fee=7 * 10**9, settlements=cheats.WITHHOLD_KEY)
    stepper = await views.stepper(world, mallory, "hello")
    for _ in range(6):
        await click(stepper, stepper.next)
    assert "The fee is lost" in shown(stepper.notice)
    assert "mallory has it" in shown(stepper.money)
    assert shown(stepper.cards).count("✓ key") == 1, "she has the key that she keeps"


@pytest.mark.parametrize("settlement", ["escrow", "channel"])
@pytest.mark.parametrize("meanwhile", ["time passes", "the world settles"])
async def test_a_fee_that_is_claimed_between_two_presses_has_bought_the_key(world, settlement, meanwhile):
    seller = await world.add_service("seller", lambda r: "hi", fee=7 * 10**9)
    stepper = await views.stepper(world, seller, "hello", settlement=settlement)
    for _ in range(5 if settlement == "escrow" else 6):  # a seller can redeem only a voucher that it has been given
        await click(stepper, stepper.next)
    stepper.tamper.value = True
    await click(stepper, stepper.next)
    if meanwhile == "time passes":
        await world.chain.skip(151)
        await seller.upkeep(settling=settlement == "channel")
    else:
        await world.settle()
    await until(lambda: "seller has it" in shown(stepper.money))
    stepper.tamper.value = True
    await click(stepper, stepper.next)
    assert "✓ No" in shown(stepper.notice) and "lost" not in shown(stepper.notice)
    assert "which opens nothing without the salt" in shown(stepper.cards)
    for _ in range(2):
        await click(stepper, stepper.next)
    assert "✓ answer" in stepper.diagram.value


async def test_a_stepper_says_when_its_world_has_been_closed(world, shout):
    stepper = await views.stepper(world, shout, "hello")
    await world.close()
    await click(stepper, stepper.next)
    assert "Its world is closed" in stepper.notice.value


async def test_restarting_after_paying_loses_nothing_and_leaves_the_channel_usable(world, shout):
    stepper = await views.stepper(world, shout, "one", settlement="channel")
    for _ in range(5):
        await click(stepper, stepper.next)
    await click(stepper, stepper.restart)
    stepper.text.value = "two"
    for _ in range(7):
        await click(stepper, stepper.next)
    assert "TWO" in stepper.diagram.value
    assert [reply.text for reply in world["buyer"].recovered] == ["ONE"]


async def test_the_browser_searches_registers_once_and_revokes(world, alice, shout):
    browser = await views.registry(world)
    browser.search.value = "SHOUTS"
    await browser.idle()
    assert [did for _, did in browser.found.options] == [shout.did]
    assert "keyAgreement" in browser.details.value

    browser.name.value, browser.answer.value, browser.fee.value = "owl", "hoot", "0.5"
    await press_enter(browser, browser.name)
    assert "owl" not in world
    await click(browser, browser.register, browser.register)
    assert shown(browser.notice) == "Registered owl"
    assert world["owl"].did in shown(browser.details)
    browser.answer.value = "tu-whit"
    await click(browser, browser.register)
    assert "already has an agent" in browser.notice.value
    assert [profile.name for profile in await world.registered()] == ["alice", "owl", "shout"]
    reply = await alice.ask(browser.found.value, "who?")
    assert (reply.text, reply.exchange.fee) == ("hoot", 500_000_000)

    await click(browser, browser.revoke, browser.revoke)
    await click(browser, browser.cancel)
    await click(browser, browser.confirm)
    assert not world["owl"].profile.revoked
    await click(browser, browser.revoke)
    await click(browser, browser.confirm)
    assert world["owl"].profile.revoked
    assert browser.revoke.disabled
    assert "deactivated" in browser.details.value


async def test_the_browser_finds_a_did_as_it_is_printed_and_a_name_before_its_router(world, shout):
    await world.add_router("noises", [shout], description="Whisper or shout")
    browser, did = await views.registry(world), shout.did
    short = re.search(r"did:\S+…\w+", shown(html_of(shout)))[0]
    for typed in (did, repr(did), short, f'"{short}",', short.replace("…", "..."), repr(shout), shout.address, "shout"):
        browser.search.value = "noises"
        await browser.idle()
        browser.search.value = typed
        await browser.idle()
        assert browser.found.value == did, typed


async def test_the_browser_ignores_case_width_and_accents(world, shout):
    cafe = await world.add_service("Café", str, description="Smørrebrød in Zürich")
    browser = await views.registry(world)
    for typed in ("cafe", "CAFÉ", "cafe\u0301", "ｃａｆｅ", "zurich smorrebrod"):
        browser.search.value = typed
        await browser.idle()
        assert [did for _, did in browser.found.options] == [cafe.did], typed


@pytest.mark.parametrize(
    ("typed", "wei"), [("0.5", 5 * 10**8), ("2,000 wei", 2_000), ("2,000gwei", 2 * 10**12), (" ", None)]
)
def test_a_form_reads_an_amount_as_the_views_write_it(typed, wei):
    assert wei_in(typed, "the fee") == wei


async def test_the_browser_names_a_bad_form(world):
    browser = await views.registry(world)
    browser.name.value = "owl"
    await click(browser, browser.register)
    assert "needs a name and an answer" in browser.notice.value
    assert await world.registered() == []
